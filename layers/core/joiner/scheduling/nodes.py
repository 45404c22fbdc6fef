"""Nodes, existing and new, as a plan fills them, and the range that a new one's launch may choose from.

Requirements can only say "these types, in these zones, of these capacity types", so the range must be such a product.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.quantity import Resources, subtract, total
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.types import MAX_TYPES, InstanceType
from joiner.scheduling.attachments import UNLIMITED, is_attachment
from joiner.scheduling.cutoff import checked
from joiner.scheduling.limits import Charge, RemainingLimits
from joiner.scheduling.options import OptionIndex
from joiner.scheduling.packing.masks import lowest
from joiner.scheduling.problem import NODES, ExistingNode, PlannedNode
from joiner.scheduling.templates import NodeClaimTemplate

# A launch offers at least this many types if they exist, and then more while they cost at most twice the cheapest.
_MIN_TYPES = 15
_MAX_MARKUP = 2
# These follow from the zone.
_IMPLIED = (labels.REGION, labels.ZONE_ID)


class DraftNode:
    def __init__(self, node: ExistingNode, limits: Resources, attached: dict[str, str]) -> None:
        self.node = node
        self.name = node.name
        self.free = node.free | subtract(
            limits, {name: n for name, n in Counter(attached.values()).items() if name in limits}
        )
        self.attached = attached
        self.pods: list[Pod] = []

    def room_for(self, requests: Mapping[str, int], wanted: int, once: Mapping[str, int]) -> int:
        return _room_for(requests, wanted, once, self._left)

    def _left(self, resource: str) -> int:
        return self.free.get(resource, UNLIMITED if is_attachment(resource) else 0)

    def take(self, requests: Mapping[str, int], count: int) -> None:
        for resource in requests.keys() & self.free.keys():
            self.free[resource] -= requests[resource] * count


class DraftNodeClaim:
    """A node to launch. It is whichever suitable option is cheapest, so it grows as pods are added."""

    def __init__(self, template: NodeClaimTemplate, number: int) -> None:
        self.template = template
        # No existing node can have this name.
        self.name = f"new node {number}"
        self.pods: list[Pod] = []
        self.used: Resources = {}
        # The shared volumes that `used` counts, by claim.
        self.attached: dict[str, str] = {}
        self.suitable = template.index.everything
        self.required_options = 0
        self.charge: Charge | None = None

    @property
    def cost(self) -> float:
        return self.template.cost(self.required_options) if self.required_options else 0

    def room_for(self, requests: Mapping[str, int], wanted: int, once: Mapping[str, int]) -> int:
        """How many of the wanted pods fit without making the node larger."""
        best = lowest(self.required_options)
        return _room_for(requests, wanted, once, lambda name: self.template.room(best, name) - self.used.get(name, 0))

    def quote(
        self, mask: int, requests: Mapping[str, int], limits: RemainingLimits, apart: Iterable[int] | None = None
    ) -> tuple[int, int]:
        """`suitable` and `required_options` as they would be with pods that need these options and this much room.

        `apart` has what each kind of pod needs, if there are several.
        """
        if not (suitable := self.suitable & mask):
            return 0, 0
        suitable &= self.template.fitting(total((self.used, requests)))
        template, affordable = self.template, limits.affordable(self.template, self.charge)
        minimums = template.min_values
        if template.relaxes:
            # Relaxed only as far as one of the pods would need by itself, and never so as to fill the node.
            found = [attainable(template, each, affordable) for each in apart or [mask]]
            found += [_values_among(template, self.required_options)] if self.required_options else []
            minimums = {key: min(each[key] for each in found) for key in minimums}
        return suitable, required_options_of(template, suitable, affordable, minimums)

    def take(self, quote: tuple[int, int], requests: Mapping[str, int], limits: RemainingLimits) -> None:
        self.suitable, required_options = quote
        self.used = total((self.used, requests))
        if required_options != self.required_options:
            if self.charge:
                limits.take(self.charge, -1)
            self.required_options, self.charge = required_options, limits.charge_for(self.template, required_options)
            limits.take(self.charge)


def _room_for(requests: Mapping[str, int], wanted: int, once: Mapping[str, int], left: Callable[[str], int]) -> int:
    """`once` is taken however many pods come."""
    if once and any(left(resource) < amount for resource, amount in once.items()):
        return 0
    for resource, amount in requests.items():
        wanted = min(wanted, (left(resource) - once.get(resource, 0)) // amount)
    return max(wanted, 0)


def unattached(draft_node: DraftNode | DraftNodeClaim, shared: Mapping[str, str]) -> Resources:
    """What these shared volumes would add to the node."""
    return (
        dict(Counter(resource for claim, resource in shared.items() if claim not in draft_node.attached))
        if shared
        else {}
    )


def times(requests: Mapping[str, int], count: int) -> Resources:
    return {resource: amount * count for resource, amount in requests.items()}


class LaunchOptions(NamedTuple):
    types: list[InstanceType]
    requirements: Requirements


def attainable(template: NodeClaimTemplate, suitable: int, affordable: int) -> dict[str, int]:
    """The pool's `minValues`, lowered to what these options offer if they cannot be met and may be relaxed."""
    mask = suitable & affordable
    if not (template.relaxes and mask) or required_options_of(template, suitable, affordable, template.min_values):
        return template.min_values
    index, best = template.index, lowest(mask)
    mask = _product(index, best, suitable) & affordable
    of_capacity_type = index.values(labels.CAPACITY_TYPE)[index.options[best].offering.capacity_type]
    found, anywhere = _values_among(template, mask & of_capacity_type), _values_among(template, mask)
    return {key: anywhere[key] if key == labels.CAPACITY_TYPE else count for key, count in found.items()}


