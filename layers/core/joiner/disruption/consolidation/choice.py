"""Chooses a destination for some of the cluster's nodes, and has the scheduler check the steps to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from joiner.api import labels
from joiner.api.capacitybuffer import BufferRoom
from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.messages import Move
from joiner.api.records import Demand, Placement
from joiner.api.reservation import is_steered
from joiner.disruption.budgets import Budgets
from joiner.disruption.candidates import Candidates, Eligibility, goes_anyway
from joiner.disruption.commands import Command
from joiner.disruption.consolidation.destination import Search
from joiner.disruption.consolidation.estimates import IMPOSSIBLE
from joiner.disruption.consolidation.evaluation import NOTHING_CHEAPER, SPOT_TO_SPOT, TOO_MANY_EVICTIONS, Evaluator
from joiner.disruption.consolidation.placements import Host, Placements
from joiner.disruption.consolidation.rules import MOST_NODES, MoveRules, Savings
from joiner.disruption.consolidation.simulation import Simulation
from joiner.disruption.consolidation.steps import steps_of
from joiner.disruption.drain import weight
from joiner.provisioning.caps import Headroom
from joiner.provisioning.demand import pods_of
from joiner.settings import Settings
from joiner.state.prices import ROUNDING, Prices, planned_price
from joiner.state.snapshot import Snapshot, StateNode

TAKEN = "pods are on their way to it"
FALLING = "demand is falling, and it will soon have fewer pods to move"
_AS_PLANNED = "the nodes run just the pods that they were planned for, and no other fleet is much cheaper"
# A plan may be this far from the cheapest fleet. That is no reason to evict the pods that it has just placed.
_NEAR_ENOUGH = 0.03
# Beside the candidates themselves, the nodes whose room a search uses.
_MOST_RECEIVERS = 100
# kube-scheduler finds no tight packing by itself. Where pods are not steered, this share of each node is left unused,
# and an eviction counts for so much more, as it may strand the pod.
_UNSTEERED_MARGIN = 0.02
_UNSTEERED_SURCHARGE = 0.05
# Each search after the first does without the replacements that the scheduler has refused.
_EFFORTS = 1, 0.2, 0.2


def is_past(deadline: Deadline | None) -> bool:
    return deadline is not None and deadline.passed()


@dataclass
class Checked:
    """Steps that hold together. The budgets admit those of `now`, and `later` follow in order."""

    evaluator: Evaluator
    now: list[Command] = field(default_factory=list)
    later: list[Command] = field(default_factory=list)
    # Those that there was no call or no time to check.
    unchecked: list[Move] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)

    @property
    def steps(self) -> list[Move]:
        return [*(each.proposal() for each in (*self.now, *self.later)), *self.unchecked]


class Chooser:
    def __init__(self, candidates: Candidates, prices: Prices) -> None:
        self._candidates, self._snapshot, self._tuning = candidates, candidates.snapshot, candidates.tuning
        self._prices, self._savings = prices, Savings(self._snapshot, prices)
        self.eligibility, self.budgets = Eligibility(candidates, prices), Budgets(self._snapshot)

    @cached_property
    def simulation(self) -> Simulation:
        return Simulation(self._snapshot, self._tuning, self._prices)

    @cached_property
    def _headroom(self) -> Headroom:
        staying = [each for each in self._snapshot.state_nodes.values() if not each.marked_for_deletion]
        return Headroom.beside(staying, self._snapshot.supply, self._tuning)

    @cached_property
    def _steered(self) -> bool:
        switched_off = isinstance(self._tuning, Settings) and not self._tuning.steering
        return not switched_off and not steering_has_failed(self._snapshot)

    @cached_property
    def _going_anyway(self) -> set[str]:
        return {
            name
            for name, each in self._snapshot.state_nodes.items()
            if goes_anyway(each.claim, self._snapshot.now)
            or each.claim.pool_name in self._snapshot.supply.sleeps
            or not (each.workloads or self._candidates.blocked_by(each, "Empty"))
        }

    def check(self, steps: Sequence[Move], deadline: Deadline | None, *, look_ahead: bool) -> Checked:
        """At least one is checked, however late it is. Those beyond the budgets are only if `look_ahead`."""
        known, refused, going = self._snapshot.state_nodes, dict[str, str](), list[StateNode]()
        now, later = [], []
        for step in steps:
            state_nodes = [known[name] for name in dict.fromkeys(step.claims) if name in known]
            if not state_nodes or len(state_nodes) < len(step.claims):
                refused |= dict.fromkeys(step.claims, "a node of its move has gone")
            elif why := next(filter(None, map(self.eligibility.blocked_by, state_nodes)), None):
                refused |= dict.fromkeys(step.claims, why)
            elif len(both := [*going, *state_nodes]) <= MOST_NODES and self.budgets.admit(both, "Underutilized"):
                going = both
                now.append(step)
            else:
                later.append(step)
        closed = self._going_anyway.union(*(step.claims for step in (*now, *later)))
        simulation = self.simulation.closing(closed)
        evaluator = Evaluator(self._snapshot, self._tuning, self._savings, self._headroom, simulation)
        evaluator.may_split = self._steered
        checked = Checked(evaluator, refused=refused)
        for index, step in enumerate(ordered := [*now, *later]):
            if (index and is_past(deadline)) or (index >= len(now) and not look_ahead):
                checked.unchecked.append(step)
                continue
            state_nodes = [known[name] for name in step.claims]
            free = all(map(simulation.is_free, state_nodes))
            found = checked.evaluator.attempt(step, ordered[index + 1 :]) if free else TAKEN
            if isinstance(found, str):
                checked.refused |= dict.fromkeys(step.claims, found)
            else:
                (checked.now if index < len(now) else checked.later).append(found)
        return checked

    def choose(
        self,
        state_nodes: Sequence[StateNode],
        deadline: Deadline | None,
        surcharge: Callable[[Pod], float],
        *,
        falling: bool,
    ) -> Checked:
        """Each of the nodes that it came to is in a step or has a reason to stay. It tries them first in this order."""
        risk = 0 if self._steered else _UNSTEERED_SURCHARGE
        search = self._search(
            state_nodes, partial(self._savings.cost_of_evictions, surcharge=lambda pod: surcharge(pod) + risk)
        )
        hosts, searching = search.placements.candidates, deadline and deadline.within(deadline.seconds_left() / 2)
        if falling:
            search.expect_a_fall()
        for index, host in enumerate(hosts):
            if index and is_past(searching):
                break
            search.remove(host)
        refused: dict[str, str] = {}
        for number, effort in enumerate(_EFFORTS, 1):
            search.improve(effort, searching)
            checked = self.check(steps_of(search), deadline, look_ahead=True)
            refused |= checked.refused
            if not checked.refused or number == len(_EFFORTS) or is_past(searching):
                break
            failed = [host for host in hosts if host.node.name in checked.refused]
            search.restore(failed)
            search.rules.unreplaceable.update(failed)
        going = {name for step in checked.steps for name in step.claims}
        checked.refused = {name: why for name, why in refused.items() if name not in going}
        by_name = {host.node.name: host for host in hosts}
        for state_node in (each for each in state_nodes if each.name not in going):
            if (checked.refused or going) and is_past(deadline):
                break
            self._judge(state_node, by_name.get(state_node.name), search, checked, falling=falling)
        slight = self.saving(checked) < _NEAR_ENOUGH * sum(map(self._savings.price, state_nodes))
        if checked.steps and slight and self._steered and _are_as_planned(state_nodes):
            staying = [*checked.refused, *(name for step in checked.steps for name in step.claims)]
            return Checked(checked.evaluator, refused=dict.fromkeys(staying, _AS_PLANNED))
        return checked

    def saving(self, checked: Checked) -> float:
        commands = [*checked.now, *checked.later]
        removed = sum(self._savings.price(each) for command in commands for each in command.state_nodes)
        return removed - sum(planned_price(command.replacements) for command in commands)

    def can_wait(self, command: Command, surcharge: Callable[[Pod], float]) -> bool:
        """While demand falls. A replacement would soon be too large, and some of the pods will go by themselves."""
        savings, nodes = self._savings, command.state_nodes
        evictions = sum(savings.cost_of_evictions(each, surcharge) for each in nodes)
        return bool(command.replacements) or sum(map(savings.price, nodes)) < evictions

    def _search(self, state_nodes: Sequence[StateNode], evictions: Callable[[StateNode], float]) -> Search:
        nodes, own = self.simulation.nodes, {each.name: pods_of([each]) for each in state_nodes}
        pools = {each.claim.pool_name for each in state_nodes}
        others = [node for name, node in nodes.items() if node.schedulable and name not in own]
        others.sort(key=lambda node: (node.labels.get(labels.NODE_POOL) not in pools, -weight(node.free)))
        receiving = {*own, *(node.name for node in others[:_MOST_RECEIVERS])} - self._going_anyway
        problem = replace(self.simulation.without(state_nodes), nodes=[*nodes.values()])
        rules = MoveRules(self._snapshot, self._tuning, self._savings, self._headroom, evictions)
        placements = Placements(problem, own, receiving)
        if not self._steered:
            placements.hold_back(_UNSTEERED_MARGIN)
            rules.steered = False
        return Search(placements, rules, compact=len(others) > len(own))

    def _judge(
        self, state_node: StateNode, host: Host | None, search: Search, checked: Checked, *, falling: bool
    ) -> None:
        """Says why a node stays. Where the search cannot tell, the scheduler does, and may find a move after all."""
        why: str | None = None
        if (host and host.incoming) or not checked.evaluator.simulation.is_free(state_node):
            why = TAKEN
        elif falling:
            why = FALLING
        elif host and not host.removed:
            why = _verdict(host, search)
        evictions = search.rules.evictions(state_node)
        found = why or checked.evaluator.attempt(
            Move(reason="Underutilized", claims=(state_node.name,)), evictions=evictions
        )
        if isinstance(found, str):
            checked.refused[state_node.name] = found
        else:
            checked.refused.pop(state_node.name, None)
            going = [state_node, *(each for command in checked.now for each in command.state_nodes)]
            first = not checked.later and len(going) <= MOST_NODES and self.budgets.admit(going, "Underutilized")
            (checked.now if first else checked.later).append(found)


def _are_as_planned(state_nodes: Sequence[StateNode]) -> bool:
    """Whether they run all of the pods that they were launched for, and no others."""
    placements = (Placement.if_readable(each.claim) for each in state_nodes)
    planned = {uid for each in placements if each for uid in each.pods}
    return planned == {pod.metadata.uid for each in state_nodes for pod in each.workloads}


def _verdict(host: Host, search: Search) -> str | None:
    rules, launches = search.rules, search.alone(host)
    if launches is None or launches is IMPOSSIBLE or any(pod.replicas.constraints.affinities for pod in host.own):
        return None
    saving, minimum = rules.price(host) - launches.price, rules.minimum([host])
    if saving <= ROUNDING:
        return NOTHING_CHEAPER
    if saving < minimum.saving - ROUNDING:
        return minimum.why
    if rules.is_spot_to_spot([host], launches):
        return SPOT_TO_SPOT
    return TOO_MANY_EVICTIONS if launches.price > rules.worth([host]) else None


def steering_has_failed(snapshot: Snapshot) -> bool:
    """Whether a pod has come to its planned node with no toleration for it, and none has been given one since."""
    steered = max(
        (each.metadata.creation_timestamp or snapshot.now for each in snapshot.pods if each.spec.steered_to),
        default=None,
    )
    for state_node in snapshot.state_nodes.values():
        if placement := Placement.if_readable(state_node.claim):
            for pod in (each for each in state_node.pods if not each.spec.steered_to):
                created = pod.metadata.creation_timestamp
                newest = created and (steered is None or created > steered)
                if newest and pod.metadata.uid in placement.pods and _needed_toleration(pod, state_node, snapshot):
                    return True
    return False


def _needed_toleration(pod: Pod, state_node: StateNode, snapshot: Snapshot) -> bool:
    """A static node is never reserved, and one for a buffer or for the pods of a ramp need not have been."""
    claim = state_node.claim
    pool = snapshot.supply.pools.get(claim.pool_name or "")
    if is_steered(pod, claim.name) or (pool and pool.is_static) or BufferRoom.ANNOTATION in claim.annotations:
        return False
    if (record := Demand.if_readable(claim)) and record.room_until:
        return (pod.metadata.creation_timestamp or snapshot.now) < (claim.metadata.creation_timestamp or snapshot.now)
    return True
