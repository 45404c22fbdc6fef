"""A pool's back-off, while its claims are refused or its instances do not join, however that is noticed."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from joiner.api import labels, metrics
from joiner.api.base import Condition, condition, merge_conditions, timestamp
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.aws.instances import Instance
from joiner.catalog.types import OfferingKey
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound, Refused
from joiner.kube.reads import class_named, pool_of
from joiner.runtime.context import Context
from joiner.runtime.queues import wake_provision
from joiner.runtime.recorder import WRITE_REFUSED, publish, update_conditions
from joiner.state.health import REGISTRATION_HEALTHY, is_booting, is_new
from joiner.state.snapshot import initialized_at
from joiner.state.supply import Supply
from joiner.store.capacity import mark_unavailable
from joiner.store.provisioning import JoinFailures

CLAIMS_ACCEPTED = "NodeClaimsAccepted"
_ATTEMPTS = 5
# It does not grow: a refused claim costs nothing, and only another try can show that the cause has gone.
_PAUSE_AFTER_REFUSAL = timedelta(minutes=1)
# More than for failed joins, as people do terminate new nodes by hand.
_EARLY_ENDS_IN_A_ROW = 3
# A run of early ends is over if no node that was launched this long after the last has ended early too.
_RUN_LAPSES_AFTER = timedelta(minutes=20)
_KEY_ADVICE = (
    "if its disks use a customer-managed KMS key, list the key in the stack's volume_keys and check its policy"
)


def joined(ctx: Context, claim: NodeClaim) -> None:
    pool = pool_of(ctx.kube, claim)
    if pool and not pool.status.is_true(REGISTRATION_HEALTHY):
        ctx.table.delete(JoinFailures, pool.metadata.uid)
        _set(ctx, pool, condition(REGISTRATION_HEALTHY, True))


def failed(ctx: Context, claim: NodeClaim, why: str) -> None:
    """Call it before the claim is deleted, or its pods could be planned onto the same pool unchecked."""
    pool, created = pool_of(ctx.kube, claim), claim.metadata.creation_timestamp or ctx.now()
    if pool is None:
        return
    # A node that is no older and has joined shows that the fault is the instance's, not the pool's.
    peers = _claims_of(ctx, pool)
    if any(
        each.status.is_true("Initialized") and (each.metadata.creation_timestamp or created) >= created
        for each in peers
    ):
        return
    settings = _settings(pool, class_named(ctx.kube, pool.node_class_name))

    def counted(known: JoinFailures | None) -> JoinFailures:
        return (known or JoinFailures()).plus(claim.name, created=created, now=ctx.now(), settings=settings)

    failures = ctx.table.update(JoinFailures, pool.metadata.uid, counted, attempts=_ATTEMPTS)
    before, until = (each.paused_until if each else None for each in (failures.old, failures.new))
    if until is None:
        _set(ctx, pool, condition(REGISTRATION_HEALTHY, None, "NodeFailedToJoin", why))
        return
    _set(ctx, pool, condition(REGISTRATION_HEALTHY, False, "RegistrationFailed", why))
    publish(
        ctx, pool, "BackingOff", f"Pausing launches, as nodes keep failing to join. The latest: {why}", warning=True
    )
    if until != before:
        wake_provision(ctx, (until - ctx.now()).total_seconds() + 1)


def ended_early(ctx: Context, claim: NodeClaim, why: str) -> None:
    """For a node that was lost just after it had joined. Call it before the claim is deleted."""
    pool, now = pool_of(ctx.kube, claim), ctx.now()
    if pool is None or any(_has_lasted(each, now) for each in _claims_of(ctx, pool)):
        return
    key, created = _early_key(pool), claim.metadata.creation_timestamp or now
    known = ctx.table.get(JoinFailures, key) or JoinFailures(key=key)
    # Nodes that were alive at the same time count once. Kubernetes keeps times in whole seconds.
    if known.last and created < known.last.replace(microsecond=0):
        return
    if known.last and created > known.last + _RUN_LAPSES_AFTER:
        known = JoinFailures(key=key, revision=known.revision)
    settings = _settings(pool, class_named(ctx.kube, pool.node_class_name))
    ends = known.plus(claim.name, created=created, now=now, settings=settings)
    if ends != known and ctx.table.swap(ends) and (until := _paused_after_early_ends(ends)):
        message = f"Pausing launches, as nodes keep ending just after they join. The latest: {why}"
        publish(ctx, pool, "BackingOff", message, warning=True)
        wake_provision(ctx, (until - now).total_seconds() + 1)


def refused(ctx: Context, pool: NodePool, why: str) -> None:
    """For a pool none of whose claims could be created."""
    change = condition(CLAIMS_ACCEPTED, False, "ClaimRefused", why)
    # Whatever refuses the claims may refuse the pool's status too.
    said = merge_conditions((), [change], ctx.now(), pool.metadata.generation)[0]
    ctx.cache.put(("claims-refused", pool.metadata.uid), said, _PAUSE_AFTER_REFUSAL.total_seconds())
    _set(ctx, pool, change, renew=True)
    wake_provision(ctx, _PAUSE_AFTER_REFUSAL.total_seconds() + 1)


def accepted(ctx: Context, pool: NodePool) -> None:
    if pool.status.condition(CLAIMS_ACCEPTED) and not pool.status.is_true(CLAIMS_ACCEPTED):
        _set(ctx, pool, condition(CLAIMS_ACCEPTED, True))


def backing_off(ctx: Context, pools: Mapping[str, NodePool], classes: Mapping[str, EC2NodeClass]) -> dict[str, str]:
    """Why each pool that is backing off launches nothing for now. While all are healthy, it reads nothing."""
    found = {}
    for name, pool in pools.items():
        health = pool.status.condition(REGISTRATION_HEALTHY)
        failures = ctx.table.get(JoinFailures, pool.metadata.uid) if health and health.status == "False" else None
        if why := _failing(ctx, pool, classes, failures) or _refusing(ctx, pool):
            found[name] = why
    return found


def with_latest_failures(ctx: Context, supply: Supply) -> Supply:
    """For whoever is about to launch. A pool's condition may have been read too early, or its write refused."""
    failures = {each.key: each for each in ctx.table.all(JoinFailures)}
    paused = {
        name: why
        for name, pool in supply.pools.items()
        if (
            why := _failing(ctx, pool, supply.classes, failures.get(pool.metadata.uid))
            or _ending_early(ctx, pool, supply.classes, failures.get(_early_key(pool)))
        )
    }
    return supply.holding_back(paused)


