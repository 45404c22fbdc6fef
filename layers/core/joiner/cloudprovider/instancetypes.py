"""The instance types that a node class can launch right now, with what real nodes have reported in place of estimates.

Memory depends on the image alone, so it serves every class. What a class's nodes offer to pods is known until the class
or its images change.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from joiner.api import labels, metrics
from joiner.api.base import digest
from joiner.api.k8s.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.quantity import MEMORY
from joiner.api.records import Origin
from joiner.aws.errors import AwsError
from joiner.aws.queues import invoke_async
from joiner.catalog.catalog import Catalog, UnreadableCatalog, bundled
from joiner.catalog.offerings import FreeCapacity, with_free_capacity, with_unavailable
from joiner.catalog.reports import Report, with_reports
from joiner.catalog.resolve import instance_types, subnet_zones
from joiner.catalog.resources import Sizing
from joiner.catalog.types import InstanceType, OfferingKey
from joiner.cloudprovider.capacity import free_capacity
from joiner.kube import reads
from joiner.runtime.context import Context
from joiner.state.hashes import class_digests
from joiner.store import capacity as store_capacity
from joiner.store import catalog as store
from joiner.store.capacity import ClassReports, SeenMemory, record_allocatable, record_memory
from joiner.store.table import UnknownVersion

# A cold function's threads would otherwise each work out the same types at the same moment.
_RESOLVING = threading.Lock()
_CACHED = "seen-memory"
_ASK_FOR_REFRESH_EVERY = timedelta(minutes=5)
# Only lets go of the memory of deleted classes: every entry is checked against its inputs before use.
_KEEP_SECONDS = 3600
_SIZING_FIELDS = ("amiFamily", "blockDeviceMappings", "instanceStorePolicy", "kubelet", "networkInterfaces", "userData")


def learn_memory(ctx: Context, claim: NodeClaim, node: Node) -> None:
    image, name = claim.status.image_id, claim.labels.get(labels.INSTANCE_TYPE)
    if image and name and (capacity := node.status.capacity.get(MEMORY)):
        try:
            if record_memory(ctx.table, image, name, capacity, ctx.now()):
                ctx.cache.drop(_CACHED)
        except (AwsError, UnknownVersion) as error:
            # The next node of the type will say the same.
            ctx.log.warning("Could not record a node's memory", object=claim.name, cause=str(error))


def seen_memory(ctx: Context, node_class: EC2NodeClass) -> dict[str, int]:
    """By type, the least that a node with one of the class's images has reported."""
    try:
        items = ctx.cache.fetch(_CACHED, ctx.settings.discovery_cache_seconds, lambda: ctx.table.all(SeenMemory))
    except UnknownVersion as error:
        ctx.log.warning("Planning with estimates of memory", cause=str(error))
        return {}
    images = {image.id for image in node_class.status.amis}
    found: dict[str, int] = {}
    for name, capacity in (each for item in items if item.key in images for each in item.capacities.items()):
        found[name] = min(capacity, found.get(name, capacity))
    return found


def with_memory(types: Sequence[InstanceType], seen: Mapping[str, int], sizing: Sizing) -> list[InstanceType]:
    def corrected(each: InstanceType) -> InstanceType:
        capacity = each.capacity | {MEMORY: seen[each.name]}
        return replace(each, capacity=capacity, allocatable=sizing.allocatable(each.facts, capacity))

    return [corrected(each) if each.name in seen else each for each in types]


@dataclass
class _Resolved:
    inputs: tuple[object, ...]
    estimated: list[InstanceType]
    # What nodes have reported, and the types with that applied.
    learnt: object
    types: list[InstanceType]
    # The shortages and counts last applied, and the result. One field, because threads share it.
    marked: tuple[tuple[frozenset[OfferingKey], FreeCapacity], list[InstanceType]]


def instance_types_for(ctx: Context, node_class: EC2NodeClass, *, dedicated: bool = False) -> list[InstanceType]:
    """The same list object for as long as nothing changes, so do not modify it. A class with no subnet has no type."""
    published = _published(ctx)
    if published is None:
        _ask_for_refresh(ctx)
    zones = subnet_zones(node_class)
    seen, (reports, doubted) = seen_memory(ctx, node_class), reports_for(ctx, node_class)
    inputs, learnt = (published, *_class_inputs(node_class)), (seen, reports, doubted)
    key = ("instance-types", node_class.name, dedicated)
    with _RESOLVING:
        resolved: _Resolved | None = ctx.cache.get(key)
        if resolved is None or resolved.inputs != inputs:
            estimated = instance_types(
                published or bundled().assumed_in(ctx.settings.region, zones),
                node_class,
                zones=zones,
                vm_memory_overhead=ctx.settings.vm_memory_overhead,
                reserved_enis=ctx.settings.reserved_enis,
                dedicated=dedicated,
                ipv6=ctx.ipv6,
            )
            resolved = _Resolved(inputs, estimated, None, estimated, ((frozenset(), {}), estimated))
        if resolved.learnt != learnt:
            sizing = Sizing.of(node_class, ctx.settings.vm_memory_overhead, ctx.settings.reserved_enis)
            types = with_reports(with_memory(resolved.estimated, seen, sizing), reports, sizing, doubted)
            resolved = _Resolved(inputs, resolved.estimated, learnt, types, ((frozenset(), {}), types))
        ctx.cache.put(key, resolved, _KEEP_SECONDS)
    unavailable, free = store_capacity.unavailable(ctx.table, ctx.now()), free_capacity(ctx, node_class)
    applied, marked = resolved.marked
    if applied != (unavailable, free):
        marked = with_unavailable(with_free_capacity(resolved.types, free), unavailable)
        resolved.marked = (unavailable, free), marked
    return marked


