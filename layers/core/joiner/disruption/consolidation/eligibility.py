"""What keeps a node from being consolidated, beyond what keeps it from any voluntary disruption."""

from collections.abc import Sequence
from functools import cached_property

from joiner.api.pod import Pod
from joiner.cluster.prices import Prices
from joiner.cluster.snapshot import Member
from joiner.disruption.candidates import Candidates
from joiner.disruption.consolidation.rollouts import rolling_out, workload_of


def irreplaceable(pods: Sequence[Pod]) -> str | None:
    bare = min((pod.key for pod in pods if not pod.controller), default=None)
    return bare and f"pod {bare} has no controller, and would be lost"


class Eligibility:
    def __init__(self, candidates: Candidates, prices: Prices) -> None:
        self._candidates, self._prices = candidates, prices

    def obstacle(self, member: Member) -> str | None:
        pool = self._candidates.snapshot.supply.pools.get(member.claim.pool_name or "")
        if pool and pool.spec.disruption.consolidation_policy == "WhenEmpty":
            return f"NodePool {pool.name} has consolidationPolicy: WhenEmpty"
        if why := self._candidates.obstacle(member, "Underutilized"):
            return why
        if not (member.node and member.node.ready):
            return "it is not Ready"
        if not (price := self._prices.of(member)):
            return "its price is unknown" if price is None else "it runs on a reservation, which is paid for anyway"
        pods = member.workloads
        return irreplaceable(pods) or self._rollout(pods)

    def _rollout(self, pods: Sequence[Pod]) -> str | None:
        if not self._rolling:
            return None
        name = min((found[0] for pod in pods if (found := workload_of(pod)) and found[0] in self._rolling), default="")
        return f"{name} is in mid-rollout" if name else None

    @cached_property
    def _rolling(self) -> set[str]:
        snapshot = self._candidates.snapshot
        return rolling_out(snapshot.pods, snapshot.now)