def _values_among(template: NodeClaimTemplate, mask: int) -> dict[str, int]:
    """Counted up to each of `minValues`."""
    return {
        key: min(minimum, sum(1 for value, each in template.values(key).items() if value is not None and each & mask))
        for key, minimum in template.min_values.items()
    }


def required_options_of(
    template: NodeClaimTemplate, suitable: int, affordable: int, minimums: Mapping[str, int] | None = None
) -> int:
    """The option to buy, as the lowest bit, with those that `minValues` calls for beside it. Zero if there is none."""
    index, mask = template.index, suitable & affordable
    if not template.min_values:
        # Reserved capacity is used whatever its type.
        mask = mask & (index.ordinary | index.reserved) or mask
        return mask & -mask
    minimums = minimums or attainable(template, suitable, affordable)
    while mask:
        best = lowest(mask)
        of_capacity_type = index.values(labels.CAPACITY_TYPE)[index.options[best].offering.capacity_type]
        required_options = _meeting_min_values(
            template, minimums, best, _product(index, best, suitable) & affordable, of_capacity_type
        )
        if required_options:
            return required_options
        mask &= ~of_capacity_type
        affordable &= ~of_capacity_type
    return 0


def _meeting_min_values(
    template: NodeClaimTemplate, minimums: Mapping[str, int], best: int, mask: int, of_capacity_type: int
) -> int:
    required_options = 1 << best
    for key, minimum in minimums.items():
        # One request buys one capacity type, so the other minimums must be met within it.
        within = mask if key == labels.CAPACITY_TYPE else mask & of_capacity_type
        having = [each & within for value, each in template.values(key).items() if value is not None and each & within]
        if len(having) < minimum:
            return 0
        missing = sorted(each & -each for each in having if not each & required_options)
        required_options |= sum(missing[: max(0, minimum - len(having) + len(missing))])
    return required_options


def launch_options_of(
    template: NodeClaimTemplate, required_options: int, suitable: int, affordable: int
) -> LaunchOptions:
    index, best = template.index, lowest(required_options)
    mask, unsuitable, values = _covering(index, best, suitable)
    mask &= affordable
    if not template.min_values and index.ordinary >> best & 1:
        mask &= index.ordinary
    ceiling = index.options[best].cost * _MAX_MARKUP
    types = {index.options[best].instance_type: None}
    for option in index.types_in(mask):
        if len(types) >= (MAX_TYPES if option.cost <= ceiling else _MIN_TYPES):
            break
        if not index.of_type[option.instance_type] & unsuitable:
            types[option.instance_type] = None
    types |= {option.instance_type: None for option in index.types_in(required_options)}
    own = [Requirement(labels.INSTANCE_TYPE, only=frozenset(each.name for each in types))]
    for key, allowed in values.items():
        present = frozenset(value for value in allowed if value is not None)
        own.append(Requirement(key, only=present, may_be_absent=not present))
    requirements = template.pool.requirements & Requirements.from_labels(template.custom_labels) & Requirements(own)
    return LaunchOptions(list(types), requirements)


