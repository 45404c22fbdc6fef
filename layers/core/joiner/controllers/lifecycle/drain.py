"""Moves the pods off the node of a deleted claim, and waits for their volumes."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from joiner.api import labels
from joiner.api.base import condition, timestamp
from joiner.api.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.retirement import stamped_termination
from joiner.cluster.departure import Deadlines
from joiner.controllers import evacuation, reads
from joiner.controllers.conditions import set_conditions
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.hints import wake_provision
from joiner.controllers.lifecycle.outcome import Outcome, Wait
from joiner.disruption.drain import DrainStep, next_step

_HURRY_WITHIN = timedelta(minutes=2)


def drain(ctx: Context, claim: NodeClaim, node: Node) -> Outcome:
    node, deadlines = evacuation.close(ctx, node), Deadlines.of(claim)
    claim = _stamp(ctx, claim, deadlines.termination)
    pods = reads.pods_on(ctx, node)
    if claim.status.condition("Drained") is None:
        claim = set_conditions(ctx, claim, condition("Drained", None, "Draining"))
        if any(pod.is_workload for pod in pods):
            wake_provision(ctx)
    now = ctx.now()
    since, step = _since(claim, "Drained") or now, next_step(pods, deadlines, now)
    evacuation.delete_overdue(ctx, step)
    if deadlines.termination and now >= deadlines.termination:
        return _cut_short(ctx, claim, step)

    claim, detaching = _await_volumes(ctx, claim, evacuation.lingering_volumes(ctx, node, pods, step))
    if detaching:
        return _before(step, now, Wait.growing(_since(claim, "VolumesDetached"), now, longest=10))
    if step.wave:
        refusals = evacuation.evict_wave(ctx, step)
        _report(ctx, claim, refusals)
        longest = 120 if len(refusals) == len(step.wave) else 10
        hurried = deadlines.interrupted_by(now + _HURRY_WITHIN) and not deadlines.interrupted_by(now - _HURRY_WITHIN)
        return _before(step, now, Wait.growing(since, now, longest=3 if hurried else longest))
    # Gives a pod that was bound just before the taint time to show, and load balancers time to let go.
    if (left := since + timedelta(seconds=ctx.settings.min_drain_seconds) - now) > timedelta(0):
        return _before(step, now, Wait(left.total_seconds()))
    detached = [] if claim.status.condition("VolumesDetached") else [condition("VolumesDetached", True)]
    return set_conditions(ctx, claim, condition("Drained", True), *detached)


def _stamp(ctx: Context, claim: NodeClaim, termination: datetime | None) -> NodeClaim:
    """Shows the deadline where Karpenter does, so that either can finish a drain that the other began."""
    written = claim.annotations.get(labels.TERMINATION_TIMESTAMP)
    if written is not None and stamped_termination(claim) is None:
        message = f"Ignoring {labels.TERMINATION_TIMESTAMP}: {written!r} is not a time such as 2030-01-31T12:00:00Z"
        tell(ctx, claim, "Invalid", message, warning=True)
    if written is not None or termination is None:
        return claim
    stamp = {labels.TERMINATION_TIMESTAMP: timestamp(termination)}
    return ctx.kube.patch(claim, {"metadata": {"annotations": stamp}}, locked=True)


def _cut_short(ctx: Context, claim: NodeClaim, step: DrainStep) -> NodeClaim:
    if not step.wave:
        return set_conditions(ctx, claim, condition("Drained", True))
    message = f"The deadline has passed; terminating the instance with pod {step.wave[0].key} still on it"
    tell(ctx, claim, "DrainForced", message, warning=True)
    ctx.metric("DrainsForced", 1)
    return set_conditions(ctx, claim, condition("Drained", True, "DeadlinePassed", message))


def _await_volumes(ctx: Context, claim: NodeClaim, volumes: Sequence[str]) -> tuple[NodeClaim, bool]:
    """Also returns whether to go on waiting."""
    known = claim.status.condition("VolumesDetached")
    if (known is None and not volumes) or (known and known.status == "False"):
        return claim, False
    if not volumes:
        return set_conditions(ctx, claim, condition("VolumesDetached", True)), False
    names, limit = ", ".join(volumes), ctx.settings.volume_detach_seconds
    claim = set_conditions(ctx, claim, condition("VolumesDetached", None, "AwaitingVolumeDetachment", names))
    since = _since(claim, "VolumesDetached")
    if since and ctx.now() < since + timedelta(seconds=limit):
        return claim, True
    message = f"Going on without waiting for {names}, still attached after {limit:g} s"
    tell(ctx, claim, "VolumesStuck", message, warning=True)
    return set_conditions(ctx, claim, condition("VolumesDetached", False, "TimedOut", message)), False


def _report(ctx: Context, claim: NodeClaim, refusals: Sequence[str]) -> None:
    if not refusals:
        set_conditions(ctx, claim, condition("Drained", None, "Draining"))
        return
    message = refusals[0] + (f" ({len(refusals)} pods are held in all)" if refusals[1:] else "")
    tell(ctx, claim, "DrainBlocked", message, warning=True)
    set_conditions(ctx, claim, condition("Drained", None, "Blocked", message))


def _since(claim: NodeClaim, type_: str) -> datetime | None:
    found = claim.status.condition(type_)
    return found.last_transition_time if found else None


def _before(step: DrainStep, now: datetime, wait: Wait) -> Wait:
    if step.next_deadline is None:
        return wait
    return Wait(min(wait.seconds, (step.next_deadline - now).total_seconds()))
