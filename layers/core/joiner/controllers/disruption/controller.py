"""Proposes disruptions and commits them. The delay between the two lets a passing lull pass."""

from collections.abc import Sequence
from datetime import timedelta
from typing import get_args

from joiner.api import metrics
from joiner.api.k8s.pod import Pod
from joiner.api.messages import DisruptionProposal, Move, Reason
from joiner.api.nodeclaim import NodeClaim
from joiner.cloudprovider.instancetypes import catalog_published
from joiner.controllers.disruption import fall
from joiner.controllers.disruption.candidates import mark_candidates
from joiner.controllers.nodeclaim.disruption import judge
from joiner.controllers.nodepool import registrationhealth
from joiner.controllers.nodepool.status import read_supply
from joiner.controllers.provisioning.creation import create
from joiner.controllers.provisioning.provisioner import Written
from joiner.disruption.budgets import NO_BUDGET
from joiner.disruption.candidates import LONGEST_WAIT, expected_pods, goes_anyway, is_overdue, waiting_since
from joiner.disruption.commands import Command, writes_for
from joiner.disruption.consolidation.history import under_way
from joiner.disruption.decisions import Decisions
from joiner.disruption.methods import compute_commands
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound
from joiner.parallel import in_parallel
from joiner.runtime import cluster, milestones
from joiner.runtime.context import Context
from joiner.runtime.queues import propose, send_again, wake_lifecycle
from joiner.runtime.recorder import publish
from joiner.scheduling.problem import PlannedNode
from joiner.state.snapshot import Snapshot, StateNode
from joiner.store.consolidation import recall, remember
from joiner.store.table import UnknownVersion

_LONGEST_REVIEW_SECONDS = 8
_SECONDS_FOR_A_MOVE = 2
# A search goes through every pod before it can stop. This is what that takes with the sweep's share of a core.
_SEARCH_SECONDS_FOR_A_POD = 0.00015
_MOST_EVENTS = 100
_GO_ON_FOR_SECONDS = 50
_SECONDS_BETWEEN_LOOKS = 3


def propose_disruptions(ctx: Context, snapshot: Snapshot) -> None:
    if not catalog_published(ctx):
        ctx.log.warning("Voluntary disruption is suspended until `refresh` has published a catalogue")
        return
    settings = ctx.settings
    decisions = _review(ctx, snapshot)
    if moves := decisions.proposal():
        propose(ctx, moves, settings.disruption_delay_seconds)
    if decisions.search_state.history.declining:
        fall.ask_for_looks(ctx)
    mark_candidates(ctx, snapshot, _going_later(snapshot, decisions))

    def explain(name: str) -> None:
        if ctx.seconds_left() > 0:
            publish(
                ctx,
                snapshot.state_nodes[name].claim,
                "DisruptionBlocked",
                f"Keeping the node: {decisions.refused[name]}",
            )

    # That a new node is not removed needs no saying.
    settled = snapshot.now - timedelta(seconds=settings.nomination_seconds)
    older = {
        name for name, each in snapshot.state_nodes.items() if each.initialized_at and each.initialized_at < settled
    }
    in_parallel(explain, [name for name in decisions.refused if name in older])


def _going_later(snapshot: Snapshot, decisions: Decisions) -> set[str]:
    """The destination's nodes, and those that only a budget keeps from being replaced."""
    waiting = (snapshot.state_nodes[name].claim for name, why in decisions.refused.items() if why == NO_BUDGET)
    due = {claim.name for claim in waiting if goes_anyway(claim, snapshot.now)}
    return due.union(*(step.claims for step in (*decisions.unchecked, *decisions.search_state.progress.steps)))


def _review(ctx: Context, snapshot: Snapshot) -> Decisions:
    deadline = ctx.deadline.within(ctx.seconds_left() / 2)
    others = [each for each in get_args(Reason) if each != "Underutilized"]
    try:
        recalled = recall(ctx.table)
    except UnknownVersion as error:
        ctx.log.warning(f"Consolidation is suspended, as its record of recent moves cannot be read: {error}")
        return compute_commands(snapshot, ctx.settings, deadline=deadline, reasons=others)
    if ctx.seconds_left() < len(snapshot.pods) * _SEARCH_SECONDS_FOR_A_POD:
        ctx.log.warning("Leaving consolidation to the next sweep, so that the other moves are proposed in time")
        return compute_commands(snapshot, ctx.settings, deadline=deadline, search_state=recalled, reasons=others)
    decisions = compute_commands(snapshot, ctx.settings, deadline=deadline, search_state=recalled)
    # Before the proposal is sent, so that no move is made without being remembered.
    remember(ctx.table, decisions.search_state, recalled)
    return decisions


