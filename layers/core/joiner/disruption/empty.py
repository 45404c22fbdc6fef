"""Finds the nodes that nothing needs."""

from collections import defaultdict
from datetime import timedelta

from joiner.api.duration import parse_duration
from joiner.api.nodepool import NodePool
from joiner.api.records import Disruption, SeenPods
from joiner.cluster import demand
from joiner.cluster.snapshot import Member, Snapshot
from joiner.disruption import budgets
from joiner.disruption.pod_events import pods_digest
from joiner.disruption.protection import protection
from joiner.scheduling.solver import solve


def empty_nodes(snapshot: Snapshot, *, nomination: timedelta, settle: timedelta) -> list[Member]:
    """Those that may go now, within their pools' budgets."""
    by_pool = defaultdict(list)
    for member in snapshot.members.values():
        by_pool[member.claim.pool_name].append(member)
    unused = {
        name: found
        for name, pool in snapshot.supply.pools.items()
        if (found := [member for member in by_pool[name] if _unused(member, pool, snapshot, nomination)])
    }
    awaited = _awaited(snapshot, settle) if unused else set()
    chosen = []
    for name, members in unused.items():
        allowed = budgets.allowed(snapshot.supply.pools[name], by_pool[name], "Empty", snapshot.now)
        chosen += [member for member in members if member.name not in awaited][:allowed]
    return chosen


def _unused(member: Member, pool: NodePool, snapshot: Snapshot, nomination: timedelta) -> bool:
    since, now = member.initialized_at, snapshot.now
    quiet_for = parse_duration(pool.spec.disruption.consolidate_after)
    if since is None or quiet_for is None or pool.spec.replicas is not None or member.node is None:
        return False
    if member.leaving or member.workloads or protection(member, now) or now < since + nomination:
        return False
    if not quiet_for:
        return True
    seen = SeenPods.on(member.claim)
    if seen is None or seen.digest != pods_digest(member):
        return False
    return now >= (member.claim.status.last_pod_event_time or since) + quiet_for


def _awaited(snapshot: Snapshot, settle: timedelta) -> set[str]:
    """The claims that pods are on their way to."""
    marks = (Disruption.on(claim) for claim in snapshot.claims)
    awaited = {name for mark in marks if mark for name in mark.replacements}
    problem = demand.problem(snapshot, settle)
    return awaited | (set(solve(problem).existing) if problem.pods else set())
