"""Applying known shortages to offerings."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from joiner.api import labels
from joiner.catalog.types import InstanceType, Offering, OfferingKey

_ANY = "*"
_SCOPE_LABELS = (labels.PLACEMENT_GROUP_ID, labels.RESERVATION_ID)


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
    return (
        key.zone in (_ANY, offering.zone)
        and key.capacity_type in (_ANY, offering.capacity_type)
        and (key.scope == _ANY or any(offering.labels.get(label) == key.scope for label in _SCOPE_LABELS))
    )
