"""Tries one move: whether the pods of some nodes can run on the rest and on cheaper new ones."""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from joiner.api import labels
from joiner.cluster import demand
from joiner.cluster.caps import Headroom, with_most_nodes
from joiner.cluster.prices import ROUNDING, Prices, label_of, planned_price, within
from joiner.cluster.snapshot import Member, Snapshot
from joiner.disruption.budgets import Budgets
from joiner.disruption.consolidation.fleet import Fleet
from joiner.disruption.consolidation.worth import Worth
from joiner.disruption.moves import Approved, after, carrying, pods_of
from joiner.scheduling.plan import Plan, PlannedNode
from joiner.scheduling.problem import identity
from joiner.scheduling.solver import solve
from joiner.settings import Tuning

# Keeps a commit inside one invocation.
MOST_NODES = 50
# With fewer types to choose from, each replacement would be the cheapest spot there is, and the first to be reclaimed.
_SPOT_FLEXIBILITY = 15
# Of the scheduler's search. It counts steps and not time, so the sweep and the commit come to the same plan.
_EFFORT = 0.1
_NOTHING_CHEAPER = "no cheaper nodes would hold its pods"
# A first packing that costs this much more than is allowed is past mending by a longer search.
_HOPELESS = 1.25
_HOPELESS_IN_A_SKETCH = 1.03
# kube-scheduler spreads pods over several tight nodes in its own way, and what is left over eats a thin saving.
_SPLIT_PREMIUM = 2


class Trials:
    """The moves that it approves hold together, in the order in which they were tried."""

    def __init__(self, snapshot: Snapshot, tuning: Tuning, prices: Prices) -> None:
        self._snapshot, self._tuning, self._prices = snapshot, tuning, prices
        self._budgets, self._worth = Budgets(snapshot), Worth(snapshot, prices)
        staying = [each for each in snapshot.members.values() if not each.leaving]
        self._headroom = Headroom.beside(staying, snapshot.supply, tuning)
        self._going: list[Member] = []
        self._approved: list[Approved] = []
        self.fleet = Fleet(snapshot, tuning, prices)

    def admit(self, members: Sequence[Member]) -> bool:
        everyone = [*self._going, *members]
        return len(everyone) <= MOST_NODES and self._budgets.admit(everyone, "Underutilized")

    def attempt(self, members: Sequence[Member]) -> str | None:
        """Approves the move, or says why not."""
        price = math.fsum(self._prices.of(each) or 0 for each in members)
        problem = self.fleet.without(members)
        ceiling = price - self._worth.bar(members).saving
        for sketch in self.fleet.sketches(members, problem):
            rough = solve(sketch, effort=0)
            ruled_out = rough.unschedulable or planned_price(rough.nodes) > ceiling * _HOPELESS_IN_A_SKETCH
            if ruled_out and isinstance(why := self._replacements(members, price, rough), str):
                return why
        plan = solve(problem, effort=0)
        if plan.nodes and not plan.unschedulable and planned_price(plan.nodes) < ceiling * _HOPELESS:
            plan = min(solve(problem, effort=_EFFORT), plan, key=lambda each: (len(each.unschedulable), each.price))
        most = int(min(self._tuning.max_replacements, self._headroom.exchanging(len(members), price).nodes))
        if len(plan.nodes) > most and not plan.unschedulable and planned_price(plan.nodes) <= ceiling + ROUNDING:
            plan = solve(with_most_nodes(problem, most), effort=_EFFORT)
            if plan.unschedulable or len(plan.nodes) > most:
                return "cheaper nodes would be more than the cluster's cap, or one move, allows"
        nodes = self._replacements(members, price, plan)
        if isinstance(nodes, str) and len(plan.nodes) > len(members) and planned_price(plan.nodes) <= ceiling:
            # No more nodes than before may cost more and still do.
            unsplit = solve(with_most_nodes(problem, len(members)), effort=_EFFORT)
            if not unsplit.unschedulable and len(unsplit.nodes) <= len(members):
                plan, nodes = unsplit, self._replacements(members, price, unsplit)
        if isinstance(nodes, str):
            return nodes
        plan = replace(plan, nodes=nodes)
        booting = carrying(self._snapshot, plan, problem.pods)[1]
        move = Approved("Underutilized", _message(members, price, nodes), members, nodes, booting)
        if not self._approved and not self._holds([move]):
            return "its pods would fit on the other nodes only if they were placed in just the right order"
        self._approved.append(move)
        self._going += members
        self._headroom = self._headroom.after(len(members), price, nodes)
        self.fleet.carry_out(members, plan)
        return None

    def confirmed(self) -> list[Approved]:
        moves = self._approved
        while len(moves) > 1 and not self._holds(moves):
            moves = moves[: len(moves) * 2 // 3]
        return moves

    def _holds(self, moves: Sequence[Approved]) -> bool:
        """Provisioning will place all of these pods at once, in its own order, and must buy them no further node."""
        settle = timedelta(seconds=self._tuning.settle_seconds)
        problem = demand.problem(after(self._snapshot, moves, self._tuning), settle)
        plan = solve(replace(problem, nodes=self.fleet.reusing(problem.nodes)), effort=0)
        housed = {identity(pod) for pods in plan.existing.values() for pod in pods}
        return all(identity(pod) in housed for move in moves for pod in pods_of(move.members))

    def _replacements(self, members: Sequence[Member], price: float, plan: Plan) -> list[PlannedNode] | str:
        if plan.unschedulable:
            pod, reason = plan.unschedulable[0]
            return f"pod {pod.key} would have nowhere to run: {reason}"
        saving, bar = price - planned_price(plan.nodes), self._worth.bar(members)
        if saving <= ROUNDING:
            return _NOTHING_CHEAPER
        if saving < bar.saving - ROUNDING:
            return bar.why
        if len(plan.nodes) > len(members) and saving < bar.saving * _SPLIT_PREMIUM - ROUNDING:
            return "splitting it into several nodes would save too little for the risk of stranding a pod"
        from_spot = any(label_of(each, labels.CAPACITY_TYPE) == labels.SPOT for each in members)
        spot_to_spot = from_spot and any(map(_is_spot, plan.nodes))
        if spot_to_spot and not self._tuning.spot_to_spot:
            return "its replacement would be spot too, and the setting spot_to_spot is off"
        # Several nodes cannot be merged over and over, so only one that is replaced alone needs the rule.
        flexibility = _SPOT_FLEXIBILITY if spot_to_spot and len(members) == 1 else None
        nodes = within(plan.nodes, price - bar.saving, flexibility)
        if nodes is None:
            return "too few instance types are cheap enough to meet the pool's minValues"
        if flexibility and any(_is_spot(each) and len(each.alternatives) < flexibility for each in nodes):
            return f"fewer than {flexibility} spot instance types are cheap enough to replace it"
        return nodes


def _is_spot(node: PlannedNode) -> bool:
    return node.offering.capacity_type == labels.SPOT


def _message(members: Sequence[Member], price: float, nodes: Sequence[PlannedNode]) -> str:
    whose = "its pods" if len(members) == 1 else f"its pods and those of {len(members) - 1} more"
    saving = price - planned_price(nodes)
    return f"{whose} fit on {'cheaper' if nodes else 'other'} nodes, which saves ${saving:.4f} of ${price:.4f} an hour"
