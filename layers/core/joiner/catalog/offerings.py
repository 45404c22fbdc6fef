"""Where a node class may buy: its zones and capacity types, within its placement and reservations, less shortages."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from joiner.api import labels
from joiner.api.nodeclass.model import CapacityReservation, EC2NodeClass, PlacementGroup
from joiner.api.requirements import Requirements
from joiner.catalog.catalog import Catalog
from joiner.catalog.facts import Facts
from joiner.catalog.rates import address_price, disk_price
from joiner.catalog.types import DEDICATED, HOST, SHARED, InstanceType, Offering, OfferingKey

SPREAD_PER_ZONE = 7
_DEDICATED_PARTITIONS = 2
# Some types are sold only as capacity blocks. Those are paid for in advance, so the price only ranks them.
_NOMINAL_PRICE = 0.01
_ANY = "*"
_COUNTED_LABELS = (labels.PLACEMENT_GROUP_ID, labels.RESERVATION_ID)
_SCOPE_LABELS = (*_COUNTED_LABELS, labels.TENANCY)
# How many more instances a reservation or placement group takes, by its id and zone.
FreeCapacity = Mapping[tuple[str, str], int]


class _Variant(NamedTuple):
    zone: str
    capacity_type: str
    tenancy: str
    # Thousands of offerings share these few maps.
    labels: dict[str, str]


def asks_for_dedicated(requirements: Requirements) -> bool:
    """Dedicated instances carry a fee for each region, so they are offered only to those who name them."""
    named = requirements.get(labels.TENANCY)
    return named is not None and named.allows(DEDICATED) and (named.only is not None or not named.allows(SHARED))


def limit_per_zone(group: PlacementGroup | None) -> int | None:
    return SPREAD_PER_ZONE if group and group.strategy == "spread" and group.spread_level != "host" else None


class ClassOfferings:
    def __init__(
        self, catalog: Catalog, node_class: EC2NodeClass, zones: Mapping[str, str], *, dedicated: bool
    ) -> None:
        self._catalog, self._zones = catalog, zones
        self._group, self._hosts = node_class.status.placement_group, node_class.status.host_resource_group
        # By the spec, so that a class whose group is not resolved is never offered shared tenancy.
        self._on_hosts = bool(node_class.spec.host_resource_group_terms)
        self._limit = limit_per_zone(self._group)
        self._disks = 0 if catalog.inclusive else disk_price(node_class, catalog.rates)
        self._addresses = {
            zone: 0 if catalog.inclusive else address_price(node_class, zone, catalog.rates) for zone in zones
        }
        ways = [(labels.ON_DEMAND, SHARED), (labels.SPOT, SHARED)]
        if self._on_hosts:
            ways = [(labels.ON_DEMAND, HOST)]
        elif dedicated:
            ways.append((labels.ON_DEMAND, DEDICATED))
        self._open = [
            _Variant(zone, capacity_type, tenancy, own)
            for zone in sorted(zones)
            for capacity_type, tenancy in ways
            for own in self._labels(zone, capacity_type, tenancy)
        ]
        self._reserved: dict[str, list[CapacityReservation]] = {}
        for each in node_class.status.capacity_reservations:
            # A reservation made in a placement group serves only that group.
            in_reach = each.placement_group_arn in (None, self._group and self._group.arn)
            if in_reach and each.availability_zone in zones and not self._on_hosts:
                self._reserved.setdefault(each.instance_type, []).append(each)

    @property
    def inputs(self) -> Mapping[str, object]:
        """All that the offerings depend on, but for the catalogue."""
        return {name: value for name, value in vars(self).items() if value is not self._catalog}

    def offerings(self, facts: Facts) -> tuple[Offering, ...]:
        if not self._admits(facts):
            return ()
        host_group = self._hosts.arn if self._hosts else None
        found = [
            Offering(own, price, True, self._limit, host_group, self._disks, self._addresses[zone])
            for zone, capacity_type, tenancy, own in self._open
            if (price := self._price(facts.name, zone, capacity_type, tenancy)) is not None
        ]
        for reservation in self._reserved.get(facts.name, ()):
            found += self._of_reservation(reservation)
        return tuple(found)

    def _price(self, instance_type: str, zone: str, capacity_type: str, tenancy: str) -> float | None:
        if tenancy == DEDICATED:
            return self._catalog.dedicated_price(instance_type, zone)
        return self._catalog.price(instance_type, zone, capacity_type)

    def _admits(self, facts: Facts) -> bool:
        if self._on_hosts:
            families = self._hosts.instance_families if self._hosts else None
            return facts.dedicated_hosts and (families is None or facts.name.partition(".")[0] in families)
        strategy = self._group.strategy if self._group else None
        return strategy not in ("cluster", "partition", "spread") or strategy in facts.placement_strategies

    def _of_reservation(self, reservation: CapacityReservation) -> Iterator[Offering]:
        price = self._catalog.on_demand.get(reservation.instance_type, _NOMINAL_PRICE)
        named = {
            labels.RESERVATION_ID: reservation.id,
            labels.RESERVATION_TYPE: reservation.reservation_type,
            labels.RESERVATION_INTERRUPTIBLE: "true" if reservation.interruptible else "false",
        }
        zone, active = reservation.availability_zone, reservation.state == "active"
        for own in self._labels(zone, labels.RESERVED, reservation.tenancy or SHARED):
            yield Offering(own | named, price, active, self._limit, None, self._disks, self._addresses[zone])

    def _labels(self, zone: str, capacity_type: str, tenancy: str) -> list[dict[str, str]]:
        """One map, or one for each partition, or none where the placement group refuses the tenancy."""
        own = {
            labels.REGION: self._catalog.region,
            labels.ZONE: zone,
            labels.CAPACITY_TYPE: capacity_type,
            labels.TENANCY: tenancy,
        }
        if zone_id := self._zones[zone]:
            own[labels.ZONE_ID] = zone_id
        if (group := self._group) is None:
            return [own]
        own[labels.PLACEMENT_GROUP_ID] = group.id
        if group.strategy == "partition" and (count := group.partition_count):
            count = min(count, _DEDICATED_PARTITIONS) if tenancy == DEDICATED else count
            return [own | {labels.PLACEMENT_GROUP_PARTITION: str(number)} for number in range(1, count + 1)]
        return [] if group.strategy == "spread" and tenancy == DEDICATED else [own]


def with_free_capacity(types: Iterable[InstanceType], free: FreeCapacity) -> list[InstanceType]:
    if not free:
        return list(types)
    return [replace(each, offerings=tuple(_counted(one, free) for one in each.offerings)) for each in types]


def _counted(offering: Offering, free: FreeCapacity) -> Offering:
    keys = [(offering.labels.get(label, ""), offering.zone) for label in _COUNTED_LABELS]
    left = min((free[key] for key in keys if key in free), default=None)
    return offering if left is None else replace(offering, remaining=left, available=offering.available and left > 0)


def with_unavailable(types: Iterable[InstanceType], unavailable: Collection[OfferingKey]) -> list[InstanceType]:
    """The same types, with the offerings that a key names marked unavailable."""
    if not unavailable:
        return list(types)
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