def last_instance_types(ctx: Context, node_class: EC2NodeClass) -> list[InstanceType]:
    """Those that this function has just launched from, for their sizes and labels. It spares a read of the table."""
    resolved: _Resolved | None = ctx.cache.get(("instance-types", node_class.name, False))
    current = resolved and resolved.inputs[1:] == _class_inputs(node_class)
    return resolved.marked[1] if resolved and current else instance_types_for(ctx, node_class)


def _class_inputs(node_class: EC2NodeClass) -> tuple[object, ...]:
    status = node_class.status
    places = (
        subnet_zones(node_class),
        status.capacity_reservations,
        status.placement_group,
        status.host_resource_group,
    )
    return node_class.spec, status.amis, places


def catalog_published(ctx: Context) -> bool:
    """False while launches rely on the bundled catalogue, which is no ground for disrupting a node."""
    return _published(ctx) is not None


def spot_prices_published(ctx: Context) -> bool:
    return (published := _published(ctx)) is not None and published.knows_spot


def current_publication(ctx: Context) -> store.Publication | None:
    return ctx.cache.fetch(
        "catalog-publication", ctx.settings.discovery_cache_seconds, lambda: store.current(ctx.table, ctx.now())
    )


def _published(ctx: Context) -> Catalog | None:
    try:
        if (publication := current_publication(ctx)) is None:
            return None

        def read() -> tuple[str, Catalog]:
            return publication.generation, store.read(ctx.table, publication)

        generation, catalog = ctx.cache.fetch("catalog", _KEEP_SECONDS, read)
        if generation != publication.generation:
            generation, catalog = read()
        ctx.cache.put("catalog", (generation, catalog), _KEEP_SECONDS)
    except (UnknownVersion, UnreadableCatalog):
        # After a rollback, say. `refresh` can rebuild it, and pods should not wait for that.
        ctx.cache.drop("catalog-publication")
        ctx.log.exception("The published catalogue cannot be read; using the bundled one")
        ctx.metric(metrics.CATALOG_UNREADABLE, 1)
        return None
    return catalog


def _ask_for_refresh(ctx: Context) -> None:
    try:
        if store.claim_refresh(ctx.table, ctx.now(), _ASK_FOR_REFRESH_EVERY):
            invoke_async(ctx.aws, ctx.settings.refresh_function)
            ctx.log.warning("No catalogue is published; using the bundled one until refresh has run")
    except (AwsError, UnknownVersion) as error:
        # The hourly schedule will run it anyway.
        ctx.log.warning("No catalogue is published, and refresh could not be started", error=str(error))


def learn_allocatable(ctx: Context, claim: NodeClaim, node: Node) -> None:
    name, report = claim.labels.get(labels.INSTANCE_TYPE), Report.of(node)
    node_class = reads.class_named(ctx.kube, claim.node_class_name) if name and report else None
    if name and report and node_class and _is_current(claim, node_class):
        try:
            record_allocatable(ctx.table, node_class.name, _basis(ctx, node_class), name, report, claim.name, ctx.now())
        except (AwsError, UnknownVersion) as error:
            # The next node of the type will say the same.
            ctx.log.warning("Could not record a node's allocatable resources", object=claim.name, cause=str(error))


def reports_for(ctx: Context, node_class: EC2NodeClass) -> tuple[dict[str, Report], frozenset[str]]:
    """By type, and the types whose report no second node has confirmed in time."""
    # Read in each invocation: the plan that follows a node that was too small must not buy the same again.
    key, seconds = ("class-reports", ctx.deadline), ctx.settings.discovery_cache_seconds
    try:
        items = ctx.cache.fetch(key, seconds, lambda: ctx.table.all(ClassReports))
    except UnknownVersion as error:
        ctx.log.warning("Planning with estimates of allocatable resources", cause=str(error))
        return {}, frozenset()
    found = next((each for each in items if each.key == node_class.name), None)
    current = found and found.basis == _basis(ctx, node_class)
    return (found.by_type, found.doubted(ctx.now())) if found and current else ({}, frozenset())


def _is_current(claim: NodeClaim, node_class: EC2NodeClass) -> bool:
    """Whether the class would launch such a node today. One that Karpenter launched had other user data."""
    origin, amis = Origin.if_readable(claim), node_class.status.amis
    # A pool with a minimum age launches the earlier images.
    images = {each.id for each in amis} | {each.id for image in amis for each in image.earlier}
    return (
        origin is not None
        and labels.LAUNCH_ID in claim.labels
        and claim.status.image_id in images
        and _sizing(origin.node_class) == _sizing(class_digests(node_class))
    )


def _basis(ctx: Context, node_class: EC2NodeClass) -> str:
    images = (each.id for each in node_class.status.amis)
    return digest([*_sizing(class_digests(node_class)), *images, f"reserved_enis={ctx.settings.reserved_enis}"])


def _sizing(digests: Mapping[str, str]) -> list[str]:
    return [f"{name}={digests.get(name)}" for name in _SIZING_FIELDS]