def _failing(
    ctx: Context, pool: NodePool, classes: Mapping[str, EC2NodeClass], failures: JoinFailures | None
) -> str | None:
    if failures is None or failures.settings != _settings(pool, classes.get(pool.node_class_name)):
        return None
    if (until := failures.paused_until) is None or ctx.now() >= until:
        return None
    health = pool.status.condition(REGISTRATION_HEALTHY)
    cause = f" ({health.message})" if health and health.message else ""
    return f"its nodes keep failing to join, so it is paused until {timestamp(until)}{cause}"


def _claims_of(ctx: Context, pool: NodePool) -> list[NodeClaim]:
    """A burst's nodes fail together, and must not each list all the others."""
    selector = f"{labels.NODE_POOL}={pool.name}"
    return ctx.cache.fetch_list(("claims-of", pool.metadata.uid), lambda: reads.claims(ctx.kube, selector))


def _early_key(pool: NodePool) -> str:
    return f"{pool.metadata.uid}/joined"


def _has_lasted(claim: NodeClaim, now: datetime) -> bool:
    """Whether it is a recent node that shows the pool to be sound."""
    since = initialized_at(claim)
    return since is not None and not (claim.deleting or is_new(claim, now)) and now < since + _RUN_LAPSES_AFTER


def _paused_after_early_ends(ends: JoinFailures) -> datetime | None:
    return ends.paused_until if len(ends.claims) >= _EARLY_ENDS_IN_A_ROW else None


def _ending_early(
    ctx: Context, pool: NodePool, classes: Mapping[str, EC2NodeClass], ends: JoinFailures | None
) -> str | None:
    if ends is None or ends.settings != _settings(pool, classes.get(pool.node_class_name)):
        return None
    if (until := _paused_after_early_ends(ends)) is None or ctx.now() >= until:
        return None
    return f"its nodes keep ending just after they join, so it is paused until {timestamp(until)}"


def _refusing(ctx: Context, pool: NodePool) -> str | None:
    said = ctx.cache.get(("claims-refused", pool.metadata.uid)) or pool.status.condition(CLAIMS_ACCEPTED)
    if not said or said.status != "False" or said.observed_generation != pool.metadata.generation:
        return None
    if said.last_transition_time is None or ctx.now() >= (until := said.last_transition_time + _PAUSE_AFTER_REFUSAL):
        return None
    return f"the API server refuses its claims, so it is paused until {timestamp(until)} ({said.message})"


def _settings(pool: NodePool, node_class: EC2NodeClass | None) -> str:
    return f"{pool.metadata.generation}/{node_class.metadata.generation if node_class else 0}"


def _set(ctx: Context, pool: NodePool, change: Condition, *, renew: bool = False) -> None:
    """After a conflict it reads the pool and tries again, as nothing else would repeat the change."""
    current: NodePool | None = pool
    for _ in range(_ATTEMPTS):
        if current is None:
            return
        old = current.status.condition(change.type)
        # Nodes fail together, and the report of the first may come after that of the second.
        if old and (old.status, change.status) == ("False", "Unknown"):
            return
        try:
            update_conditions(ctx, current, current.status, change, renew=renew)
            return
        except (Conflict, NotFound):
            current = ctx.kube.get(NodePool, pool.name)
        except Refused as error:
            # This must not keep a failed instance running, or a good node from being initialized.
            publish(
                ctx, pool, WRITE_REFUSED, f"The API server refused the pool's status: {error.message}", warning=True
            )
            ctx.metric(metrics.WRITES_REFUSED, 1)
            return


def with_state_reason(fate: str, instance: Instance | None) -> str:
    if instance is None or instance.state_reason is None:
        return fate
    reason = instance.state_reason
    return f"{fate} ({reason})" + (f"; {_KEY_ADVICE}" if reason.may_be_volume_key else "")


def note_instance_ended(ctx: Context, claim: NodeClaim, instance: Instance | None) -> None:
    """Safe to repeat. `instance` is None if EC2 does not show it."""
    if not is_new(claim, ctx.now()):
        return
    reason = instance.state_reason if instance else None
    # Joiner terminates only the instances of deleted claims.
    if claim.deleting and (reason is None or reason.requested):
        return
    if instance and reason and (reason.spot_reclaimed or reason.out_of_capacity):
        until = ctx.now() + timedelta(seconds=ctx.settings.unavailable_seconds)
        offering = OfferingKey(instance.instance_type, instance.zone, instance.capacity_type)
        mark_unavailable(ctx.table, [offering], until, reason.code)
    if reason and reason.spot_reclaimed:
        return
    if is_booting(claim):
        fate = with_state_reason("ended before its node was ready", instance)
        failed(ctx, claim, f"instance {claim.instance_id} {fate}")
    else:
        ended_early(ctx, claim, f"instance {claim.instance_id} {with_state_reason('ended', instance)}")
