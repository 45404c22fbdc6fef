"""From a catalogue and a node class to the instance types that the class can launch."""

from collections.abc import Collection, Mapping

from joiner.api import labels
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.requirements import Requirements
from joiner.catalog.availability import with_unavailable
from joiner.catalog.resources import Sizing
from joiner.catalog.snapshot import Catalog
from joiner.catalog.type_labels import type_labels
from joiner.catalog.types import InstanceType, Offering, OfferingKey


def instance_types(
    catalog: Catalog,
    node_class: EC2NodeClass,
    *,
    zones: Mapping[str, str] | None = None,
    unavailable: Collection[OfferingKey] = (),
    vm_memory_overhead: float = 0.075,
    reserved_enis: int = 0,
) -> list[InstanceType]:
    """The types, by name, that the class's family and images can run and that are sold in one of `zones`.

    `zones` maps names to ids. It defaults to the zones of the class's subnets or, for a class that has not been
    resolved, to those of the catalogue, without ids: they differ from account to account.
    """
    if zones is None:
        zones = subnet_zones(node_class) or dict.fromkeys(catalog.zone_names, "")
    sizing = Sizing.of(node_class, vm_memory_overhead, reserved_enis)
    family = sizing.family
    images = {Requirements.from_expressions(image.requirements) for image in node_class.status.amis}
    # Thousands of offerings share these few maps.
    markets = [
        (zone, capacity_type, _offering_labels(catalog.region, zone, zone_id, capacity_type))
        for zone, zone_id in sorted(zones.items())
        for capacity_type in (labels.ON_DEMAND, labels.SPOT)
    ]
    found = []
    for name, facts in sorted(catalog.facts.items()):
        own = type_labels(facts, family)
        if (
            facts.arch not in family.architectures
            or own[labels.INSTANCE_FAMILY] in family.unsupported_instance_families
        ):
            continue
        if images and not any(image.matches(own) for image in images):
            continue
        offerings = tuple(
            Offering(market, price)
            for zone, capacity_type, market in markets
            if (price := catalog.price(name, zone, capacity_type)) is not None
        )
        if offerings:
            capacity = sizing.capacity(facts)
            found.append(InstanceType(name, own, capacity, sizing.allocatable(facts, capacity), offerings, facts))
    return with_unavailable(found, unavailable)


def subnet_zones(node_class: EC2NodeClass) -> dict[str, str]:
    return {subnet.zone: subnet.zone_id or "" for subnet in node_class.status.subnets}


def _offering_labels(region: str, zone: str, zone_id: str, capacity_type: str) -> dict[str, str]:
    found = {labels.REGION: region, labels.ZONE: zone, labels.CAPACITY_TYPE: capacity_type, labels.TENANCY: "default"}
    return found | {labels.ZONE_ID: zone_id} if zone_id else found
