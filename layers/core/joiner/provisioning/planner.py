"""From a snapshot to the nodes to launch. The functions, observe mode and the commands all plan here."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

from joiner.api.clock import Deadline
from joiner.api.zonalshift import ZonalShift
from joiner.provisioning import demand, ramp, static
from joiner.provisioning.buffers import Filled, fill
from joiner.provisioning.caps import Headroom, solve_capped
from joiner.provisioning.nominations import being_steered
from joiner.scheduling.ahead import Expected, with_room_ahead
from joiner.scheduling.partial import solve_in_time
from joiner.scheduling.problem import Plan, PlannedNode, Problem, Unschedulable
from joiner.scheduling.shapes import seated_by_shape
from joiner.scheduling.static import beside, including
from joiner.settings import Settings, Tuning
from joiner.state import health
from joiner.state.snapshot import Snapshot


@dataclass(frozen=True)
class Results:
    # With every node that is needed and within the caps, whether or not it may launch yet.
    plan: Plan
    # Those of the plan's nodes that may launch now.
    launches: Sequence[PlannedNode]
    # Why, for each pool that is throttled, and for each that launches nothing.
    throttled: Mapping[str, str]
    cannot_launch: Mapping[str, str]
    # The size of each static pool that can launch, and why for each that the plan leaves below it.
    replicas: Mapping[str, int] = field(default_factory=dict)
    short: Mapping[str, str] = field(default_factory=dict)
    shifts: Sequence[ZonalShift] = ()
    buffers: Filled = field(default_factory=Filled)
    # Whether the time ran out before every pod, buffer and static node was considered.
    partial: bool = False

    @property
    def deferred(self) -> list[Unschedulable]:
        """The pods whose nodes a throttle holds back."""
        launching = set(map(id, self.launches))
        held = (node for node in self.plan.nodes if id(node) not in launching)
        return [
            Unschedulable(pod, {node.pool.name: self.throttled[node.pool.name]}) for node in held for pod in node.pods
        ]

    @property
    def pools_left_out(self) -> list[str]:
        found = [f"NodePool {name} launches nothing: {why}" for name, why in self.cannot_launch.items()]
        for name, size in self.replicas.items():
            rest = f"is short of that: {self.short[name]}" if name in self.short else "does not grow for pods"
            found.append(f"NodePool {name} is static, with replicas: {size}, and {rest}")
        return [*found, *(f"{each}, and gets no node" for each in self.shifts)]

    def reasons(self, pod: Unschedulable) -> list[str]:
        """The scheduler's, and those of the pools that it was not offered."""
        return [*pod.reasons, *self.pools_left_out]


def plan(
    snapshot: Snapshot,
    tuning: Tuning,
    ignoring: Collection[str] = (),
    deadline: Deadline | None = None,
    *,
    ahead: bool = False,
    resume_at: str = "",
) -> Results:
    """`ignoring` has the UIDs of pods to leave out, and the ids of buffers that get no node.

    By the `deadline` there is a plan, if only a partial one, and one that is given its `resume_at` goes on from there.
    With `ahead`, nodes for a ramp may have room for the pods that it will bring next.
    """
    throttled = {name: throttle.why for name, throttle in health.throttles(snapshot).items()}
    snapshot = health.without_throttled_pools(snapshot) if throttled else snapshot
    supply, growth = snapshot.supply, static.growth(snapshot, tuning, deadline)
    needed = within_caps(
        snapshot, tuning, ignoring, deadline, ahead=ahead and not throttled, growth=growth, resume_at=resume_at
    )
    able = (name for name in supply.pools if name not in supply.cannot_launch)
    replicas = {name: size for name in able if (size := supply.replicas(name)) is not None}
    filled = fill(snapshot, tuning, needed, ignoring, deadline)
    # A throttled pool's few launches are for real pods, if any want them.
    taken = {node.pool.name for node in needed.nodes}.intersection(throttled)
    spare = [node for node in filled.own if node.pool.name not in taken]
    launches = [*filled.shared, *spare]
    launches = health.within_throttles(launches, snapshot) if throttled else launches
    needed = replace(needed, nodes=[*filled.shared, *filled.own])
    partial = bool(needed.unreached) or growth.partial or len(filled.rooms) < len(supply.buffers)
    return Results(
        needed, launches, throttled, supply.cannot_launch, replicas, growth.short, supply.shifts.active, filled, partial
    )


def within_caps(
    snapshot: Snapshot,
    tuning: Tuning,
    ignoring: Collection[str] = (),
    deadline: Deadline | None = None,
    *,
    effort: float = 1,
    ahead: bool = False,
    growth: static.Growth | None = None,
    resume_at: str = "",
) -> Plan:
    """The plan if no pool were throttled. Static pools get their nodes first, and pods use those before any other."""
    fixed = (growth or static.growth(snapshot, tuning, deadline)).nodes
    left_out = {*ignoring, *(pod.metadata.uid for pod in demand.staying(snapshot))}
    left_out |= being_steered(snapshot.cluster_pods.nodeless, snapshot.claims, snapshot.now)
    problem = demand.problem(snapshot, timedelta(seconds=tuning.settle_seconds), ignoring=left_out, tuning=tuning)
    if not problem.pods:
        return including(Plan(), fixed)
    problem = beside(problem, fixed)
    # A node that is marked counts until it is deleted, as its move may yet be undone.
    counted = [state_node for state_node in snapshot.state_nodes.values() if not state_node.deleting]
    headroom = Headroom.beside(counted, snapshot.supply, tuning).after(0, 0, fixed)

    def solver(part: Problem, until: Deadline | None, share: float) -> Plan:
        if share and isinstance(tuning, Settings) and not tuning.steering:
            found = solve_capped(replace(part, unsteered=True), headroom, until, effort=share)
            # Spare room for kube-scheduler must not cost a pod its node.
            if not (found.unschedulable and _is_bounded(part, headroom)):
                return found
        return solve_capped(part, headroom, until, effort=share)

    exact = solve_in_time(problem, solver, deadline, effort=effort, resume_at=resume_at)
    if not ahead or exact.unreached or (deadline and deadline.passed()):
        return including(exact, fixed)
    expected = ramp.expected_pods(snapshot, {each.pod.metadata.uid for each in exact.unschedulable})
    if (seated := seated_by_shape(problem, exact, [each.pod for each in expected])) is not problem:
        other = solve_in_time(seated, solver, deadline, effort=effort)
        # Shapes must not leave more pods without a place, nor make a pass launch that would not have.
        served = not other.unreached and len(other.unschedulable) <= len(exact.unschedulable)
        if served and (exact.nodes or not other.nodes):
            problem, exact = seated, other
    return including(_for_a_ramp(problem, exact, headroom, expected), fixed)


def _is_bounded(problem: Problem, headroom: Headroom) -> bool:
    return min(headroom.nodes, headroom.dollars) < math.inf or any(pool.node_pool.spec.limits for pool in problem.pools)


def _for_a_ramp(problem: Problem, exact: Plan, headroom: Headroom, expected: Sequence[Expected]) -> Plan:
    if exact.unschedulable and _is_bounded(problem, headroom):
        return exact
    roomy = with_room_ahead(problem, exact, expected)
    # The last of a cap is kept for pods that exist: as much must be left as these nodes take.
    if roomy is exact or (twice := headroom.admitted(roomy.nodes * 2, needed=False)) is None:
        return exact
    return replace(roomy, nodes=twice[: len(roomy.nodes)])
