"""Finds the moves to make. The sweep proposes them, and `provision` reviews them again by the same rules."""

from collections.abc import Callable, Sequence

from joiner.api.base import timestamp
from joiner.api.messages import Move, Reason
from joiner.cluster.health import without_spent_pools
from joiner.cluster.snapshot import Member, Snapshot
from joiner.disruption.budgets import Budgets
from joiner.disruption.candidates import Candidates
from joiner.disruption.expiry import expires_at, has_expired
from joiner.disruption.moves import Approved, Verdicts, after
from joiner.disruption.replacement import replacements
from joiner.settings import Tuning

# Given the moves that were proposed for its reason, or None to look at the whole cluster; and the deadline.
Method = Callable[[Candidates, Sequence[Move] | None, float | None], Verdicts]


def review(
    snapshot: Snapshot, tuning: Tuning, proposed: Sequence[Move] | None = None, deadline: float | None = None
) -> Verdicts:
    """The approved moves hold together. `deadline` is in terms of `time.monotonic()`."""
    approved: list[Approved] = []
    refused: dict[str, str] = {}
    candidates = Candidates(without_spent_pools(snapshot), tuning)
    for reason, method in _METHODS:
        moves = None if proposed is None else [move for move in proposed if move.reason == reason]
        if moves == []:
            continue
        verdicts = method(candidates, moves, deadline)
        # The most pressing reason is the one to give.
        refused = verdicts.refused | refused
        if verdicts.approved:
            approved += verdicts.approved
            candidates = Candidates(after(candidates.snapshot, verdicts.approved, tuning), tuning)
    going = {member.name for move in approved for member in move.members}
    return Verdicts(approved, {name: why for name, why in refused.items() if name not in going})


def _members(snapshot: Snapshot, moves: Sequence[Move] | None) -> list[Member]:
    names = snapshot.members if moves is None else dict.fromkeys(name for move in moves for name in move.claims)
    return [member for name in names if (member := snapshot.members.get(name)) and not member.leaving]


def _empty(candidates: Candidates, moves: Sequence[Move] | None, _: float | None) -> Verdicts:
    unused = [each for each in _members(candidates.snapshot, moves) if each.initialized_at and not each.workloads]
    refused = {each.name: why for each in unused if (why := candidates.obstacle(each, "Empty"))}
    chosen = Budgets(candidates.snapshot).first_of((each for each in unused if each.name not in refused), "Empty")
    waiting = {each.name: "it waits its turn under the pool's disruption budget" for each in unused}
    return Verdicts([Approved("Empty", "it runs no workload", [each]) for each in chosen], waiting | refused)


def _drifted(candidates: Candidates, moves: Sequence[Move] | None, deadline: float | None) -> Verdicts:
    said = ((each.name, each.claim.status.condition("Drifted")) for each in _members(candidates.snapshot, moves))
    due = {name: found.message or found.reason for name, found in said if found and found.status == "True"}
    return replacements(candidates, "Drifted", due, deadline)


def _expired(candidates: Candidates, moves: Sequence[Move] | None, deadline: float | None) -> Verdicts:
    snapshot = candidates.snapshot
    graceful = {name for name, pool in snapshot.supply.pools.items() if pool.switches.graceful_expiry}
    due = {
        each.name: f"it expired at {timestamp(expires_at(each.claim) or snapshot.now)}"
        for each in _members(snapshot, moves)
        if each.claim.pool_name in graceful and has_expired(each.claim, snapshot.now)
    }
    return replacements(candidates, "Expired", due, deadline)


_METHODS: tuple[tuple[Reason, Method], ...] = (("Empty", _empty), ("Expired", _expired), ("Drifted", _drifted))
