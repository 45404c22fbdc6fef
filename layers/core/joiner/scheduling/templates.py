"""Where new nodes come from: a pool, with a value chosen for each label that the pool leaves open."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, chain, starmap
from operator import and_

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.api.k8s.taints import Toleration, untolerated
from joiner.api.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, total
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.resolve import with_device_labels
from joiner.catalog.types import InstanceType
from joiner.scheduling.attachments import VolumeLimits
from joiner.scheduling.cutoff import checked
from joiner.scheduling.daemons import Daemon
from joiner.scheduling.labellings import labellings
from joiner.scheduling.options import KNOWN_LABELS, OptionIndex, allowed_among, table_of
from joiner.scheduling.packing.masks import lowest, masks_by, positions
from joiner.scheduling.pods import NODE_NAME, PodRequirements, Terms, clash
from joiner.scheduling.problem import Pool

# No selector can name this, since it is not a valid label value.
_UNNAMED = "(a new node)"
_ONCE_RUNNING = {labels.HOSTNAME: _UNNAMED, NODE_NAME: _UNNAMED, labels.REGISTERED: "true", labels.INITIALIZED: "true"}
_ON_EVERY_NODE = (CPU, MEMORY, EPHEMERAL_STORAGE, PODS)
_MOST_SPLIT_MASKS = 1000


@dataclass(frozen=True, slots=True)
class Overhead:
    """Options from which DaemonSets take the same."""

    mask: int
    requests: Resources
    # Those of the options that have room for it.
    roomy: int


class NodeClaimTemplate:
    def __init__(
        self, pool: Pool, custom_labels: dict[str, str], daemons: Sequence[Daemon], index: OptionIndex
    ) -> None:
        spec = pool.node_pool.spec
        self.pool = pool
        self.name = pool.node_pool.name
        self.weight = spec.weight or 0
        self.taints = spec.template.spec.taints
        self.custom_labels = custom_labels
        self.index = index
        self.min_values = pool.min_values
        self.relaxes = pool.relaxes_min_values and bool(pool.min_values)
        # Those that come from neither the type nor the offering.
        self.own_labels = custom_labels | _ONCE_RUNNING
        self._all_daemons = daemons

    @cached_property
    def daemons(self) -> dict[Daemon, int]:
        """The options that each runs on."""
        return {
            each: mask
            for each in self._all_daemons
            if not untolerated(self.taints, each.needs.tolerations)
            and (mask := self.matching(with_device_labels(each.needs.terms, self.custom_labels)))
        }

    @cached_property
    def overheads(self) -> list[Overhead]:
        charges: dict[int, Resources] = {}
        for charged, resource, amount in self._charges():
            requests = charges.setdefault(charged, {})
            requests[resource] = requests.get(resource, 0) + amount
        parts: list[tuple[int, Resources]] = [(self.index.everything, {})]
        for charged, requests in charges.items():
            halves = (((mask & charged, total((taken, requests))), (mask & ~charged, taken)) for mask, taken in parts)
            parts = [part for part in chain.from_iterable(halves) if part[0]]
        return [
            Overhead(mask, taken, reduce(and_, starmap(self.index.allocating, taken.items()), mask))
            for mask, taken in parts
        ]

    def values(self, key: str) -> Mapping[str | None, int]:
        return self.index.values(key) if key in KNOWN_LABELS else {self.own_labels.get(key): self.index.everything}

    def meeting(self, requirement: Requirement) -> int:
        if requirement.key in KNOWN_LABELS:
            return self.index.matching(requirement)
        return self.index.everything if requirement.allows(self.own_labels.get(requirement.key)) else 0

    def matching(self, terms: Terms) -> int:
        found = 0
        for term in terms:
            mask = self.index.everything
            for requirement in term:
                mask &= self.meeting(requirement)
            found |= mask
        return found

    def fitting(self, requests: Mapping[str, int]) -> int:
        """The options with room for these requests beside their DaemonSets."""
        found = 0
        for overhead in self.overheads:
            mask = overhead.roomy
            for resource, amount in requests.items():
                mask &= self.index.allocating(resource, amount + overhead.requests.get(resource, 0))
            found |= mask
        return found

    def without_port_clash(self, needs: PodRequirements) -> int:
        mask = self.index.everything
        for daemon, runs_on in self.daemons.items() if needs.ports else ():
            if clash(needs.ports, daemon.needs.ports):
                mask &= ~runs_on
        return mask

    def suiting(self, needs: PodRequirements) -> int:
        """The options, available or not, that could run one such pod."""
        if untolerated(self.taints, needs.tolerations) or not (mask := self.matching(needs.terms)):
            return 0
        return mask & self.fitting(needs.requests) & self.without_port_clash(needs)

    def overhead(self, index: int) -> Overhead:
        overheads = self.overheads
        return next(each for each in overheads if each.mask >> index & 1) if len(overheads) > 1 else overheads[0]

    def room(self, index: int, resource: str) -> int:
        """What one option has left for pods once its DaemonSets are running."""
        taken = self.overhead(index).requests.get(resource, 0)
        return self.index.volumes.allocatable(self.index.options[index].instance_type, resource) - taken

    def cost(self, mask: int) -> float:
        """Of the cheapest of these options."""
        return self.index.options[lowest(mask)].cost

    def _charges(self) -> Iterator[tuple[int, str, int]]:
        """Each request of a DaemonSet, with the options that bear it."""
        for daemon, runs_on in self.daemons.items():
            for resource, amount in daemon.needs.requests.items():
                # Where a type lacks a device, a plugin supplies it or the DaemonSet's pod stays pending. Neither is a
                # reason to buy another type, and a claim that asked for the device could not launch.
                having = runs_on if resource in _ON_EVERY_NODE else self.index.allocating(resource, 1)
                yield runs_on & having, resource, amount


def templates_of(
    pools: Iterable[Pool],
    daemons: Sequence[Daemon],
    terms: Collection[Requirements],
    topology_keys: Collection[str],
    volumes: Mapping[str, VolumeLimits] | None = None,
    cutoff: Deadline | None = None,
) -> list[NodeClaimTemplate]:
    """Heaviest first. `terms` and `topology_keys` are all that the pending pods say about labels.

    `volumes` is by pool.
    """
    ordered = sorted(pools, key=lambda pool: (-(pool.node_pool.spec.weight or 0), pool.node_pool.name))
    sharing: dict[tuple[InstanceType, ...], dict[Pool, Requirements]] = {}
    by_identity: dict[int, dict[Pool, Requirements]] = {}
    for pool in ordered:
        if id(pool.instance_types) not in by_identity:
            by_identity[id(pool.instance_types)] = sharing.setdefault(tuple(pool.instance_types), {})
        by_identity[id(pool.instance_types)][pool] = pool.requirements.on(KNOWN_LABELS)
    indexes = {}
    for types, peers in checked(sharing.items(), cutoff):
        table = table_of(types, frozenset(peers.values()))
        for pool, requirements in peers.items():
            indexes[pool] = table.index(requirements, (volumes or {}).get(pool.node_pool.name) or VolumeLimits())
    terms = dict.fromkeys(terms)
    return [
        NodeClaimTemplate(pool, chosen, daemons, indexes[pool])
        for pool in ordered
        for chosen in checked(labellings(pool.requirements, terms, topology_keys), cutoff)
    ]


class Templates:
    """All templates, heaviest first. A mask here is their own masks laid end to end.

    With hundreds of pools such a mask is long, and a pod suits few of them. So work is done only for those.
    """

    def __init__(self, templates: Sequence[NodeClaimTemplate]) -> None:
        self._templates = templates
        self._starts = [*accumulate((len(each.index.options) for each in templates), initial=0)]
        self._numbers = {template: number for number, template in enumerate(templates)}
        self.everything = (1 << self._starts[-1]) - 1
        self.discouraging = [each for each in templates if any(one.effect == "PreferNoSchedule" for one in each.taints)]
        self._domains: dict[str, dict[str | None, int]] = {}
        # In the masks of these two, bit `n` stands for template `n`.
        self._labelled: dict[str, dict[str | None, int]] = {}
        self._tainted: dict[str | None, dict[str | None, int]] = {}
        for number, template in enumerate(templates):
            taint = untolerated(template.taints, ())
            by_value = self._tainted.setdefault(taint.key if taint else None, {})
            value = (taint.value if taint else None) or ""
            by_value[value] = by_value.get(value, 0) | 1 << number
        # Each entry holds its mask, so that no other can come to have its id.
        self._split: dict[int, tuple[int, list[tuple[NodeClaimTemplate, int]]]] = {}

    def __iter__(self) -> Iterator[NodeClaimTemplate]:
        return iter(self._templates)

    def where(self, select: Callable[[NodeClaimTemplate], int], among: int | None = None) -> int:
        """`among` has a bit for each template that need be asked."""
        numbers = range(len(self._templates)) if among is None else positions(among)
        return _joined([(self._starts[each], own) for each in numbers if (own := select(self._templates[each]))])

    def within(self, template: NodeClaimTemplate, mask: int) -> int:
        """The part of a mask that is one template's, in terms of its own index."""
        return mask >> self._starts[self._numbers[template]] & template.index.everything

    def parts(self, mask: int) -> list[tuple[NodeClaimTemplate, int]]:
        if len(self._templates) < 2:
            return self._parts(mask, 0, 1) if self._templates else []
        if (found := self._split.get(id(mask))) is None:
            if len(self._split) >= _MOST_SPLIT_MASKS:
                self._split.clear()
            found = self._split[id(mask)] = mask, self._parts(mask, 0, len(self._templates))
        return found[1]

    def matching(self, terms: Terms) -> int:
        return self.where(lambda template: template.matching(terms), self._labelled_for(terms))

    def suiting(self, needs: PodRequirements) -> int:
        among = self._labelled_for(needs.terms) & self._first_taint_among(needs.tolerations)
        return self.where(lambda template: template.suiting(needs), among)

    def running(self, daemon: Daemon) -> int:
        return self.where(lambda template: template.daemons.get(daemon, 0))

    def domains(self, key: str) -> dict[str | None, int]:
        """The options that give a label each of its values."""
        if key not in self._domains:
            found: dict[str | None, list[tuple[int, int]]] = {}
            for template, start in zip(self._templates, self._starts, strict=False):
                for value, mask in template.values(key).items():
                    found.setdefault(value, []).append((start, mask))
            self._domains[key] = {value: _joined(parts) for value, parts in found.items()}
        return self._domains[key]

    def _parts(self, mask: int, first: int, end: int) -> list[tuple[NodeClaimTemplate, int]]:
        """Of a mask that begins with the first of these templates. Halving keeps each shift short."""
        if end - first == 1:
            template = self._templates[first]
            return [(template, own)] if (own := mask & template.index.everything) else []
        middle = (first + end) // 2
        width = self._starts[middle] - self._starts[first]
        high = mask >> width
        low = mask ^ high << width if high else mask
        return (self._parts(low, first, middle) if low else []) + (self._parts(high, middle, end) if high else [])

    def _labelled_for(self, terms: Terms) -> int:
        """The templates whose own labels meet one of the terms."""
        found = 0
        for term in terms:
            among = (1 << len(self._templates)) - 1
            for requirement in term:
                if (key := requirement.key) not in KNOWN_LABELS:
                    if key not in self._labelled:
                        self._labelled[key] = masks_by(each.own_labels.get(key) for each in self._templates)
                    among &= sum(map(self._labelled[key].__getitem__, allowed_among(self._labelled[key], requirement)))
            found |= among
        return found

    def _first_taint_among(self, tolerations: Sequence[Toleration]) -> int:
        """The templates with no taint, or whose first may be tolerated."""
        found = sum(self._tainted.get(None, {}).values())
        for each in tolerations:
            if not each.key:
                return -1
            by_value = self._tainted.get(each.key, {})
            found |= sum(by_value.values()) if each.operator in ("Exists", "Gt", "Lt") else by_value.get(each.value, 0)
        return found


def _joined(parts: list[tuple[int, int]]) -> int:
    """Each part is a position, in order, and a mask that begins there. Joining in pairs keeps each shift short."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        odd = parts[-1:] if len(parts) % 2 else []
        parts = [(start, low | high << later - start) for (start, low), (later, high) in pairs] + odd
    return parts[0][1] << parts[0][0] if parts else 0
