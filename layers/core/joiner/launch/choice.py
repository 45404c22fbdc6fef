"""Which types, zones and capacity type to offer Fleet for a claim.

Fleet picks among the overrides on price or priority and on spare capacity, so each of them must satisfy the claim.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from joiner.api import labels
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.quantity import PODS, fits
from joiner.api.requirements import Requirements, min_values_at_launch
from joiner.catalog.resolve import efa_only_count
from joiner.catalog.resources import EFA
from joiner.catalog.types import DEDICATED, MAX_TYPES, PLACE_LABELS, InstanceType, Offering
from joiner.launch.images import image_chooser
from joiner.launch.network import FreeAddresses, addresses_needed, holds, roomiest
from joiner.launch.request import NoOffering, Override
from joiner.launch.template import Shape, shape_of

# EC2 refuses a request whose body is too large.
MAX_OVERRIDES = 300
# Each is a call on a first launch, and there may be 5,000 in a region. Only `minValues` goes beyond this.
MAX_TEMPLATES = 5
_FLEET_MAX_TEMPLATES = 50


@dataclass(slots=True, eq=False)
class _Option:
    instance_type: InstanceType
    offering: Offering
    shape: Shape
    subnet_id: str
    image_id: str

    def label(self, key: str) -> str | None:
        return self.instance_type.labels.get(key, self.offering.labels.get(key))


@dataclass(frozen=True)
class Choice:
    capacity_type: str
    # One entry for each launch template, that of the cheapest override first.
    overrides: dict[Shape, list[Override]]
    # The `PLACE_LABELS` of every instance that comes of it.
    place: dict[str, str]


class Crowding(NamedTuple):
    """What a placement group's present members mean for the next."""

    by_partition: Mapping[str, int]
    # Of a cluster group.
    zone: str | None = None


def choose(
    claim: NodeClaim,
    node_class: EC2NodeClass,
    types: Sequence[InstanceType],
    free: FreeAddresses,
    *,
    count: int = 1,
    ipv6: bool = False,
    crowding: Crowding | None = None,
) -> Choice:
    """For `count` claims like this one. Raises NoOffering when nothing available satisfies it."""
    options = _options(claim, node_class, types, free)
    if crowding and crowding.zone:
        options = [each for each in options if each.offering.zone == crowding.zone]
        if not options:
            raise NoOffering(f"the cluster placement group is in {crowding.zone}, where nothing suitable is available")
    min_values = min_values_at_launch(claim.spec.requirements)
    # One call buys in one market, so this minimum counts the markets that there are to choose from.
    if len({each.offering.capacity_type for each in options}) < min_values.pop(labels.CAPACITY_TYPE, 0):
        raise NoOffering(f"too few values of {labels.CAPACITY_TYPE} are available to meet its minValues")
    per_node = addresses_needed(node_class.spec, claim.spec.resources.requests.get(PODS, 0), ipv6=ipv6)
    # Counts of addresses are up to a minute old, so when every subnet looks full EC2 has the last word.
    for addresses in dict.fromkeys((count * per_node, per_node, 1, 0)):
        roomy = [each for each in options if holds(each.subnet_id, free, addresses)]
        if not min_values:
            roomy = _without_spot_above_on_demand(_without_exotic(roomy))
        for market in _markets(roomy, node_class, crowding.by_partition if crowding else {}):
            if needed := _needed(market, min_values):
                # RunInstances takes one type and one subnet.
                return _choice(market[:1] if node_class.spec.host_resource_group_terms else _bounded(market, needed))
    wanted = ", ".join(f"{count} of {key}" for key, count in min_values.items())
    raise NoOffering(f"the available offerings cannot meet minValues ({wanted}) in one request")


def _markets(
    options: Iterable[_Option], node_class: EC2NodeClass, by_partition: Mapping[str, int]
) -> list[list[_Option]]:
    """The options in sets that can share a request, the preferred first. Among equals that is the cheapest."""
    group = node_class.status.placement_group
    one_zone = group is not None and group.strategy == "cluster"
    keys = (labels.CAPACITY_TYPE, *sorted(PLACE_LABELS), *([labels.ZONE] if one_zone else ()))
    markets: dict[tuple[str | None, ...], list[_Option]] = {}
    for each in options:
        markets.setdefault(tuple(map(each.offering.labels.get, keys)), []).append(each)

    firsts = (market[0].offering for market in markets.values())
    on_demand = min((each.billed_price for each in firsts if each.capacity_type == labels.ON_DEMAND), default=math.inf)

    def rank(market: list[_Option]) -> tuple[bool, int, bool, int]:
        own = market[0].offering.labels
        return (
            # Under `minValues` such spot has not been left out, and an overlay can make all of it so.
            own[labels.CAPACITY_TYPE] == labels.SPOT and market[0].offering.billed_price > on_demand,
            labels.CAPACITY_TYPES.index(own[labels.CAPACITY_TYPE]),
            own.get(labels.TENANCY) == DEDICATED,
            by_partition.get(own.get(labels.PLACEMENT_GROUP_PARTITION, ""), 0),
        )

    return sorted(markets.values(), key=rank)


