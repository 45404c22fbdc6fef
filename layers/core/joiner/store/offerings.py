"""Offerings that have run out, shared so that no invocation asks EC2 again for what another was just refused."""

import hashlib
import json
from collections.abc import Iterable
from datetime import datetime

from joiner.catalog.types import OfferingKey
from joiner.store.table import Item, Table


class Shortage(Item):
    """All that one reply refused. That can be hundreds of offerings, and recording them is one write."""

    KIND = "shortage"

    offerings: tuple[OfferingKey, ...]
    until: datetime
    reason: str


def mark_unavailable(table: Table, keys: Iterable[OfferingKey], until: datetime, reason: str) -> None:
    if offerings := tuple(sorted(set(keys))):
        # Named by content, so that a lasting shortage renews one item.
        key = hashlib.sha256(json.dumps(offerings).encode()).hexdigest()[:16]
        table.put(Shortage(key=key, expires=until, offerings=offerings, until=until, reason=reason))


def shortages(table: Table, now: datetime) -> list[Shortage]:
    # DynamoDB keeps serving an expired item for up to two days.
    return [each for each in table.all(Shortage) if each.until > now]


def unavailable(table: Table, now: datetime) -> frozenset[OfferingKey]:
    return frozenset(key for each in shortages(table, now) for key in each.offerings)
