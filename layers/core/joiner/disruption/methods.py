"""Finds the moves to make. The sweep proposes them, and `provision` validates them again by the same rules."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from joiner.api.base import timestamp
from joiner.api.clock import Deadline, Pace
from joiner.api.messages import Move, Reason
from joiner.disruption.budgets import NO_BUDGET, Budgets
from joiner.disruption.buffers import BufferSeats
from joiner.disruption.candidates import Candidates, irreplaceable
from joiner.disruption.commands import Command, after
from joiner.disruption.consolidation.search import search, validate
from joiner.disruption.decisions import Decisions
from joiner.disruption.expiration import expires_at, expires_soon, has_expired
from joiner.disruption.replacement import make_room, replacements
from joiner.disruption.search_state import SearchState
from joiner.provisioning.caps import Headroom, fleet_price
from joiner.settings import Tuning
from joiner.state.health import throttles, without_throttled_pools
from joiner.state.prices import INSTANCE_ALONE, Prices
from joiner.state.snapshot import Snapshot, StateNode

# Given the moves that were proposed for its reason, or None to look at the whole cluster; and the deadline.
Method = Callable[[Candidates, Sequence[Move] | None, Deadline | None], Decisions]
# Of the time for proposed moves. The rest is for the check that is under way by then, and for joining the moves.
_SHARE_FOR_CHECKS = 0.9


def compute_commands(
    snapshot: Snapshot,
    tuning: Tuning,
    proposed: Sequence[Move] | None = None,
    deadline: Deadline | None = None,
    *,
    search_state: SearchState | None = None,
    reasons: Collection[Reason] = get_args(Reason),
    in_a_fall: bool = False,
) -> Decisions:
    """The approved moves hold together. At least one proposed move is checked, however late it is."""
    approved: list[Command] = []
    refused: dict[str, str] = {}
    steps: Sequence[Move] = ()
    unchecked: list[Move] = []
    search_state = search_state or SearchState()
    buffers = BufferSeats(without_throttled_pools(snapshot), tuning, deadline)
    if deadline and proposed is not None:
        deadline = deadline.within(deadline.seconds_left() * _SHARE_FOR_CHECKS - buffers.seconds_to_clear)
    candidates, simulated, pace = Candidates(buffers.occupied(), tuning), 0, Pace(deadline)
    last: tuple[Reason, Method] = "Underutilized", partial(_underutilized, search_state, in_a_fall)
    for reason, method in (*_METHODS, last):
        moves = None if proposed is None else [move for move in proposed if move.reason == reason]
        if moves == [] or reason not in reasons:
            continue
        if moves and not pace.has_time():
            unchecked += moves
            continue
        if approved[simulated:]:
            candidates = Candidates(after(candidates.snapshot, approved[simulated:], tuning), tuning)
            simulated = len(approved)
        decisions = method(candidates, moves, deadline)
        if reason == "Underutilized":
            search_state, steps = decisions.search_state, decisions.steps
        decisions = _within_throttles(candidates.snapshot, decisions)
        # The most pressing reason is the one to give.
        refused = decisions.refused | refused
        approved += decisions.approved
        unchecked += decisions.unchecked
    going = {state_node.name for move in approved for state_node in move.state_nodes}
    unchecked = [move for move in unchecked if going.isdisjoint(move.claims)]
    unrefused = going.union(*(move.claims for move in unchecked))
    refused = {name: why for name, why in refused.items() if name not in unrefused}
    return buffers.cleared(Decisions(approved, refused, search_state, steps, unchecked))


def _within_throttles(snapshot: Snapshot, decisions: Decisions) -> Decisions:
    """Budgets hold back the nodes of a failing pool. This holds back those of any pool that would move into one."""
    if not any(move.replacements for move in decisions.approved):
        return decisions
    held, approved, refused = throttles(snapshot), [], dict(decisions.refused)
    taken: Counter[str] = Counter()
    for move in decisions.approved:
        pools = [node.pool.name for node in move.replacements if node.pool.name in held]
        # One move may exceed what is left, or a pool that only moves launch into could never show that it has mended.
        if spent := next((name for name in pools if taken[name] >= held[name].nodes), None):
            refused |= {each.name: f"it waits for NodePool {spent}: {held[spent].why}" for each in move.state_nodes}
        else:
            approved.append(move)
            taken.update(pools)
    return replace(decisions, approved=approved, refused=refused)


def _within_caps(candidates: Candidates, decisions: Decisions) -> Decisions:
    if not any(move.replacements for move in decisions.approved):
        return decisions
    supply, approved, refused = candidates.snapshot.supply, [], dict(decisions.refused)
    prices, headroom = (
        Prices(supply, INSTANCE_ALONE),
        Headroom.beside(_considered(candidates.snapshot, None), supply, candidates.tuning),
    )
    for move in decisions.approved:
        freed = len(move.state_nodes), fleet_price(move.state_nodes, prices)
        room = headroom.exchanging(*freed)
        if (nodes := room.admitted(move.replacements)) is None:
            refused |= {
                each.name: f"with its replacement, {room.refusal(move.replacements)}" for each in move.state_nodes
            }
        else:
            approved.append(replace(move, replacements=nodes))
            headroom = headroom.after(*freed, nodes)
    return replace(decisions, approved=approved, refused=refused)


def _considered(snapshot: Snapshot, moves: Sequence[Move] | None) -> list[StateNode]:
    names = snapshot.state_nodes if moves is None else dict.fromkeys(name for move in moves for name in move.claims)
    return [
        state_node
        for name in names
        if (state_node := snapshot.state_nodes.get(name)) and not state_node.marked_for_deletion
    ]


def _empty(candidates: Candidates, moves: Sequence[Move] | None, _: Deadline | None) -> Decisions:
    # Being empty is no news for a static node, and would hide why a drifted one stays.
    static = {name for name, pool in candidates.snapshot.supply.pools.items() if pool.is_static}
    dynamic = (each for each in _considered(candidates.snapshot, moves) if each.claim.pool_name not in static)
    idle = (each for each in dynamic if not any(pod.is_workload for pod in each.pods))
    if not (unused := [each for each in idle if each.initialized_at and not each.workloads]):
        return Decisions()
    refused = {each.name: why for each in unused if (why := candidates.blocked_by(each, "Empty"))}
    chosen = Budgets(candidates.snapshot).first_empty([each for each in unused if each.name not in refused])
    waiting = {each.name: NO_BUDGET for each in unused}
    return Decisions([Command("Empty", "it runs no workload", [each]) for each in chosen], waiting | refused)


def _drifted(candidates: Candidates, moves: Sequence[Move] | None, deadline: Deadline | None) -> Decisions:
    said = ((each.name, each.claim.status.condition("Drifted")) for each in _considered(candidates.snapshot, moves))
    due = {name: found.message or found.reason for name, found in said if found and found.status == "True"}
    return _within_caps(candidates, replacements(candidates, "Drifted", due, deadline))


def _rebalance_recommended(
    candidates: Candidates, moves: Sequence[Move] | None, deadline: Deadline | None
) -> Decisions:
    snapshot = candidates.snapshot
    eager = {name for name, pool in snapshot.supply.pools.items() if pool.switches.replace_on_rebalance}
    due = {
        each.name: "EC2 expects to interrupt it soon"
        for each in _considered(snapshot, moves)
        if each.claim.pool_name in eager and each.claim.status.is_true("RebalanceRecommended")
    }
    return _within_caps(candidates, replacements(candidates, "RebalanceRecommended", due, deadline))


def _expired(candidates: Candidates, moves: Sequence[Move] | None, deadline: Deadline | None) -> Decisions:
    snapshot = candidates.snapshot
    graceful = {name for name, pool in snapshot.supply.pools.items() if pool.switches.graceful_expiry}
    due, kept = {}, {}
    for state_node in _considered(snapshot, moves):
        claim, gracefully = state_node.claim, state_node.claim.pool_name in graceful
        if not (has_expired if gracefully else expires_soon)(claim, snapshot.now):
            continue
        when = timestamp(expires_at(claim) or snapshot.now)
        if gracefully:
            due[state_node.name] = f"it expired at {when}"
        elif why := irreplaceable(state_node.workloads):
            # What would be lost with the node gets all the time that it was promised.
            kept[state_node.name] = f"until it expires at {when}, as {why}"
        else:
            due[state_node.name] = f"it expires at {when}"
    decisions = _within_caps(candidates, replacements(candidates, "Expired", due, deadline))
    return replace(decisions, refused=decisions.refused | kept)


def _no_room_for_daemon_set(
    candidates: Candidates, moves: Sequence[Move] | None, deadline: Deadline | None
) -> Decisions:
    return _within_caps(candidates, make_room(candidates, _considered(candidates.snapshot, moves), deadline))


def _underutilized(
    state: SearchState, in_a_fall: bool, candidates: Candidates, moves: Sequence[Move] | None, deadline: Deadline | None
) -> Decisions:
    if moves is None:
        return search(candidates, state, deadline, in_a_fall=in_a_fall)
    return validate(candidates, moves, deadline)


_METHODS: tuple[tuple[Reason, Method], ...] = (
    ("Empty", _empty),
    ("RebalanceRecommended", _rebalance_recommended),
    ("Expired", _expired),
    ("Drifted", _drifted),
    ("NoRoomForDaemonSet", _no_room_for_daemon_set),
)