def _options(
    claim: NodeClaim, node_class: EC2NodeClass, types: Sequence[InstanceType], free: FreeAddresses
) -> list[_Option]:
    """All that the claim allows, cheapest first."""
    requirements = claim.requirements & Requirements.from_labels(claim.labels)
    of_type, of_offering = requirements.on(labels.INSTANCE_TYPE_LABELS), requirements.on(labels.OFFERING_LABELS)
    image_for, subnets = image_chooser(node_class.status.amis), roomiest(node_class.status.subnets, free)
    # The plan has named a few dozen types of a thousand.
    named = of_type.get(labels.INSTANCE_TYPE)
    if named and named.only is not None:
        types = [each for each in types if each.name in named.only]
    suitable = [
        (each, image_id)
        for each in types
        if of_type.matches(each.labels)
        and fits(claim.spec.resources.requests, each.allocatable)
        and (image_id := image_for(each))
    ]
    if not suitable:
        raise NoOffering("no instance type meets the claim's requirements and requests and has an image in its class")
    efa = bool(claim.spec.resources.requests.get(EFA)) and not efa_only_count(node_class.spec)
    # Thousands of offerings share a few maps of labels.
    places = {id(offering.labels): offering for each, _ in suitable for offering in each.offerings}
    allowed = {key: subnets.get(each.zone) for key, each in places.items() if of_offering.matches(each.labels)}
    options = [
        _Option(each, offering, shape, subnet_id, image_id)
        for each, image_id in suitable
        for shape in [shape_of(each, efa=efa)]
        for offering in each.offerings
        if offering.available and (subnet_id := allowed.get(id(offering.labels)))
    ]
    if not options:
        raise NoOffering(
            f"none of the {len(suitable)} suitable instance types is available in the zones and capacity types allowed"
        )
    # Where prices tie, the emptier subnet comes first.
    return sorted(
        options,
        key=lambda each: (
            each.offering.rank,
            each.instance_type.name,
            -free.get(each.subnet_id, 0),
            each.subnet_id,
        ),
    )


def _without_exotic(options: list[_Option]) -> list[_Option]:
    """A reservation is used whatever its type."""
    ordinary = [
        each for each in options if each.offering.capacity_type == labels.RESERVED or not each.instance_type.exotic
    ]
    return ordinary or options


def _without_spot_above_on_demand(options: list[_Option]) -> list[_Option]:
    ceiling = next(
        (each.offering.billed_price for each in options if each.offering.capacity_type == labels.ON_DEMAND), None
    )
    if ceiling is None:
        return options
    return [
        each for each in options if each.offering.capacity_type != labels.SPOT or each.offering.billed_price <= ceiling
    ]


def _needed(options: Sequence[_Option], min_values: Mapping[str, int]) -> list[_Option] | None:
    """The cheapest option, and the next cheapest that bring each label up to its minimum. None if they cannot."""
    needed = [options[0]]
    for key, minimum in min_values.items():
        seen = {each.label(key) for each in needed} - {None}
        for each in options:
            if len(seen) < minimum and (value := each.label(key)) is not None and value not in seen:
                seen.add(value)
                needed.append(each)
        if len(seen) < minimum:
            return None
    too_large = len(needed) > MAX_OVERRIDES or len({each.shape for each in needed}) > _FLEET_MAX_TEMPLATES
    return None if too_large else needed


def _bounded(options: Sequence[_Option], needed: Sequence[_Option]) -> list[_Option]:
    """`needed`, and as many of the cheapest types as the limits leave room for."""
    types = {each.instance_type.name: each.shape for each in needed}
    for each in options:
        if len(types) >= MAX_TYPES:
            break
        types[each.instance_type.name] = each.shape
    # Spend the templates on the shapes that most types share, which gives spot the most pools to draw on.
    shapes = {each.shape for each in needed}
    for shape, _ in Counter(types.values()).most_common():
        if len(shapes) < MAX_TEMPLATES:
            shapes.add(shape)
    kept = set(needed)
    for each in options:
        if len(kept) < MAX_OVERRIDES and each.instance_type.name in types and each.shape in shapes:
            kept.add(each)
    return [each for each in options if each in kept]


def _priorities(options: Sequence[_Option]) -> dict[float, int]:
    """By rank, so that equal prices tie. None unless an overlay has changed a price, as EC2 knows the rest better."""
    if all(each.offering.overlaid_price == each.offering.instance_price for each in options):
        return {}
    return {rank: place for place, rank in enumerate(sorted({each.offering.rank for each in options}))}


def _choice(options: Sequence[_Option]) -> Choice:
    overrides: dict[Shape, list[Override]] = {}
    priorities = _priorities(options)
    for each in options:
        overrides.setdefault(each.shape, []).append(
            Override(
                instance_type=each.instance_type.name,
                zone=each.offering.zone,
                subnet_id=each.subnet_id,
                image_id=each.image_id,
                priority=priorities.get(each.offering.rank),
            )
        )
    offering = options[0].offering
    place = {key: value for key, value in offering.labels.items() if key in PLACE_LABELS}
    return Choice(offering.capacity_type, overrides, place)
