"""Whether a pool's nodes join the cluster, and the pause in its launches when they keep failing to."""

from collections.abc import Mapping

from joiner.api import labels
from joiner.api.base import Condition, condition, merge_conditions, timestamp
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.cluster.health import REGISTRATION_HEALTHY
from joiner.controllers import reads
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.reads import class_named, pool_of
from joiner.kube.errors import Conflict, NotFound
from joiner.store.joins import JoinFailures

_ATTEMPTS = 5


def joined(ctx: Context, claim: NodeClaim) -> None:
    pool = pool_of(ctx, claim)
    if pool and not pool.status.is_true(REGISTRATION_HEALTHY):
        ctx.table.delete(JoinFailures, pool.metadata.uid)
        _set(ctx, pool, condition(REGISTRATION_HEALTHY, True))


def failed(ctx: Context, claim: NodeClaim, why: str) -> None:
    pool, created = pool_of(ctx, claim), claim.metadata.creation_timestamp or ctx.now()
    if pool is None:
        return
    # A node that is no older and has joined shows that the fault is the instance's, not the pool's.
    peers = reads.claims(ctx, f"{labels.NODE_POOL}={pool.name}")
    if any(
        each.status.is_true("Initialized") and (each.metadata.creation_timestamp or created) >= created
        for each in peers
    ):
        return
    node_class = class_named(ctx, pool.node_class_name)
    for _ in range(_ATTEMPTS):
        known = ctx.table.get(JoinFailures, pool.metadata.uid) or JoinFailures(key=pool.metadata.uid)
        failures = known.plus(claim.name, created=created, now=ctx.now(), settings=_settings(pool, node_class))
        if ctx.table.swap(failures):
            break
    if not failures.repeated:
        _set(ctx, pool, condition(REGISTRATION_HEALTHY, None, "NodeFailedToJoin", why))
        return
    _set(ctx, pool, condition(REGISTRATION_HEALTHY, False, "RegistrationFailed", why))
    tell(ctx, pool, "BackingOff", f"Pausing launches, as nodes keep failing to join. The latest: {why}", warning=True)


def backing_off(ctx: Context, pools: Mapping[str, NodePool], classes: Mapping[str, EC2NodeClass]) -> dict[str, str]:
    """Why each pool that is backing off launches nothing for now."""
    found = {}
    for name, pool in pools.items():
        health = pool.status.condition(REGISTRATION_HEALTHY)
        if health is None or health.status != "False":
            continue
        failures = ctx.table.get(JoinFailures, pool.metadata.uid)
        unedited = failures and failures.settings == _settings(pool, classes.get(pool.node_class_name))
        if failures and unedited and (until := failures.paused_until) and ctx.now() < until:
            found[name] = f"its nodes keep failing to join, so it is paused until {timestamp(until)} ({health.message})"
    return found


def _settings(pool: NodePool, node_class: EC2NodeClass | None) -> str:
    return f"{pool.metadata.generation}/{node_class.metadata.generation if node_class else 0}"


def _set(ctx: Context, pool: NodePool, change: Condition) -> None:
    current: NodePool | None = pool
    for _ in range(_ATTEMPTS):
        if current is None:
            return
        merged = merge_conditions(current.status.conditions, [change], ctx.now(), current.metadata.generation)
        try:
            if merged != current.status.conditions:
                ctx.kube.patch_status(current, {"conditions": [each.wire() for each in merged]})
            return
        except (Conflict, NotFound):
            current = ctx.kube.get(NodePool, pool.name)
