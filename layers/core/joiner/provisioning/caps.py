"""The caps on the whole cluster, in nodes and in dollars an hour. Like a pool's limits, they never remove a node.

The dollars are for instances alone and before overlays, so that no object in the cluster can lift the cap.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Self

from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.quantity import CPU, MEMORY
from joiner.api.records import Placement
from joiner.catalog.types import InstanceType
from joiner.scheduling.cutoff import check
from joiner.scheduling.pods import pod_requests
from joiner.scheduling.problem import NODES, Plan, PlannedNode, Pool, Problem, Unschedulable, identity
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.prices import (
    INSTANCE_ALONE,
    ROUNDING,
    Prices,
    limited_to_price,
    max_price,
    planned_price,
    price_key_of,
)
from joiner.state.snapshot import Snapshot, StateNode
from joiner.state.supply import Supply


@dataclass(frozen=True)
class Headroom:
    """What is left under the caps. It is negative where a cap has been lowered, or prices have risen."""

    tuning: Tuning
    nodes: float = math.inf
    dollars: float = math.inf

    @classmethod
    def beside(cls, state_nodes: Sequence[StateNode], supply: Supply, tuning: Tuning) -> Self:
        nodes = math.inf if tuning.max_nodes is None else tuning.max_nodes - len(state_nodes)
        if tuning.max_price_per_hour is None:
            return cls(tuning, nodes)
        prices, reported = Prices(supply, INSTANCE_ALONE), supply.reported_prices
        spent = math.fsum(reported.get(price_key_of(each), fleet_price([each], prices)) for each in state_nodes)
        return cls(tuning, nodes, tuning.max_price_per_hour - spent)

    @classmethod
    def replacing(cls, leaving: Sequence[StateNode], snapshot: Snapshot, tuning: Tuning) -> Self:
        staying = [each for each in snapshot.state_nodes.values() if not each.marked_for_deletion]
        leaving = [each for each in leaving if not each.marked_for_deletion]
        freed = fleet_price(leaving, Prices(snapshot.supply, INSTANCE_ALONE))
        return cls.beside(staying, snapshot.supply, tuning).exchanging(len(leaving), freed)

    def refusal(self, nodes: Sequence[PlannedNode]) -> str | None:
        if nodes and len(nodes) > self.nodes:
            most = self.tuning.max_nodes
            return f"the cluster would exceed its cap of {most} {'node' if most == 1 else 'nodes'}"
        if self.admitted(nodes) is None:
            return f"the cluster would exceed its cap of ${self.tuning.max_price_per_hour:g} an hour"
        return None

    def admitted(self, nodes: Sequence[PlannedNode], *, needed: bool = True) -> list[PlannedNode] | None:
        """The nodes, narrowed so that the caps hold whatever EC2 picks. No `minValues` is relaxed unless `needed`."""
        if nodes and len(nodes) > self.nodes:
            return None
        if not nodes or self.dollars == math.inf:
            return list(nodes)
        relaxing = needed and self.tuning.min_values_policy == "BestEffort"
        return limited_to_price(nodes, max(self.dollars, 0), measure=INSTANCE_ALONE, relaxing=relaxing)

    def exchanging(self, nodes: int, dollars: float) -> Self:
        """For a move that removes this much. It may put as much back, even in a cluster that is over a cap."""
        return replace(self, nodes=max(self.nodes, 0) + nodes, dollars=max(self.dollars, 0) + dollars)

    def after(self, removed: int, dollars: float, added: Sequence[PlannedNode]) -> Self:
        spent = max_price(added, INSTANCE_ALONE) if self.dollars < math.inf else 0
        return replace(self, nodes=self.nodes + removed - len(added), dollars=self.dollars + dollars - spent)


def fleet_price(state_nodes: Iterable[StateNode], prices: Prices) -> float:
    """A node whose offering has left the catalogue counts at the price that it was planned at."""

    def price(state_node: StateNode) -> float:
        if (known := prices.at_most(state_node)) is not None:
            return known
        placement = Placement.if_readable(state_node.claim)
        return placement.price_per_hour if placement else 0

    return math.fsum(map(price, state_nodes))


def with_most_nodes(problem: Problem, count: int) -> Problem:
    """Limits each pool to so many new nodes, under which the scheduler packs larger ones."""
    pools = []
    for pool in problem.pools:
        spec, most = pool.node_pool.spec, pool.usage.get(NODES, 0) + max(count, 0)
        limits = {**spec.limits, NODES: min(most, spec.limits.get(NODES, most))}
        limited = pool.node_pool.model_copy(update={"spec": spec.model_copy(update={"limits": limits})})
        pools.append(replace(pool, node_pool=limited))
    return replace(problem, pools=pools)


def affordable(problem: Problem, plan: Plan, dollars: float) -> Plan:
    for pools in narrower(problem.pools, plan.nodes, dollars):
        other = solve(replace(problem, pools=pools), effort=0)
        if len(other.unschedulable) <= len(plan.unschedulable) and is_within(other.nodes, dollars):
            return other
    return plan


def narrower(pools: Sequence[Pool], nodes: Sequence[PlannedNode], dollars: float) -> Iterator[list[Pool]]:
    """The pools to plan again with, if an overlay may have favoured instances that are over the cap."""
    offerings = (each for pool in pools for kind in pool.instance_types for each in kind.offerings)
    if not is_within(nodes, dollars) and any(each.overlay for each in offerings):
        for most in dict.fromkeys((dollars, dollars / len(nodes))):
            yield [replace(pool, instance_types=[*_up_to(pool.instance_types, most)]) for pool in pools]


def is_within(nodes: Sequence[PlannedNode], dollars: float) -> bool:
    return planned_price(nodes, INSTANCE_ALONE) <= max(dollars, 0) + ROUNDING


def _up_to(types: Iterable[InstanceType], dollars: float) -> Iterator[InstanceType]:
    """The dearer offerings stay, as unavailable, since a claim must be narrowed to keep EC2 from them."""
    for kind in types:
        offerings = tuple(
            replace(each, available=False) if each.instance_price > dollars + ROUNDING else each
            for each in kind.offerings
        )
        if any(each.available for each in offerings):
            yield replace(kind, offerings=offerings)


def solve_capped(problem: Problem, headroom: Headroom, deadline: Deadline | None = None, *, effort: float = 1) -> Plan:
    """Where the caps leave room for only some pods, those of higher priority go first, and then the smaller."""
    whole = solve(problem, deadline=deadline, effort=effort)
    if (nodes := headroom.admitted(whole.nodes)) is not None:
        return replace(whole, nodes=nodes)
    wanting = sorted((pod for node in whole.nodes for pod in node.pods), key=partial(_precedence, problem.cutoff))
    housed = [pod for pods in whole.existing.values() for pod in pods]
    best, chosen = Plan(existing=whole.existing), list[Pod]()
    why: dict[int, str | None] = {}
    for priority, peers in groupby(wanting, key=lambda pod: pod.spec.priority):
        pods = list(peers)
        fitting, excessive, count = 0, len(pods) + 1, len(pods)
        while count > fitting:
            plan, refusal = _attempt(replace(problem, pods=[*housed, *chosen, *pods[:count]]), headroom)
            if refusal:
                excessive, why[priority] = count, refusal
            else:
                best, fitting = plan, count
            count = (fitting + excessive) // 2
        chosen += pods[:fitting]
    placed = {identity(pod) for pods in (*best.existing.values(), *(each.pods for each in best.nodes)) for pod in pods}
    overall = headroom.refusal(whole.nodes)
    capped = [
        Unschedulable(pod, f"with a node for this pod, {why.get(pod.spec.priority) or overall}")
        for pod in (*wanting, *housed)
        if identity(pod) not in placed
    ]
    return Plan(best.nodes, best.existing, [*whole.unschedulable, *capped])


def _attempt(problem: Problem, headroom: Headroom) -> tuple[Plan, str | None]:
    plan = affordable(problem, solve(problem, effort=0), headroom.dollars)
    if len(plan.nodes) > headroom.nodes > 0:
        fewer = solve(with_most_nodes(problem, int(headroom.nodes)), effort=0)
        plan = fewer if len(fewer.unschedulable) <= len(plan.unschedulable) else plan
    nodes = headroom.admitted(plan.nodes)
    return (plan, headroom.refusal(plan.nodes)) if nodes is None else (replace(plan, nodes=nodes), None)


def _precedence(cutoff: Deadline | None, pod: Pod) -> tuple[int, int, int, int, str]:
    check(cutoff)
    requests = pod_requests(pod.spec)
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    return -pod.spec.priority, devices, requests.get(CPU, 0), requests.get(MEMORY, 0), pod.key
