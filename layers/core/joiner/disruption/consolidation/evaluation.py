"""Judges moves by the scheduler's rules: whether their pods can run elsewhere, and whether that saves enough."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.messages import Move
from joiner.disruption.commands import Command, carrying, short_id
from joiner.disruption.consolidation.rules import Savings, is_spot
from joiner.disruption.consolidation.simulation import Simulation
from joiner.provisioning.caps import Headroom, affordable, fleet_price, with_most_nodes
from joiner.scheduling.affinity import PodRule, rules_of
from joiner.scheduling.problem import Plan, PlannedNode, Problem, identity
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.prices import INSTANCE_ALONE, ROUNDING, Prices, limited_to_price, planned_price
from joiner.state.snapshot import Snapshot, StateNode

NOTHING_CHEAPER = "no cheaper nodes would hold its pods"
SPOT_TO_SPOT = "its replacement would be spot too, and the setting spot_to_spot is off"
TOO_MANY_EVICTIONS = "it would save too little for the pods that it would evict"
# With fewer types to choose from, each replacement would be the cheapest spot there is, and the first to be reclaimed.
_SPOT_FLEXIBILITY = 15
# Of the scheduler's search. It counts steps and not time, so the sweep and the commit come to the same plan.
_EFFORT = 0.1
# A first packing that costs this much more than is allowed is past mending by a longer search.
_HOPELESS = 1.25
# For each rule over domains larger than a node, how many of its pods each domain gains.
_Shifts = dict[PodRule, Counter[str | None]]


class Evaluator:
    """The moves that it approves hold together, in the order in which they were tried."""

    def __init__(
        self, snapshot: Snapshot, tuning: Tuning, savings: Savings, headroom: Headroom, simulation: Simulation
    ) -> None:
        self._snapshot, self._tuning, self._savings, self._headroom = snapshot, tuning, savings, headroom
        self.simulation, self._as_capped = simulation, Prices(snapshot.supply, INSTANCE_ALONE)
        # Whether a move may launch more nodes than it removes.
        self.may_split = True

    def attempt(self, step: Move, later: Sequence[Move] = (), evictions: float = 0) -> Command | str:
        """Approves the step, or says why not. A pod whose nomination no longer holds is placed afresh.

        It must also save what its `evictions` count for.
        """
        state_nodes = [self._snapshot.state_nodes[name] for name in dict.fromkeys(step.claims)]
        price, problem = math.fsum(map(self._savings.price, state_nodes)), self.simulation.without(state_nodes)
        seats, zones = (_by_pod(problem.pods, each) for each in (step.nominations, step.zones))
        # The pods that are meant for new nodes must not take the room that others count on.
        reserved = frozenset(() if step.deletion else (name for each in (step, *later) for name in each.nominations))
        problem = replace(problem, seats=seats, reserved=reserved, zones=zones)
        freed = len(state_nodes), fleet_price(state_nodes, self._as_capped)
        plan = self._plan(state_nodes, price, problem, self._headroom.exchanging(*freed), deletion=step.deletion)
        if isinstance(plan, str):
            return plan
        if price - planned_price(plan.nodes) < evictions:
            return TOO_MANY_EVICTIONS
        self._headroom = self._headroom.after(*freed, plan.nodes)
        self.simulation.carry_out(state_nodes, plan)
        message, booting = _message(state_nodes, price, plan.nodes), carrying(self._snapshot, plan, problem.pods)[1]
        return Command("Underutilized", message, state_nodes, plan.nodes, booting, nominations=plan.existing)

    def joined(self, commands: Sequence[Command]) -> list[Command]:
        """Moves of one round end in any order. So those whose pods' rules hold only after another's become one."""
        found: list[tuple[Command, _Shifts]] = []
        for command in commands:
            shifts = self._shifts(command)
            for other, theirs in [each for each in found if _depend(shifts, each[1])]:
                if len(other.replacements) + len(command.replacements) <= self._tuning.max_replacements:
                    found = [each for each in found if each[0] is not other]
                    command, shifts = self._both(other, command), _add(theirs, shifts)
            found.append((command, shifts))
        return [command for command, _ in found]

    def _shifts(self, command: Command) -> _Shifts:
        places: list[tuple[Mapping[str, str], Sequence[Pod], int]]
        places = [(each.node.labels if each.node else {}, each.workloads, -1) for each in command.state_nodes]
        places += ((each.labels, each.pods, 1) for each in command.replacements)
        places += ((self.simulation.nodes[name].labels, pods, 1) for name, pods in command.nominations.items())
        shifts: _Shifts = defaultdict(Counter)
        for own, pods, sign in places:
            for rule in (rule for pod in pods for rule in rules_of(pod)[0]):
                if isinstance(rule, PodRule) and rule.key != labels.HOSTNAME:
                    shifts[rule][own.get(rule.key)] += sign
        return shifts

    def _both(self, one: Command, other: Command) -> Command:
        state_nodes, nodes = [*one.state_nodes, *other.state_nodes], [*one.replacements, *other.replacements]
        names = dict.fromkeys([*one.nominations, *other.nominations])
        return Command(
            one.reason,
            _message(state_nodes, math.fsum(map(self._savings.price, state_nodes)), nodes),
            state_nodes,
            nodes,
            [*dict.fromkeys([*one.relies_on, *other.relies_on])],
            nominations={n: [*one.nominations.get(n, ()), *other.nominations.get(n, ())] for n in names},
        )

    def _plan(
        self, state_nodes: Sequence[StateNode], price: float, problem: Problem, room: Headroom, *, deletion: bool
    ) -> Plan | str:
        ceiling = price - self._savings.minimum(state_nodes).saving
        plan = solve(problem, effort=0)
        if deletion and plan.nodes:
            return "its pods do not all fit on the nodes that stay"
        if plan.nodes and not plan.unschedulable and planned_price(plan.nodes) < ceiling * _HOPELESS:
            plan = min(
                solve(problem, effort=_EFFORT),
                plan,
                key=lambda each: (len(each.unschedulable), planned_price(each.nodes)),
            )
        plan, most = affordable(problem, plan, room.dollars), int(min(self._tuning.max_replacements, room.nodes))
        most = most if self.may_split else min(most, len(state_nodes))
        if len(plan.nodes) > most and not plan.unschedulable and planned_price(plan.nodes) <= ceiling + ROUNDING:
            plan = solve(with_most_nodes(problem, most), effort=_EFFORT)
            if plan.unschedulable or len(plan.nodes) > most:
                return "cheaper nodes would be more than the cluster's cap, or one move, allows"
        nodes = self._replacements(state_nodes, price, plan)
        if isinstance(nodes, str):
            return nodes
        # The cap counts neither overlays nor disks, so nodes that cost less in all can be over it.
        if (admitted := room.admitted(nodes)) is None:
            return f"with its replacement, {room.refusal(nodes)}"
        return replace(plan, nodes=admitted)

    def _replacements(self, state_nodes: Sequence[StateNode], price: float, plan: Plan) -> list[PlannedNode] | str:
        if plan.unschedulable:
            first = plan.unschedulable[0]
            return f"pod {first.pod.key} would have nowhere to run: {first.reason}"
        saving, minimum = price - planned_price(plan.nodes), self._savings.minimum(state_nodes)
        if saving <= ROUNDING:
            return NOTHING_CHEAPER
        if saving < minimum.saving - ROUNDING:
            return minimum.why
        spot_to_spot = any(map(is_spot, state_nodes)) and any(map(_is_spot, plan.nodes))
        if spot_to_spot and not self._tuning.spot_to_spot:
            return SPOT_TO_SPOT
        # Several nodes cannot be merged over and over, so only one that is replaced alone needs the rule.
        flexibility = _SPOT_FLEXIBILITY if spot_to_spot and len(state_nodes) == 1 else None
        nodes = limited_to_price(plan.nodes, price - minimum.saving, flexibility)
        if nodes is None:
            return "too few instance types are cheap enough to meet the pool's minValues"
        if flexibility and any(_is_spot(each) and len(each.alternatives) < flexibility for each in nodes):
            return f"fewer than {flexibility} spot instance types are cheap enough to replace it"
        return nodes


def _depend(ours: _Shifts, theirs: _Shifts) -> bool:
    shared = (rule for rule in ours if rule in theirs)
    return any(any(ours[rule].values()) or any(theirs[rule].values()) for rule in shared)


def _add(shifts: _Shifts, more: _Shifts) -> _Shifts:
    """In place."""
    for rule, gains in more.items():
        shifts[rule].update(gains)
    return shifts


def _by_pod(pods: Sequence[Pod], places: Mapping[str, Sequence[str]]) -> dict[str, str]:
    wanted = {pod: place for place, each in places.items() for pod in each}
    return {identity(pod): place for pod in pods if (place := wanted.get(short_id(pod)))}


def _is_spot(node: PlannedNode) -> bool:
    return node.offering.capacity_type == labels.SPOT


def _message(state_nodes: Sequence[StateNode], price: float, nodes: Sequence[PlannedNode]) -> str:
    whose = "its pods" if len(state_nodes) == 1 else f"its pods and those of {len(state_nodes) - 1} more"
    saving = price - planned_price(nodes)
    return f"{whose} fit on {'cheaper' if nodes else 'other'} nodes, which saves ${saving:.4f} of ${price:.4f} an hour"
