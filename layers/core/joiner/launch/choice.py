"""Which types, zones and capacity type to offer Fleet for a claim.

Fleet picks among the overrides on price and spare capacity alone, so every one of them must satisfy the claim.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from joiner.api import labels
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.quantity import PODS, fits
from joiner.api.requirements import Requirements
from joiner.catalog.types import InstanceType, Offering
from joiner.launch.images import image_chooser
from joiner.launch.request import NoOffering, Override
from joiner.launch.subnets import FreeAddresses, holds, roomiest
from joiner.launch.template import Shape, shape_of

MAX_TYPES = 60
# EC2 refuses a request whose body is too large.
MAX_OVERRIDES = 300
# Each is a call on a first launch, and there may be 5,000 in a region. Only `minValues` goes beyond this.
MAX_TEMPLATES = 5
_FLEET_MAX_TEMPLATES = 50


@dataclass(frozen=True, slots=True, eq=False)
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


def choose(claim: NodeClaim, node_class: EC2NodeClass, types: Sequence[InstanceType], free: FreeAddresses) -> Choice:
    """Raises NoOffering when nothing available satisfies the claim."""
    options = _options(claim, node_class, types, free)
    floors = _floors(claim)
    # One call buys in one market, so this floor counts the markets that there are to choose from.
    if len({each.offering.capacity_type for each in options}) < floors.pop(labels.CAPACITY_TYPE, 0):
        raise NoOffering(f"too few values of {labels.CAPACITY_TYPE} are available to meet its minValues")
    # Counts of addresses are up to a minute old, so when every subnet looks full EC2 has the last word.
    for addresses in (claim.spec.resources.requests.get(PODS, 0) + 1, 1, 0):
        roomy = [each for each in options if holds(each.subnet_id, free, addresses)]
        if not floors:
            roomy = _without_dear_spot(_without_exotic(roomy))
        for capacity_type in (labels.SPOT, labels.ON_DEMAND):
            market = [each for each in roomy if each.offering.capacity_type == capacity_type]
            if market and (needed := _needed(market, floors)):
                return _choice(capacity_type, _bounded(market, needed))
    wanted = ", ".join(f"{count} of {key}" for key, count in floors.items())
    raise NoOffering(f"the available offerings cannot meet minValues ({wanted}) in one request")


def _options(
    claim: NodeClaim, node_class: EC2NodeClass, types: Sequence[InstanceType], free: FreeAddresses
) -> list[_Option]:
    """All that the claim allows, cheapest first."""
    requirements = claim.requirements & Requirements.from_labels(claim.labels)
    of_type, of_offering = requirements.on(labels.INSTANCE_TYPE_LABELS), requirements.on(labels.OFFERING_LABELS)
    image_for, subnets = image_chooser(node_class.status.amis), roomiest(node_class.status.subnets, free)
    suitable = [
        (each, image_id)
        for each in types
        if of_type.matches(each.labels)
        and fits(claim.spec.resources.requests, each.allocatable)
        and (image_id := image_for(each))
    ]
    if not suitable:
        raise NoOffering("no instance type meets the claim's requirements and requests and has an image in its class")
    options = [
        _Option(each, offering, shape_of(each), subnets[offering.zone], image_id)
        for each, image_id in suitable
        for offering in each.offerings
        if offering.available and offering.zone in subnets and of_offering.matches(offering.labels)
    ]
    if not options:
        raise NoOffering(
            f"none of the {len(suitable)} suitable instance types is available in the zones and capacity types allowed"
        )
    # Where prices tie, the emptier subnet comes first.
    return sorted(
        options,
        key=lambda each: (each.offering.price, each.instance_type.name, -free.get(each.subnet_id, 0), each.subnet_id),
    )


def _floors(claim: NodeClaim) -> dict[str, int]:
    """`minValues` by label. Other labels were settled when the claim was made, and no override changes them."""
    floors: dict[str, int] = {}
    for each in claim.spec.requirements:
        key = labels.ALIASES.get(each.key, each.key)
        if each.min_values and (key in labels.INSTANCE_TYPE_LABELS or key in labels.OFFERING_LABELS):
            floors[key] = max(floors.get(key, 0), each.min_values)
    return floors


def _without_exotic(options: list[_Option]) -> list[_Option]:
    """Metal boots slowly, and accelerators are for the pods that need them."""
    ordinary = [
        each
        for each in options
        if "metal" not in each.instance_type.name
        and labels.GPU_COUNT not in each.instance_type.labels
        and labels.ACCELERATOR_COUNT not in each.instance_type.labels
    ]
    return ordinary or options


def _without_dear_spot(options: list[_Option]) -> list[_Option]:
    ceiling = next((each.offering.price for each in options if each.offering.capacity_type == labels.ON_DEMAND), None)
    if ceiling is None:
        return options
    return [each for each in options if each.offering.capacity_type != labels.SPOT or each.offering.price <= ceiling]


def _needed(options: Sequence[_Option], floors: Mapping[str, int]) -> list[_Option] | None:
    """The cheapest option, and the next cheapest that bring each label up to its floor. None if they cannot."""
    needed = [options[0]]
    for key, floor in floors.items():
        seen = {each.label(key) for each in needed} - {None}
        for each in options:
            if len(seen) < floor and (value := each.label(key)) is not None and value not in seen:
                seen.add(value)
                needed.append(each)
        if len(seen) < floor:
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


def _choice(capacity_type: str, options: Iterable[_Option]) -> Choice:
    overrides: dict[Shape, list[Override]] = {}
    for each in options:
        overrides.setdefault(each.shape, []).append(
            Override(
                instance_type=each.instance_type.name,
                zone=each.offering.zone,
                subnet_id=each.subnet_id,
                image_id=each.image_id,
            )
        )
    return Choice(capacity_type, overrides)
