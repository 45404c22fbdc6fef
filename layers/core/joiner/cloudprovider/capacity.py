"""Keeping count of the free capacity in subnets, reservations and placement groups between one look-up and the next.

The counts only steer. Where one is wrong, EC2 refuses the launch and its pods are planned again.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

from joiner.api import labels
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.catalog.offerings import FreeCapacity, limit_per_zone
from joiner.launch.network import FreeAddresses
from joiner.launch.request import LaunchedInstance
from joiner.runtime.context import Context
from joiner.store.capacity import GroupMembers, ReservationSlots, SubnetAddresses
from joiner.store.table import Item

_KEPT_FOR = timedelta(days=7)
_WRITE_ATTEMPTS = 4
# The launches of one pass run side by side, and would otherwise use up each other's attempts.
_WRITING = threading.Lock()

T = TypeVar("T", bound=Item)


def free_addresses(ctx: Context, node_class: EC2NodeClass) -> FreeAddresses:
    """Other functions' launches may take a minute to show. Empty if there are no counts."""

    def load() -> SubnetAddresses:
        return ctx.table.get(SubnetAddresses, node_class.name) or SubnetAddresses(free={})

    return ctx.cache.fetch(("addresses", node_class.name), ctx.settings.discovery_cache_seconds, load).free


def free_capacity(ctx: Context, node_class: EC2NodeClass) -> FreeCapacity:
    """Costs a class without reservations or a placement group nothing."""
    left, status = {}, node_class.status
    if status.capacity_reservations:
        free = {each.key: each.free for each in ctx.table.all(ReservationSlots)}
        left = {
            (each.id, each.availability_zone): free[each.id] for each in status.capacity_reservations if each.id in free
        }
    group, zones = status.placement_group, {subnet.zone for subnet in status.subnets}
    if group and (members := ctx.table.get(GroupMembers, group.id)):
        if limit := limit_per_zone(group):
            left |= {(group.id, zone): max(0, limit - members.by_zone.get(zone, 0)) for zone in zones}
        elif group.strategy == "cluster" and (own := members.zone(ctx.now())):
            left |= {(group.id, zone): 0 for zone in zones - {own}}
    return left


def count_addresses(ctx: Context, class_name: str, free: Mapping[str, int]) -> None:
    update_count(ctx, SubnetAddresses, class_name, lambda _: SubnetAddresses(free=dict(free)))
    ctx.cache.drop(("addresses", class_name))


def count_slots(ctx: Context, reservation_id: str, free: int) -> None:
    update_count(ctx, ReservationSlots, reservation_id, lambda _: ReservationSlots(free=free))


def count_members(ctx: Context, group_id: str, members: Sequence[tuple[str, str | None]]) -> None:
    counts = {
        "by_zone": dict(Counter(zone for zone, _ in members)),
        "by_partition": dict(Counter(partition for _, partition in members if partition)),
    }
    update_count(ctx, GroupMembers, group_id, lambda old: (old or GroupMembers()).model_copy(update=counts))


def note_launch(
    ctx: Context,
    node_class: EC2NodeClass,
    launched: Sequence[LaunchedInstance],
    addresses_each: int,
    full_subnets: Iterable[str],
) -> None:
    taken, full = Counter(each.subnet_id for each in launched), set(full_subnets)

    def fewer_addresses(old: SubnetAddresses | None) -> SubnetAddresses:
        left = {id_: max(0, free - taken[id_] * addresses_each) for id_, free in (old.free if old else {}).items()}
        return SubnetAddresses(free=left | dict.fromkeys(full, 0))

    if (launched or full) and len(node_class.status.subnets) > 1:
        counted = update_count(ctx, SubnetAddresses, node_class.name, fewer_addresses)
        # It has just been read, so the next launch need not.
        ctx.cache.put(("addresses", node_class.name), counted, ctx.settings.discovery_cache_seconds)
    # The instances of one request share their reservation and group.
    place = launched[0].place if launched else {}
    if reservation := place.get(labels.RESERVATION_ID):
        used = len(launched)
        update_count(
            ctx, ReservationSlots, reservation, lambda old: old and ReservationSlots(free=max(0, old.free - used))
        )
    if group := place.get(labels.PLACEMENT_GROUP_ID):
        update_count(ctx, GroupMembers, group, lambda old: _joined(ctx, old or GroupMembers(), launched))


def _joined(ctx: Context, old: GroupMembers, launched: Sequence[LaunchedInstance]) -> GroupMembers:
    by_zone = Counter(old.by_zone) + Counter(each.zone for each in launched)
    until = ctx.now() + timedelta(seconds=ctx.settings.consistency_seconds)
    return old.model_copy(update={"by_zone": dict(by_zone), "chosen_zone": launched[0].zone, "chosen_until": until})


def update_count(ctx: Context, kind: type[T], key: str, change: Callable[[T | None], T | None]) -> T | None:
    """As `Table.update`, but a count that is the same is written only to keep it from expiring. Returns the count."""

    def worth_writing(old: T | None) -> T | None:
        new = change(old)
        lasts = old and old.expires and old.expires > ctx.now() + _KEPT_FOR / 2
        if new is None or (old and lasts and new.wire() == old.wire()):
            return None
        return new.model_copy(update={"expires": ctx.now() + _KEPT_FOR})

    with _WRITING:
        update = ctx.table.update(kind, key, worth_writing, attempts=_WRITE_ATTEMPTS)
    return update.new if update.written else update.old
