"""Marks the nodes of sleeping pools, and empties them.

A deletion cannot be taken back, so a claim is deleted only once its workloads have gone. Until then, waking or a pause
undoes the mark like that of any move.
"""

from contextlib import suppress
from dataclasses import replace

from joiner.api.base import condition, timestamp
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodepool import NodePool
from joiner.api.records import Disruption
from joiner.api.sleep import ASLEEP
from joiner.controllers.node.sleep import delete_pods, evict_pods, next_wave, waits_for_others
from joiner.controllers.nodepool.status import read_supply
from joiner.disruption.sleep import LONGEST_WAIT, Sleeper, end_of_grace, sleep_mark, sleepers
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound, OutOfTime, Unanswered
from joiner.parallel import in_parallel
from joiner.runtime import cluster
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, wake_lifecycle, wake_provision
from joiner.runtime.recorder import NOT_ADMITTED, publish, report_refusal, set_conditions
from joiner.state.sleep import Sleep, end_of, holds, request_on, sleeps_of
from joiner.state.snapshot import Snapshot, StateNode

_TRIES = 3


def begin_sleep(ctx: Context) -> None:
    """For a hint that a pool has changed. What there is no time for is left to the sweep."""
    pools = ctx.kube.list(NodePool, on_unreadable=lambda *_: None) if ctx.seconds_left() > 0 else []
    if not sleeps_of(pools, ctx.pauses, ctx.now()):
        return
    # The claims before the pools, so that none which was made after a waking is taken for a sleeper.
    claims, supply = reads.claims(ctx.kube), read_supply(ctx, with_types=False)
    if any(each.pool_name in supply.sleeps and not each.deleting for each in claims):
        with suppress(OutOfTime):
            put_to_sleep(ctx, cluster.take_snapshot(ctx, supply, claims))


def put_to_sleep(ctx: Context, snapshot: Snapshot) -> Snapshot | None:
    """A duty of the sweep. It makes no call while every pool is awake."""
    found = [
        each
        for each in sleepers(snapshot, snapshot.supply.sleeps)
        if not each.state_node.claim.deleting and not ctx.pauses.disruption(each.state_node.claim.pool_name)
    ]
    marked = {each.name: each for each in in_parallel(lambda each: _mark(ctx, each), found) if each}
    if marked:
        wake_lifecycle(ctx, list(marked))
        # A pool that is awake may take their pods.
        wake_provision(ctx)
    _close_requests(ctx, snapshot)
    return replace(snapshot, claims=[marked.get(each.name, each) for each in snapshot.claims]) if marked else None


def empty_node(ctx: Context, state_node: StateNode, sleep: Sleep) -> Outcome:
    """The next step for a marked node that is closed, and that nothing holds."""
    claim, now = state_node.claim, ctx.now()
    step, end = next_wave(ctx, state_node.pods), end_of_grace(claim, sleep)
    # Only a deletion starts the time after which the pool lets no pod keep its node.
    overdue = claim.spec.termination_grace_period is not None and now >= end + LONGEST_WAIT
    if overdue or not step.wave:
        # Locked, so that an undo by another invocation wins.
        ctx.kube.delete(claim, locked=True)
        return ctx.kube.get(NodeClaim, claim.name)
    progress = "waiting for its pods to stop"
    if step.evict and waits_for_others(ctx, claim, sleep, step):
        progress = "its critical pods go after the other nodes' workloads"
    elif refused := evict_pods(ctx, claim, step.evict):
        if now < end:
            progress = f"{refused[0][1].rstrip('.')}. It is deleted at {timestamp(end)}"
        else:
            progress = next(iter(delete_pods(ctx, claim, [pod for pod, _ in refused])), progress)
    said = claim.status.condition("DisruptionReason")
    set_conditions(ctx, claim, condition("DisruptionReason", True, ASLEEP, progress))
    wait = RequeueAfter.growing(said.last_transition_time if said else None, now, longest=10)
    return RequeueAfter(min(wait.seconds, (end - now).total_seconds())) if now < end else wait


def _mark(ctx: Context, sleeper: Sleeper) -> NodeClaim | None:
    """Returns the claim if it has changed."""
    state_node, sleep, held_by = sleeper
    claim: NodeClaim | None = state_node.claim
    if held_by:
        publish(ctx, state_node.claim, "DisruptionBlocked", f"Keeping the node while its pool sleeps: {held_by}")
        return None
    for _ in range(_TRIES):
        if claim is None or claim.deleting or ctx.seconds_left() <= 0:
            break
        try:
            return _write_mark(ctx, replace(state_node, claim=claim), sleep)
        except (Conflict, NotFound):
            claim = ctx.kube.get(NodeClaim, claim.name)
        except NOT_ADMITTED as error:
            # A write that the duty's own deadline has cut off says nothing about admission.
            if not (isinstance(error, Unanswered) and ctx.seconds_left() <= 0):
                report_refusal(ctx, claim, error)
            break
    return None


def _write_mark(ctx: Context, state_node: StateNode, sleep: Sleep) -> NodeClaim | None:
    claim, known, end = state_node.claim, sleep_mark(state_node.claim), ctx.now() + sleep.grace
    # Someone may have asked again, with a shorter grace.
    if known is None or (sleep.by is not None and end < known.deadline):
        message = f"NodePool {claim.pool_name} " + (f"was put to sleep by {sleep.by}" if sleep.by else "is asleep")
        pods = tuple(pod.metadata.uid for pod in state_node.workloads)
        # It takes the place of a move's mark. The move's other nodes see that, and stay or sleep.
        mark = Disruption(reason=ASLEEP, message=message, pods=pods, deadline=end)
        claim = ctx.kube.patch(claim, {"metadata": {"annotations": mark.annotation()}}, locked=True)
        publish(ctx, claim, ASLEEP, f"Removing the node: {message}")
    if state_node.node is None or not (claim.status.is_true("Registered") or state_node.workloads):
        # There is nothing to evict, and no reason to let it boot.
        ctx.kube.delete(claim, locked=True)
        return ctx.kube.get(NodeClaim, claim.name)
    return None if claim is state_node.claim else claim


def _close_requests(ctx: Context, snapshot: Snapshot) -> None:
    """A sleep that a later schedule has ended must not begin again when that schedule is removed or broken."""
    for pool in snapshot.supply.pools.values():
        request = request_on(pool)
        if request and request.asleep and not request.has_ended(snapshot.now):
            schedule = pool.switches.awake
            if not holds(request, schedule, snapshot.now):
                ended = request.model_copy(update={"until": end_of(request, schedule)})
                with suppress(Conflict, NotFound):
                    ctx.kube.patch(pool, {"metadata": {"annotations": ended.annotation()}}, locked=True)
