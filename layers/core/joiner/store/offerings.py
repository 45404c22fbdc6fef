"""Offerings that have run out, shared so that no invocation asks EC2 again for what another was just refused."""

from collections.abc import Iterable
from datetime import datetime

from joiner.catalog.types import OfferingKey
from joiner.store.table import Item, Table


class Shortage(Item):
    KIND = "shortage"

    instance_type: str
    zone: str
    capacity_type: str
    scope: str
    until: datetime
    reason: str


def mark_unavailable(table: Table, keys: Iterable[OfferingKey], until: datetime, reason: str) -> None:
    for key in set(keys):
        table.put(Shortage(key="/".join(key), expires=until, until=until, reason=reason, **key._asdict()))


def shortages(table: Table, now: datetime) -> list[Shortage]:
    # DynamoDB keeps serving an expired item for up to two days.
    return [each for each in table.all(Shortage) if each.until > now]


def unavailable(table: Table, now: datetime) -> frozenset[OfferingKey]:
    return frozenset(
        OfferingKey(each.instance_type, each.zone, each.capacity_type, each.scope) for each in shortages(table, now)
    )
