"""How many of a pool's nodes may be disrupted now."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, tzinfo

from joiner.api.cron import next_start
from joiner.api.duration import parse_duration
from joiner.api.messages import Reason
from joiner.api.nodepool import Budget, NodePool
from joiner.cluster.health import rations
from joiner.cluster.snapshot import Member, Snapshot

# Karpenter's schema knows three reasons.
_COUNTS_AS = dict.fromkeys(("RebalanceRecommended", "Expired", "NoRoomForDaemonSet"), "Drifted")


class Budgets:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._nodes: Counter[str | None] = Counter()
        self._unavailable: Counter[str | None] = Counter()
        self._limits: dict[tuple[str, str], int] = {}
        self._rations = rations(snapshot)
        # Counting a replacement beside the node that it replaces would raise a percentage in mid-roll.
        extra = {name for mark in snapshot.marks.values() for name in mark.replacements}
        for member in snapshot.members.values():
            if member.initialized_at:
                self._nodes[member.claim.pool_name] += member.name not in extra
                self._unavailable[member.claim.pool_name] += member.leaving or not (member.node and member.node.ready)

    def left(self, pool_name: str | None, reason: Reason) -> int:
        pool = self._snapshot.supply.pools.get(pool_name or "")
        if pool is None:
            return 0
        key = (pool.name, _COUNTS_AS.get(reason, reason))
        if key not in self._limits:
            self._limits[key] = limit(pool, key[1], self._nodes[pool.name], self._snapshot.now)
        left = max(self._limits[key] - self._unavailable[pool.name], 0)
        ration = self._rations.get(pool.name)
        return left if ration is None or reason == "Empty" else min(left, ration.nodes)

    def admit(self, members: Iterable[Member], reason: Reason) -> bool:
        wanted = Counter(member.claim.pool_name for member in members)
        return all(count <= self.left(name, reason) for name, count in wanted.items())

    def first_of(self, members: Iterable[Member], reason: Reason) -> list[Member]:
        """As many of each pool's as its budget admits, in order."""
        chosen, taken = [], defaultdict[str | None, int](int)
        for member in members:
            if taken[name := member.claim.pool_name] < self.left(name, reason):
                taken[name] += 1
                chosen.append(member)
        return chosen


def limit(pool: NodePool, reason: str, nodes: int, now: datetime) -> int:
    zone = pool.switches.budget_time_zone
    budgets = (each for each in pool.spec.disruption.budgets if not each.reasons or reason in each.reasons)
    return min((_size(budget, nodes, now, zone) for budget in budgets), default=nodes)


def _size(budget: Budget, nodes: int, now: datetime, zone: tzinfo) -> int:
    try:
        if not _active(budget, now, zone):
            return nodes
    except ValueError:
        # A schedule that cannot be read may have been meant to forbid this very moment.
        return 0
    if budget.nodes.endswith("%"):
        # Round up, or the default 10% would never let a pool of under ten nodes shrink.
        return math.ceil(nodes * int(budget.nodes[:-1]) / 100)
    return int(budget.nodes)


def _active(budget: Budget, now: datetime, zone: tzinfo) -> bool:
    if not budget.schedule or not budget.duration or (duration := parse_duration(budget.duration)) is None:
        return True
    # The duration is elapsed time, so it is taken off before the clocks of the zone come into it.
    return next_start(budget.schedule, (now - duration).astimezone(zone)) <= now
