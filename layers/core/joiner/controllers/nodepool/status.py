"""Reads the pools and classes, keeps their status true, and says what can be launched."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydantic import ValidationError

from joiner.api.base import Condition, Conditioned, Json, KubeObject, condition
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.api.quantity import format_resources
from joiner.cloudprovider.instancetypes import instance_types_for, spot_prices_published
from joiner.cloudprovider.zonalshift import current_shifts
from joiner.controllers.nodeclass.status import ensure_resolved
from joiner.controllers.nodepool import registrationhealth
from joiner.kube.errors import Conflict, NotFound
from joiner.kube.pages import OnUnreadable, outline
from joiner.kube.reads import with_overlays
from joiner.provisioning.demand import usage
from joiner.runtime.context import Context
from joiner.runtime.recorder import publish, update_conditions
from joiner.state.snapshot import is_marked_for_deletion
from joiner.state.supply import Supply, class_problem

Resolver = Callable[[Context, EC2NodeClass], EC2NodeClass]


def read_supply(ctx: Context, resolve: Resolver = ensure_resolved, *, with_types: bool = True) -> Supply:
    found = ctx.kube.list(EC2NodeClass, on_unreadable=_reporter(ctx, EC2NodeClass), keep=True)
    classes = [_resolved(ctx, each, resolve) for each in found]
    pools = ctx.kube.list(NodePool, on_unreadable=_reporter(ctx, NodePool), keep=True)
    supply = Supply.of(pools, classes, None, pauses=ctx.pauses).with_sleeps(ctx.now())
    for pool in supply.pools.values():
        _publish_readiness(ctx, pool, supply.classes)
    supply = supply.holding_back(registrationhealth.backing_off(ctx, supply.pools, supply.classes))
    return with_instance_types(ctx, supply) if with_types else supply


def with_instance_types(ctx: Context, supply: Supply) -> Supply:
    supply = with_overlays(ctx.kube, supply.with_types(partial(instance_types_for, ctx)))
    supply = replace(supply.with_shifts(current_shifts(ctx)), lacks_spot_prices=not spot_prices_published(ctx))
    return replace(supply, certificate_authority=ctx.cluster.certificate_authority)


def publish_support(ctx: Context, supply: Supply) -> None:
    for name, pool in supply.pools.items():
        problems = [f"{path} is not a field that Joiner knows" for path in pool.unknown_fields]
        if why := supply.cannot_disrupt(name):
            problems.append(f"{why}; no node of this pool is disrupted voluntarily")
            publish(ctx, pool, "DisruptionBlocked", f"Keeping every node of the pool: {why}", warning=True)
        supported = condition("FullySupported", not problems, "Unsupported" if problems else "", "; ".join(problems))
        _set_if_current(ctx, pool, pool.status, [supported])


def publish_usage(ctx: Context, supply: Supply, claims: Sequence[NodeClaim]) -> None:
    for pool in supply.pools.values():
        used = usage(
            [claim for claim in claims if claim.pool_name == pool.name and not is_marked_for_deletion(claim)], supply
        )
        if used != pool.status.resources:
            dropped = dict.fromkeys(pool.status.resources)
            with suppress(NotFound):
                status = {"nodes": used["nodes"], "resources": dropped | format_resources(used)}
                ctx.kube.patch_status(pool, status, locked=False)


def _resolved(ctx: Context, node_class: EC2NodeClass, resolve: Resolver) -> EC2NodeClass:
    try:
        return resolve(ctx, node_class)
    except Exception:
        # One class must not stop the others. Its stored status says whether it may still launch.
        ctx.log.exception("Could not resolve a node class", object=node_class.name)
        return node_class


def _publish_readiness(ctx: Context, pool: NodePool, classes: Mapping[str, EC2NodeClass]) -> None:
    problem = class_problem(pool, classes)
    changes = [
        condition("ValidationSucceeded", True),
        condition("NodeClassReady", not problem, *(problem or ())),
        condition("Ready", not problem, *(problem or ())),
    ]
    _set_if_current(ctx, pool, pool.status, changes)


def _set_if_current(ctx: Context, obj: KubeObject, status: Conditioned, changes: list[Condition]) -> None:
    if not ctx.read_only:
        # Whoever changed the object has also caused another look at it.
        with suppress(Conflict, NotFound):
            update_conditions(ctx, obj, status, *changes)


def _reporter(ctx: Context, of: type[KubeObject]) -> OnUnreadable:
    def report(raw: Json, error: ValidationError) -> None:
        obj = outline(of, raw, error)
        message = obj.unreadable
        changes = [condition(type_, False, "Invalid", message) for type_ in ("ValidationSucceeded", "Ready")]
        _set_if_current(ctx, obj, Conditioned.model_validate(raw.get("status", {})), changes)
        publish(ctx, obj, "Invalid", f"Joiner cannot use this {of.KIND}: {message}", warning=True)

    return report
