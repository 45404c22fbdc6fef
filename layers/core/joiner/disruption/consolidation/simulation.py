"""The cluster as consolidation imagines it, with the moves approved so far carried out."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from datetime import timedelta
from typing import Self

from joiner.api.quantity import largest, subtract, total
from joiner.disruption.drain import weight
from joiner.provisioning import demand
from joiner.provisioning.demand import pods_of
from joiner.scheduling.problem import NODES, ExistingNode, NodeIndex, Plan, Pool, Problem
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.prices import Prices
from joiner.state.snapshot import Snapshot, StateNode


class Simulation:
    """It keeps the scheduler's objects from one problem to the next, and with them the work done on them."""

    def __init__(self, snapshot: Snapshot, tuning: Tuning, prices: Prices) -> None:
        self._snapshot = snapshot
        problem = demand.problem(snapshot, timedelta(seconds=tuning.settle_seconds), tuning=tuning)
        self._value = {node.name: self._value_of(node, prices) for node in problem.nodes}
        # The scheduler fills nodes in this order, so the poor buys stay free to be removed.
        self.nodes = {node.name: node for node in sorted(problem.nodes, key=lambda n: (-self._value[n.name], n.name))}
        self._pools = {pool.node_pool.name: pool for pool in problem.pools}
        self._rest = replace(problem, pods=(), pinned={}, seats={}, index=NodeIndex(problem.nodes))
        self._taken: frozenset[str] = frozenset()
        self._launched = 0
        if problem.pods:
            self.carry_out([], solve(problem, effort=0))

    def closing(self, names: Iterable[str]) -> Self:
        """A copy in which these nodes take no pods."""
        other = copy(self)
        closed = {name: replace(self.nodes[name], schedulable=False) for name in names if name in self.nodes}
        other.nodes = self.nodes | closed
        return other

    def poorest_first(self, state_nodes: Iterable[StateNode]) -> list[StateNode]:
        return sorted(state_nodes, key=lambda each: (self._value[each.name], each.name))

    def is_free(self, state_node: StateNode) -> bool:
        """Whether the node is still there, and no pod is counting on it."""
        return state_node.name not in self._taken

    def without(self, state_nodes: Sequence[StateNode]) -> Problem:
        nodes, pools = self.nodes.copy(), self._pools_without(state_nodes)
        for state_node in state_nodes:
            nodes.pop(state_node.name, None)
        return replace(self._rest, pods=pods_of(state_nodes), nodes=[*nodes.values()], pools=[*pools.values()])

    def _pools_without(self, state_nodes: Sequence[StateNode]) -> dict[str, Pool]:
        pools = dict(self._pools)
        for state_node in state_nodes:
            if pool := pools.get(name := state_node.claim.pool_name or ""):
                freed = demand.usage([state_node.claim], self._snapshot.supply)
                pools[name] = replace(pool, usage=subtract(pool.usage, freed))
        return pools

    def carry_out(self, state_nodes: Sequence[StateNode], plan: Plan) -> None:
        self._pools = self._pools_without(state_nodes)
        self._taken |= {*plan.existing, *(each.name for each in state_nodes)}
        for state_node in state_nodes:
            del self.nodes[state_node.name]
        for name, pods in plan.existing.items():
            self.nodes[name] = replace(self.nodes[name], pods=[*self.nodes[name].pods, *pods])
        for node in plan.nodes:
            self._launched += 1
            pool, name = self._pools[node.pool.name], f"planned node {self._launched}"
            size = largest(each.capacity for each in node.alternatives)
            self._pools[node.pool.name] = replace(pool, usage=total((pool.usage, size | {NODES: 1})))
            # It takes no more pods, so that no move depends on another's launch.
            taints = node.pool.spec.template.spec.taints
            self.nodes[name] = ExistingNode(name, node.labels, taints, {}, node.pods, schedulable=False)

    def _value_of(self, node: ExistingNode, prices: Prices) -> float:
        """What its pods ask for, per dollar."""
        state_node = self._snapshot.state_nodes.get(node.name)
        if not state_node or not (price := prices.of(state_node)):
            return float("inf")
        return weight(subtract(node.allocatable, node.free)) / price
