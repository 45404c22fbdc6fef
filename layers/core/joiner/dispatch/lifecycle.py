"""Chooses a claim's next step from its state alone, and keeps its one timer."""

from joiner.api.k8s.node import Node
from joiner.api.messages import LifecycleHint
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner.api.reservation import Reservation
from joiner.api.trial import is_trial
from joiner.controllers.disruption.orchestration import disrupt
from joiner.controllers.node.termination import note_node_deleted, terminate
from joiner.controllers.nodeclaim import registration
from joiner.controllers.nodeclaim.initialization import initialize
from joiner.controllers.nodeclaim.launch import is_held, launch
from joiner.controllers.nodeclaim.registration import register
from joiner.controllers.nodeclaim.reservation import keep_reservation
from joiner.controllers.nodeclaim.trial import end_trial
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound, Refused
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, pass_on, send_timer, wake_lifecycle, wake_provision
from joiner.runtime.recorder import report_refusal
from joiner.state.health import launched_at
from joiner.state.supply import is_ours
from joiner.store import nodeclaims

# Longer waits are left to the sweep, which wakes every unfinished claim each minute.
_LONGEST_TIMER_SECONDS = 60
_SECONDS_FOR_A_STEP = 8
_MOST_STEPS = 15


def handle(ctx: Context, hint: LifecycleHint) -> None:
    if hint.nodes and ctx.seconds_left() < _SECONDS_FOR_A_STEP:
        # Running into Lambda's timeout would hide the whole batch for a minute.
        pass_on(ctx, hint)
        return
    found = {claim.name: claim for claim in in_parallel(lambda name: _claim_behind(ctx, name), hint.nodes) if claim}
    names = list(dict.fromkeys([*hint.claims, *found]))
    served = in_parallel(lambda name: _serve(ctx, name, found.get(name), hint.timer), names)
    wake_lifecycle(ctx, [name for name, done in zip(names, served, strict=True) if not done])


def is_unfinished(claim: NodeClaim) -> bool:
    recorded = Disruption.ANNOTATION in claim.annotations or Reservation.ANNOTATION in claim.annotations
    return claim.deleting or not claim.status.is_true("Initialized") or recorded or is_trial(claim)


def _claim_behind(ctx: Context, node_name: str) -> NodeClaim | None:
    node = ctx.kube.get(Node, node_name)
    if node is None or node.instance_id is None:
        return None
    registration.remember(ctx, node)
    return reads.claim_of_instance(ctx.kube, node.instance_id)


def _serve(ctx: Context, name: str, just_read: NodeClaim | None, timer_due: int | None) -> bool:
    """Returns False if there was no time to."""
    if ctx.seconds_left() < _SECONDS_FOR_A_STEP:
        return False
    timer = None if timer_due is None else nodeclaims.timer_of(ctx.table, name)
    if timer and timer.due != timer_due:
        # A copy, or one that an earlier timer has replaced.
        return True
    wait = _advance(ctx, name, just_read or ctx.kube.get(NodeClaim, name))
    if isinstance(wait, NodeClaim):
        return False
    if wait and wait.seconds <= _LONGEST_TIMER_SECONDS:
        now = int(ctx.clock.time() * 1000)
        due = now + int(wait.seconds * 1000)
        if nodeclaims.advance_timer(
            ctx.table, timer or nodeclaims.timer_of(ctx.table, name), now=now, due=due, fired=timer is not None
        ):
            send_timer(ctx, name, due, wait.seconds)
    return True


def _advance(ctx: Context, name: str, outcome: Outcome) -> Outcome:
    """Returns the claim if there is no time for its next step."""
    for _ in range(_MOST_STEPS):
        if not isinstance(outcome, NodeClaim) or ctx.seconds_left() < _SECONDS_FOR_A_STEP:
            return outcome
        claim = outcome
        try:
            outcome = _step_of_trial(ctx, claim) if is_trial(claim) and not claim.deleting else _step(ctx, claim)
        except (Conflict, NotFound):
            outcome = ctx.kube.get(NodeClaim, name)
        except Refused as error:
            report_refusal(ctx, claim, error)
            return RequeueAfter.growing(claim.metadata.deletion_timestamp or launched_at(claim), ctx.now(), longest=15)
    return RequeueAfter(1)


def _step_of_trial(ctx: Context, claim: NodeClaim) -> Outcome:
    wait = end_trial(ctx, claim)
    return _sooner(wait, _step(ctx, claim)) if isinstance(wait, RequeueAfter) else wait


def _sooner(wait: RequeueAfter | None, outcome: Outcome) -> Outcome:
    if wait and (outcome is None or (isinstance(outcome, RequeueAfter) and wait.seconds < outcome.seconds)):
        return wait
    return outcome


def _step(ctx: Context, claim: NodeClaim) -> Outcome:
    if not is_ours(claim):
        return None
    if claim.instance_id is None:
        return None if is_held(ctx, claim) else launch(ctx, claim)
    if claim.deleting:
        return terminate(ctx, claim, claim.instance_id)
    node = reads.node_of(ctx.kube, claim) if claim.status.is_true("Registered") else None
    if node and node.deleting:
        note_node_deleted(ctx, claim, node)
        ctx.kube.delete(claim)
        wake_provision(ctx)
        return ctx.kube.get(NodeClaim, claim.name)
    wait = keep_reservation(ctx, claim, node)
    if isinstance(wait, NodeClaim):
        return wait
    return _sooner(wait, _step_of_staying(ctx, claim, node))


def _step_of_staying(ctx: Context, claim: NodeClaim, node: Node | None) -> Outcome:
    if not claim.status.is_true("Registered"):
        return register(ctx, claim)
    if mark := Disruption.on(claim):
        return disrupt(ctx, claim, mark)
    if not claim.status.is_true("Initialized"):
        return initialize(ctx, claim, node)
    return None
