"""Whether a saving is worth the disruption: the least that a move must save, by its pools' settings."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from joiner.api.pod import Pod
from joiner.cluster.prices import Prices
from joiner.cluster.snapshot import Member, Snapshot

DEFAULT_MIN_SAVING = 0.1
# Even at 0%, a move must save something, or two fleets of one price could take turns.
_SMALLEST_SAVING = 1e-6
# Under `Balanced`, the share of the pool's price saved, over the share of its pods disrupted, must reach this.
_BALANCE = 0.5
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class Bar(NamedTuple):
    """In dollars an hour, with the reason to give when a move falls short."""

    saving: float
    why: str


def min_saving(member: Member, snapshot: Snapshot) -> float:
    own = snapshot.supply.pools[member.claim.pool_name or ""].switches.min_saving
    return DEFAULT_MIN_SAVING if own is None else own


class Worth:
    def __init__(self, snapshot: Snapshot, prices: Prices) -> None:
        self._snapshot, self._prices = snapshot, prices
        self._rates: dict[str | None, float] = {}

    def bar(self, members: Sequence[Member]) -> Bar:
        shares = [(min_saving(each, self._snapshot), self._prices.of(each) or 0) for each in members]
        least = max(math.fsum(share * price for share, price in shares), _SMALLEST_SAVING)
        balanced = math.fsum(self._rate(each.claim.pool_name) * _disruption(each) for each in self._balanced(members))
        if balanced > least:
            return Bar(balanced, "the saving is too small for the pods disrupted, under consolidationPolicy: Balanced")
        return Bar(least, f"replacing it would save less than {max(shares)[0] * 100:g}% of its price")

    def _balanced(self, members: Sequence[Member]) -> list[Member]:
        pools = self._snapshot.supply.pools
        policies = ((each, pools[each.claim.pool_name or ""].spec.disruption.consolidation_policy) for each in members)
        return [member for member, policy in policies if policy == "Balanced"]

    def _rate(self, pool: str | None) -> float:
        """What a unit of disruption must save."""
        if not self._rates:
            by_pool = defaultdict(list)
            for member in self._snapshot.members.values():
                if member.initialized_at and not member.leaving:
                    by_pool[member.claim.pool_name].append(member)
            for name, members in by_pool.items():
                price = math.fsum(self._prices.of(each) or 0 for each in members)
                self._rates[name] = _BALANCE * price / (math.fsum(map(_disruption, members)) or 1)
        return self._rates[pool]


def _disruption(member: Member) -> float:
    return math.fsum(map(_weight, member.workloads))


def _weight(pod: Pod) -> float:
    """1 for an ordinary pod, and from 0 to 10 by its priority and deletion cost, on Karpenter's scales."""
    try:
        cost = int(pod.annotations.get(_DELETION_COST, "0"))
    except ValueError:
        cost = 0
    return min(max(1 + cost / 2**27 + pod.spec.priority / 2**25, 0), 10)
