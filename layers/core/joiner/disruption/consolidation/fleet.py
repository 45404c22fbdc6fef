"""The cluster as the search imagines it: with the moves found so far carried out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import count

from joiner.api.quantity import largest, subtract, total
from joiner.cluster import demand
from joiner.cluster.prices import Prices
from joiner.cluster.snapshot import Member, Snapshot
from joiner.disruption.consolidation.sketch import Sketcher
from joiner.disruption.moves import pods_of
from joiner.disruption.sizes import weight
from joiner.scheduling.plan import Plan
from joiner.scheduling.problem import NODES, ExistingNode, Problem
from joiner.scheduling.solver import solve
from joiner.settings import Tuning

_SMALL = 80


class Fleet:
    """It keeps the scheduler's objects from one problem to the next, and with them the work done on them."""

    def __init__(self, snapshot: Snapshot, tuning: Tuning, prices: Prices) -> None:
        self._snapshot = snapshot
        problem = demand.problem(snapshot, timedelta(seconds=tuning.settle_seconds))
        self._value = {node.name: self._value_of(node, prices) for node in problem.nodes}
        # The scheduler fills nodes in this order, so the poor buys stay free to be removed.
        self._nodes = {node.name: node for node in sorted(problem.nodes, key=lambda n: (-self._value[n.name], n.name))}
        self._originals = dict(self._nodes)
        self._pools = {pool.node_pool.name: pool for pool in problem.pools}
        self._rest = replace(problem, pods=(), pinned={})
        self._numbers = count()
        self._taken: set[str] = set()
        if problem.pods:
            self.carry_out([], solve(problem, effort=0))

    def poorest_first(self, members: Sequence[Member]) -> list[Member]:
        return sorted(members, key=lambda each: (self._value[each.name], each.name))

    def is_free(self, member: Member) -> bool:
        """Whether the node is still there, and no pod is counting on it."""
        return member.name not in self._taken

    def reusing(self, nodes: Sequence[ExistingNode]) -> list[ExistingNode]:
        """For another problem that was made from the same snapshot."""
        return [self._originals.get(node.name, node) for node in nodes]

    def without(self, members: Sequence[Member]) -> Problem:
        names, pools = {each.name for each in members}, dict(self._pools)
        for member in members:
            if pool := pools.get(name := member.claim.pool_name or ""):
                freed = demand.usage([member.claim], self._snapshot.supply)
                pools[name] = replace(pool, usage=subtract(pool.usage, freed))
        nodes = [node for name, node in self._nodes.items() if name not in names]
        return replace(self._rest, pods=pods_of(members), nodes=nodes, pools=list(pools.values()))

    def sketches(self, members: Sequence[Member], problem: Problem) -> Iterator[Problem]:
        """Smaller problems that are much like this one. There are none where the cluster is small itself."""
        if len(self._originals) > _SMALL:
            pools, gone = {each.claim.pool_name for each in members}, {each.name for each in members}
            yield from self._sketcher.sketches(problem, pools, gone, self._nodes)

    @cached_property
    def _sketcher(self) -> Sketcher:
        return Sketcher([*self._nodes.values()])

    def carry_out(self, members: Sequence[Member], plan: Plan) -> None:
        self._pools = {pool.node_pool.name: pool for pool in self.without(members).pools}
        self._taken |= {*plan.existing, *(each.name for each in members)}
        for member in members:
            del self._nodes[member.name]
        for name, pods in plan.existing.items():
            self._nodes[name] = replace(self._nodes[name], pods=[*self._nodes[name].pods, *pods])
        for node in plan.nodes:
            pool, name = self._pools[node.pool.name], f"planned node {next(self._numbers)}"
            size = largest(each.capacity for each in node.alternatives)
            self._pools[node.pool.name] = replace(pool, usage=total((pool.usage, size | {NODES: 1})))
            # It takes no more pods, so that no move depends on another's launch.
            taints = node.pool.spec.template.spec.taints
            self._nodes[name] = ExistingNode(name, node.labels, taints, {}, node.pods, schedulable=False)

    def _value_of(self, node: ExistingNode, prices: Prices) -> float:
        """What its pods ask for, per dollar."""
        member = self._snapshot.members.get(node.name)
        if not member or not (price := prices.of(member)):
            return float("inf")
        return weight(subtract(node.allocatable, node.free)) / price