def commit(ctx: Context, proposal: DisruptionProposal) -> Written:
    claims = reads.claims(ctx.kube)
    waiting = under_way(claims, ctx.now(), ("Underutilized", "Empty") if proposal.hops else ("Underutilized",))
    if waiting and all(move.reason == "Underutilized" for move in proposal.moves):
        _go_on_later(ctx, proposal, proposal.moves)
        return Written([], {})
    supply = registrationhealth.with_latest_failures(ctx, reads.with_buffers(ctx.kube, read_supply(ctx)))
    snapshot = cluster.take_snapshot(ctx, supply, claims)
    if drifted := {name for move in proposal.moves if move.reason == "Drifted" for name in move.claims}:
        ids = (claim.instance_id for claim in snapshot.claims if claim.name in drifted and claim.instance_id)
        snapshot = judge(ctx, snapshot, ctx.instances.by_ids(ids), only=drifted)
    deadline = ctx.deadline.within(min(ctx.seconds_left() / 2, _LONGEST_REVIEW_SECONDS))
    if proposal.follow_fall:
        decisions = fall.look(ctx, snapshot, deadline)
    else:
        decisions = compute_commands(snapshot, ctx.settings, proposal.moves, deadline)
    later = {name for step in decisions.steps for name in step.claims}
    for name, why in decisions.refused.items():
        if name not in later:
            ctx.log.info(f"Dropped a proposed disruption: {why}", object=name)
    if decisions.approved:
        ctx.confirm_lease()
    created = in_parallel(lambda move: _write(ctx, snapshot, move), decisions.approved)
    unwritten = [move.proposal() for move, pairs in zip(decisions.approved, created, strict=True) if pairs is None]
    wake_lifecycle(ctx, [state_node.name for move in decisions.approved for state_node in move.state_nodes])
    if left := [*unwritten, *decisions.unchecked]:
        ctx.log.info(f"Leaving {len(left)} proposed disruptions for the next try, as the time ran out")
    if left or (decisions.steps and (decisions.approved or under_way(claims, ctx.now(), ("Underutilized", "Empty")))):
        _go_on_later(ctx, proposal.model_copy(update={"follow_fall": False}), [*left, *decisions.steps])
    return Written([pair for pairs in created for pair in pairs or ()], snapshot.supply.classes)


def _go_on_later(ctx: Context, proposal: DisruptionProposal, steps: Sequence[Move]) -> None:
    """So that a round follows the last at once, and not at the next sweep, whose proposal then takes over."""
    ends = proposal.first_sent + ctx.settings.disruption_delay_seconds + _GO_ON_FOR_SECONDS
    if (steps or proposal.follow_fall) and ctx.clock.time() < ends:
        send_again(ctx, proposal.model_copy(update={"moves": tuple(steps)}), _SECONDS_BETWEEN_LOOKS)


def _write(ctx: Context, snapshot: Snapshot, move: Command) -> list[tuple[NodeClaim, PlannedNode]] | None:
    """None if there was no time to begin. The marks go first, so that `lifecycle` undoes a half-written move."""
    if ctx.seconds_left() < _SECONDS_FOR_A_MOVE:
        return None
    writes = writes_for(snapshot, move, ctx.settings, ctx.ids)
    try:
        for state_node in move.state_nodes:
            if ctx.seconds_left() <= 0:
                return []
            ctx.kube.patch(state_node.claim, {"metadata": {"annotations": writes.marks[state_node.name].annotation()}})
    except (Conflict, NotFound):
        return []
    created = create(ctx, move.replacements, writes.manifests)
    successors = ", ".join(f"{claim.name} ({node.instance_type.name})" for claim, node in created)
    action = f"Replacing the node with {successors}" if successors else "Removing the node"
    for state_node in move.state_nodes:
        publish(ctx, state_node.claim, "Disrupting", f"{action}: {move.message}", why=move.reason)
    ctx.metric(metrics.NODES_DISRUPTED, len(move.state_nodes))
    first = move.state_nodes[0].claim
    milestones.committed(ctx, first, writes.marks[first.name], [claim for claim, _ in created])
    return created


def explain_unbound(ctx: Context, snapshot: Snapshot) -> None:
    now = snapshot.now
    if all(pod.spec.node_name or now < waiting_since(pod, now) + LONGEST_WAIT for pod in snapshot.pods):
        return
    expected = expected_pods(snapshot, timedelta(seconds=ctx.settings.settle_seconds))
    overdue = [(state_node, pod) for state_node, pod in expected if is_overdue(pod, state_node, now)]
    # Empty nodes are the ones that will go.
    overdue.sort(key=lambda each: bool(each[0].workloads))
    in_parallel(lambda each: _explain(ctx, *each), overdue[:_MOST_EVENTS])


def _explain(ctx: Context, state_node: StateNode, pod: Pod) -> None:
    scheduled = pod.status.condition("PodScheduled")
    name = state_node.node.name if state_node.node else state_node.name
    message = (
        f"No longer keeping node {name} for the pod: there is room for it, "
        f"but it has not been bound in {LONGEST_WAIT.total_seconds() / 60:g} minutes"
    )
    if scheduled and scheduled.message:
        message += f". Its scheduler says: {scheduled.message}"
    if ctx.seconds_left() > 0:
        publish(ctx, pod, "NotBound", message, warning=True)
