"""What pools can launch, judged without AWS: by the bundled catalogue, or by a file of prices."""

import re
from collections.abc import Iterable
from pathlib import Path

from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.catalog.price_file import read_prices
from joiner.catalog.resolve import instance_types, subnet_zones
from joiner.catalog.snapshot import Catalog, bundled
from joiner.catalog.types import InstanceType
from joiner.cluster.snapshot import Supply
from joiner_cli.console import Failure


def catalog_of(prices: Path | None) -> Catalog:
    if prices is None:
        return bundled()
    try:
        listed = read_prices(prices)
    except ValueError as error:
        raise Failure(str(error)) from None
    try:
        return bundled().with_prices(listed).assumed_in(bundled().region, bundled().zone_names)
    except ValueError as error:
        raise Failure(f"{prices}: {error}") from None


def is_ours(obj: NodeClaim | NodePool) -> bool:
    reference = obj.spec.node_class_ref if isinstance(obj, NodeClaim) else obj.spec.template.spec.node_class_ref
    return (reference.group, reference.kind) == (EC2NodeClass.API_VERSION.partition("/")[0], EC2NodeClass.KIND)


def supply_of(
    pools: Iterable[NodePool], classes: Iterable[EC2NodeClass], catalog: Catalog, *, assume_ready: bool = False
) -> Supply:
    by_name = {each.name: each for each in classes}
    ours = {pool.name: pool for pool in pools if is_ours(pool)}
    wanted = {pool.node_class_name for pool in ours.values()}
    ready = (each for each in by_name.values() if each.name in wanted and (assume_ready or each.ready))
    types = {each.name: _types(each, catalog) for each in ready}
    idle = {}
    for name, pool in ours.items():
        node_class = by_name.get(pool.node_class_name)
        if pool.deleting:
            idle[name] = "it is being deleted"
        elif pool.spec.replicas is not None:
            idle[name] = "spec.replicas is not supported"
        elif node_class is None:
            idle[name] = f"EC2NodeClass {pool.node_class_name} does not exist"
        elif node_class.deleting or node_class.name not in types:
            idle[name] = f"EC2NodeClass {node_class.name} is not ready"
    return Supply(ours, by_name, types, idle)


def _types(node_class: EC2NodeClass, catalog: Catalog) -> list[InstanceType]:
    zones = subnet_zones(node_class)
    if not zones.keys() <= set(catalog.zone_names):
        catalog = catalog.assumed_in(region_of(min(zones)) or catalog.region, zones)
    return instance_types(catalog, node_class)


def region_of(zone: str) -> str | None:
    found = re.match(r"[a-z-]+-\d+", zone)
    return found[0] if found else None
