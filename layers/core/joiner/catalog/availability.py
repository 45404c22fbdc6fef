"""Applying known shortages and counts to offerings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from joiner.api import labels
from joiner.catalog.types import InstanceType, Offering, OfferingKey

_ANY = "*"
_COUNTED_LABELS = (labels.PLACEMENT_GROUP_ID, labels.RESERVATION_ID)
_SCOPE_LABELS = (*_COUNTED_LABELS, labels.TENANCY)

# How many more instances a reservation or placement group takes, by its id and zone.
Room = Mapping[tuple[str, str], int]


def with_room(types: Iterable[InstanceType], room: Room) -> list[InstanceType]:
    if not room:
        return list(types)
    return [replace(each, offerings=tuple(_counted(one, room) for one in each.offerings)) for each in types]


def _counted(offering: Offering, room: Room) -> Offering:
    keys = [(offering.labels.get(label, ""), offering.zone) for label in _COUNTED_LABELS]
    left = min((room[key] for key in keys if key in room), default=None)
    return offering if left is None else replace(offering, remaining=left, available=offering.available and left > 0)


def with_unavailable(types: Iterable[InstanceType], unavailable: Collection[OfferingKey]) -> list[InstanceType]:
    """The same types, with the offerings that a key names marked unavailable."""
    by_type: dict[str, list[OfferingKey]] = defaultdict(list)
    for key in unavailable:
        by_type[key.instance_type].append(key)
    return [_marked(each, [*by_type.get(each.name, ()), *by_type.get(_ANY, ())]) for each in types]


def _marked(instance_type: InstanceType, keys: list[OfferingKey]) -> InstanceType:
    if not keys:
        return instance_type
    offerings = tuple(
        replace(each, available=False) if any(_names(key, each) for key in keys) else each
        for each in instance_type.offerings
    )
    return replace(instance_type, offerings=offerings)


def _names(key: OfferingKey, offering: Offering) -> bool:
    if key.zone not in (_ANY, offering.zone) or key.capacity_type not in (_ANY, offering.capacity_type):
        return False
    if offering.host_group:
        # Hosts are the user's own, and do not run out when shared capacity does.
        return key.scope == offering.host_group
    return key.scope == _ANY or any(offering.labels.get(label) == key.scope for label in _SCOPE_LABELS)
