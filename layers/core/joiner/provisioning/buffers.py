"""Finds room for the CapacityBuffers in what a plan for the real pods leaves, and plans nodes for the rest.

The real pods are planned first and alone, so no buffer can change whether or where they run.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import accumulate

from joiner.api import labels
from joiner.api.capacitybuffer import BufferRoom, VirtualPod
from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.quantity import largest, subtract, total
from joiner.provisioning import demand
from joiner.provisioning.caps import Headroom, solve_capped
from joiner.provisioning.virtualpods import MOST_PODS_OF_A_BUFFER, Wanted, wanted_by_buffers
from joiner.scheduling.partial import first_part, largest_in_time, solve_in_time
from joiner.scheduling.problem import NODES, ExistingNode, Plan, PlannedNode, Problem, identity
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.snapshot import Snapshot, StateNode

# Real pods wait for the pass to end, so more than these are packed in one go. Consolidation tightens that later.
_MOST_PODS_SEARCHED = 100
_PAUSED = "launches are paused for a while, as the nodes that were launched for it could not take its pods"
_YIELDED = "pending pods need the room under a limit or a cap"


@dataclass(frozen=True)
class Room:
    """What one buffer has."""

    wanted: Wanted
    # Its pods on nodes that exist or are booting, by claim or unmanaged node.
    held: Mapping[str, int]
    # How many of those could start now, and how many more are on the plan's new nodes.
    ready: int
    planned: int
    # Why the rest have no place.
    obstacle: str | None


@dataclass(frozen=True)
class Filled:
    rooms: Sequence[Room] = ()
    # The new nodes of the real pods, some of which now have `spare` room; and those for buffers alone.
    shared: Sequence[PlannedNode] = ()
    own: Sequence[PlannedNode] = ()
    # The virtual pods of `Room.held`.
    seats: Mapping[str, Sequence[Pod]] = field(default_factory=dict)


def fill(
    snapshot: Snapshot,
    tuning: Tuning,
    real: Plan,
    paused: Collection[str] = (),
    deadline: Deadline | None = None,
    *,
    effort: float = 1,
    buying: bool = True,
) -> Filled:
    """`paused` has the ids of the buffers that get no new node.

    Those that there is no time for are left out of the `rooms`. So are all, while some real pod has not been reached.
    """
    if not snapshot.supply.buffers or real.unreached:
        return Filled(shared=real.nodes)
    wanted, problem = wanted_by_buffers(snapshot), _after(real, snapshot, tuning)

    def attempt(size: int, cutoff: Deadline | None) -> Filled:
        search = deadline.within(deadline.seconds_left() / 2) if deadline else None
        part = replace(problem, cutoff=cutoff)
        return _fill(snapshot, tuning, real, wanted[:size], part, paused, search, effort=effort, buying=buying)

    if deadline is None:
        return attempt(len(wanted), None)
    first = bisect_right([*accumulate(each.count for each in wanted[: first_part(problem)])], MOST_PODS_OF_A_BUFFER)
    return largest_in_time(first, len(wanted), deadline, attempt)


def _fill(
    snapshot: Snapshot,
    tuning: Tuning,
    real: Plan,
    wanted: Sequence[Wanted],
    problem: Problem,
    paused: Collection[str],
    deadline: Deadline | None,
    *,
    effort: float,
    buying: bool,
) -> Filled:
    counted = [each for each in snapshot.state_nodes.values() if not each.deleting]
    headroom = Headroom.beside(counted, snapshot.supply, tuning).after(0, 0, real.nodes)
    idle = [each for each in counted if not each.workloads and each.name not in real.existing]
    yielded = _needed_by_real_pods(problem, real, headroom, idle, snapshot, deadline)
    closed = {each.name for each in idle if each.claim.pool_name in yielded}
    problem = replace(
        problem,
        pods=[pod for each in wanted for pod in each.pods],
        nodes=[replace(node, schedulable=False) if node.name in closed else node for node in problem.nodes],
        pools=[pool for pool in problem.pools if pool.node_pool.name not in yielded],
    )
    plan = _on_existing_nodes(problem, wanted, snapshot)
    obstacles = {each.key: _PAUSED for each in wanted if each.id in paused}
    if buying and any(_buffer_of(each.pod) not in obstacles for each in plan.unschedulable):
        effort = effort if len(plan.unschedulable) <= _MOST_PODS_SEARCHED else 0
        plan = solve_capped(_to_buy_for(problem, plan, obstacles), headroom, deadline, effort=effort)
    idle_pools = (f"NodePool {name} launches nothing: {why}" for name, why in snapshot.supply.cannot_launch.items())
    causes = [*([_YIELDED] if yielded else ()), *idle_pools, *map(str, snapshot.supply.shifts.active)]
    for each in plan.unschedulable:
        if _buffer_of(each.pod) not in obstacles:
            obstacles[_buffer_of(each.pod)] = "; ".join([each.reason, *causes])
    return _filled(wanted, real, plan, problem, obstacles)


def without_virtual_pods(node: PlannedNode) -> PlannedNode:
    """Their room stays in its requests."""
    real = [pod for pod in node.pods if not isinstance(pod, VirtualPod)]
    return replace(node, pods=real, spare=by_buffer(node.pods)) if len(real) < len(node.pods) else node


def by_buffer(pods: Iterable[Pod]) -> Counter[str]:
    return Counter(pod.buffer for pod in pods if isinstance(pod, VirtualPod))


def _buffer_of(pod: Pod) -> str:
    return pod.buffer if isinstance(pod, VirtualPod) else ""


def _planned_name(number: int) -> str:
    # No existing node can have such a name.
    return f"planned node {number}"


def _after(real: Plan, snapshot: Snapshot, tuning: Tuning) -> Problem:
    """The cluster once the real pods are where they are planned to be, with the nodes in the order to fill them."""
    problem = demand.problem(snapshot, timedelta(seconds=tuning.settle_seconds), tuning=tuning)
    nodes = [
        replace(node, pods=[*node.pods, *real.existing[node.name]]) if node.name in real.existing else node
        for node in problem.nodes
    ]

    def order(node: ExistingNode) -> tuple[bool, bool, float, str]:
        """Nodes that stay anyway come first, so that the others are left empty."""
        known = snapshot.state_nodes.get(node.name)
        created = known.claim.metadata.creation_timestamp if known else None
        idle = known is not None and not any(pod.is_workload for pod in node.pods)
        return node.booting, idle, created.timestamp() if created else 0, node.name

    nodes.sort(key=order)
    added = defaultdict(list)
    for number, new in enumerate(real.nodes):
        name, taints = _planned_name(number), new.pool.spec.template.spec.taints
        own = new.labels | {labels.HOSTNAME: name, labels.REGISTERED: "true", labels.INITIALIZED: "true"}
        nodes.append(ExistingNode(name, own, taints, new.instance_type.allocatable, new.pods, booting=True))
        added[new.pool.name].append(largest(each.capacity for each in new.alternatives) | {NODES: 1})
    pools = [replace(pool, usage=total([pool.usage, *added[pool.node_pool.name]])) for pool in problem.pools]
    return replace(problem, pods=(), nodes=nodes, pools=pools, pinned={}, seats={})


def _needed_by_real_pods(
    problem: Problem,
    real: Plan,
    headroom: Headroom,
    idle: Sequence[StateNode],
    snapshot: Snapshot,
    deadline: Deadline | None,
) -> set[str]:
    """The pools whose idle nodes keep a pending pod from its node, by counting against a limit or a cap."""
    capped = min(headroom.nodes, headroom.dollars) < math.inf
    if not (real.unschedulable and idle and (capped or any(pool.node_pool.spec.limits for pool in problem.pools))):
        return set()
    pools = []
    for pool in problem.pools:
        own = (each for each in idle if each.claim.pool_name == pool.node_pool.name and not each.marked_for_deletion)
        freed = demand.usage([each.claim for each in own], snapshot.supply)
        pools.append(replace(pool, usage=subtract(pool.usage, freed)))
    waiting = replace(problem, pods=[each.pod for each in real.unschedulable], pools=pools)

    def nodes_within(caps: Headroom) -> list[PlannedNode]:
        until = deadline.within(deadline.seconds_left() / 4) if deadline else None
        return solve_in_time(waiting, lambda part, *_: solve_capped(part, caps, effort=0), until).nodes

    if nodes := nodes_within(headroom):
        return {node.pool.name for node in nodes}
    going = {each.name for each in idle}
    rest = [each for each in snapshot.state_nodes.values() if not each.deleting and each.name not in going]
    wider = Headroom.beside(rest, snapshot.supply, headroom.tuning).after(0, 0, real.nodes)
    return set(snapshot.supply.pools) if capped and nodes_within(wider) else set()


def _on_existing_nodes(problem: Problem, wanted: Sequence[Wanted], snapshot: Snapshot) -> Plan:
    problem = replace(problem, pools=())
    plan = solve(problem, effort=0) if problem.pods else Plan()
    if not plan.unschedulable:
        return plan
    # First fit can leave pods over on the very nodes that were packed for them.
    unseated, seats = {each.key: list(each.pods) for each in wanted}, dict[str, str]()
    for node in problem.nodes:
        known = snapshot.state_nodes.get(node.name)
        record = BufferRoom.if_readable(known.claim) if known else None
        for key, count in record.pods.items() if record else ():
            pods = unseated.get(key, [])
            seats |= dict.fromkeys(map(identity, pods[:count]), node.name)
            del pods[:count]
    as_bought = solve(replace(problem, seats=seats), effort=0) if seats else plan
    return min(plan, as_bought, key=lambda each: len(each.unschedulable))


def _to_buy_for(problem: Problem, seated: Plan, paused: Collection[str]) -> Problem:
    """Seats are checked again, as a spread has more domains once nodes can be launched."""
    seats = {identity(pod): name for name, pods in seated.existing.items() for pod in pods}
    held = {identity(pod) for pod in problem.pods if _buffer_of(pod) in paused}
    pods = [pod for pod in problem.pods if identity(pod) in seats or identity(pod) not in held]
    return replace(problem, pods=pods, seats=seats, pinned={uid: seats[uid] for uid in held & seats.keys()})


def _filled(wanted: Sequence[Wanted], real: Plan, plan: Plan, problem: Problem, obstacles: Mapping[str, str]) -> Filled:
    seats = dict(plan.existing)
    spare = (by_buffer(seats.pop(_planned_name(number), ())) for number in range(len(real.nodes)))
    shared = [replace(node, spare=counts) if counts else node for node, counts in zip(real.nodes, spare, strict=True)]
    own = [without_virtual_pods(node) for node in plan.nodes]
    held: dict[str, dict[str, int]] = defaultdict(dict)
    for name, pods in seats.items():
        for key, count in by_buffer(pods).items():
            held[key][name] = count
    booting, rooms = {node.name for node in problem.nodes if node.booting}, []
    for each in wanted:
        ready = sum(count for name, count in held[each.key].items() if name not in booting)
        planned = sum(node.spare.get(each.key, 0) for node in (*shared, *own))
        short = sum(held[each.key].values()) + planned < each.count
        rooms.append(Room(each, held[each.key], ready, planned, obstacles.get(each.key) if short else None))
    return Filled(rooms, shared, own, seats)


def standing(room: Room) -> tuple[bool, str, str]:
    """Whether the buffer has all its room, with a condition's reason and message."""
    wanted = room.wanted
    if wanted.fault:
        return False, *wanted.fault
    has = f"ready nodes have room for {room.ready} of {wanted.replicas} pods"
    if room.obstacle:
        return False, "NoNodeFits", f"{has}; no node fits the rest: {room.obstacle}"
    if room.ready < wanted.count:
        return False, "RequiresNewCapacity", f"{has}; more are on their way"
    if wanted.count < wanted.replicas:
        return False, "TooLarge", f"{has}, which is the most that Joiner keeps for it"
    return True, "FitsExistingCapacity", has
