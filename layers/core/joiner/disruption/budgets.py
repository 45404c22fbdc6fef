"""How many of a pool's nodes may be disrupted now."""

import math
from collections.abc import Sequence
from datetime import datetime

from joiner.api.duration import parse_duration
from joiner.api.nodepool import Budget, NodePool
from joiner.cluster.snapshot import Member


def allowed(pool: NodePool, members: Sequence[Member], reason: str, now: datetime) -> int:
    """`members` are the pool's own."""
    nodes = [member for member in members if member.initialized_at]
    sizes = (_size(budget, len(nodes), now) for budget in pool.spec.disruption.budgets if _covers(budget, reason))
    unavailable = sum(member.leaving or not (member.node and member.node.ready) for member in nodes)
    return max(min(sizes, default=len(nodes)) - unavailable, 0)


def _covers(budget: Budget, reason: str) -> bool:
    return not budget.reasons or reason in budget.reasons


def _size(budget: Budget, nodes: int, now: datetime) -> int:
    try:
        if not _active(budget, now):
            return nodes
    except ValueError:
        # A schedule that cannot be read may have been meant to forbid this very moment.
        return 0
    if budget.nodes.endswith("%"):
        # Round up, or the default 10% would never let a pool of under ten nodes shrink.
        return math.ceil(nodes * int(budget.nodes[:-1]) / 100)
    return int(budget.nodes)


def _active(budget: Budget, now: datetime) -> bool:
    if not budget.schedule or not budget.duration or (duration := parse_duration(budget.duration)) is None:
        return True
    from croniter import croniter  # Slow to import, and few pools have schedules.

    opens: datetime = croniter(budget.schedule, now - duration).get_next(datetime)
    return opens <= now