def _product(index: OptionIndex, best: int, suitable: int) -> int:
    """A product of types and offering labels that holds `best` and only suitable options."""
    found, unsuitable, _ = _covering(index, best, suitable)
    if unsuitable and sum(1 for _, mask in index.of_offering_labels if mask & (found | unsuitable)) > 1:
        for each in index.types_in(found):
            if index.of_type[each.instance_type] & unsuitable:
                found &= ~index.of_type[each.instance_type]
    return found | 1 << best


def _covering(index: OptionIndex, best: int, suitable: int) -> tuple[int, int, dict[str, set[str | None]]]:
    """The suitable and the unsuitable options that have the widest offering labels for `best`, and those labels."""
    option = index.options[best]
    # A node is counted against one reservation or none, so it may draw on no other.
    suitable &= index.stocks[option.stock] if option.stock else ~sum(index.stocks.values())
    own, of_type = option.offering.labels, index.of_type[option.instance_type]
    keys = sorted(
        {key for offering_labels, _ in index.of_offering_labels for key in offering_labels if key not in _IMPLIED}
    )
    values = {key: {own.get(key)} for key in keys}
    covered = _covered(index, values)
    for offering_labels, mask in index.of_offering_labels:
        if mask & suitable and all((key in offering_labels) == (key in own) for key in keys):
            wider = {key: values[key] | {offering_labels.get(key)} for key in keys}
            if not (more := _covered(index, wider)) & of_type & ~suitable:
                values, covered = wider, more
    return covered & suitable, covered & ~suitable, values


def _covered(index: OptionIndex, values: dict[str, set[str | None]]) -> int:
    return sum(
        mask
        for offering_labels, mask in index.of_offering_labels
        if all(offering_labels.get(key) in each for key, each in values.items())
    )


def planned_nodes(
    draft_nodes: Sequence[DraftNodeClaim], limits: RemainingLimits, cutoff: Deadline | None = None
) -> list[PlannedNode]:
    charges = [(draft_node, draft_node.charge.capacity) for draft_node in draft_nodes if draft_node.charge]
    charged: dict[str, Resources] = {}
    for draft_node, own in charges:
        charged[draft_node.template.name] = total((charged.get(draft_node.template.name, {}), own))
    known: dict[tuple[NodeClaimTemplate, int, int], LaunchOptions] = {}
    nodes = []
    for draft_node, own in checked(charges, cutoff):
        template = draft_node.template
        if (key := (template, draft_node.required_options, draft_node.suitable)) not in known:
            ceiling = _share(own, charged[template.name], limits.headroom[template.name])
            affordable = template.index.available & template.index.no_larger_than(ceiling)
            known[key] = launch_options_of(template, draft_node.required_options, draft_node.suitable, affordable)
        nodes.append(_node(draft_node, known[key]))
    return nodes


def _share(own: Resources, charged: Resources, headroom: Resources) -> Resources:
    """How large a node may turn out. Each gets a part of the headroom, so that limits hold whatever EC2 picks."""
    return {
        name: amount + (headroom[name] * amount // charged[name] if amount else 0)
        for name, amount in own.items()
        if name != NODES
    }


def _node(draft_node: DraftNodeClaim, launch_options: LaunchOptions) -> PlannedNode:
    template, best = draft_node.template, lowest(draft_node.required_options)
    _, instance_type, offering = template.index.options[best]
    overhead = template.overhead(best).requests
    met = _values_among(template, draft_node.required_options) if template.relaxes else {}
    return PlannedNode(
        pool=template.pool.node_pool,
        instance_type=instance_type,
        offering=offering,
        pods=draft_node.pods,
        requests={name: n for name, n in total((draft_node.used, overhead)).items() if not is_attachment(name)},
        labels={**instance_type.labels, **offering.labels, **template.custom_labels},
        custom_labels=template.custom_labels,
        requirements=launch_options.requirements,
        alternatives=launch_options.types,
        relaxed_min_values={key: count for key, count in met.items() if count < template.min_values[key]},
    )
