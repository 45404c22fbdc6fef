"""Turns a snapshot into a scheduling problem: which pods need room, and what room there is."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from joiner.api import labels
from joiner.api.base import KubeObject
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.moves import DISRUPTING
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodepool import NodePool
from joiner.api.quantity import Resources, fits, largest, subtract, total
from joiner.api.records import Placement
from joiner.catalog.types import InstanceType
from joiner.launch.registration import as_registered
from joiner.provisioning.nodeclaims import labels_of
from joiner.provisioning.nominations import nominated
from joiner.scheduling.observed import reported_limits
from joiner.scheduling.pods import pod_requests
from joiner.scheduling.problem import ExistingNode, Pool, Problem
from joiner.scheduling.residents import ClusterPods
from joiner.settings import Tuning
from joiner.state.eviction import Departures
from joiner.state.health import is_booting, is_new
from joiner.state.kept_taints import kept_taints
from joiner.state.room import room_on
from joiner.state.snapshot import Snapshot, StateNode, initialized_at, is_marked_for_deletion
from joiner.state.supply import Supply

T = TypeVar("T", bound=KubeObject)


def provisionable(pods: Iterable[Pod]) -> list[Pod]:
    """The pods that kube-scheduler has found no node for."""
    pods = pods.nodeless if isinstance(pods, ClusterPods) else pods
    return _whole(pod for pod in pods if not pod.spec.node_name and pod.is_workload and pod.unschedulable_since)


def reschedulable(state_node: StateNode) -> list[Pod]:
    """The pods that will come back elsewhere when the node goes."""
    return [pod for pod in state_node.workloads if pod.controller]


def pins(claims: Iterable[NodeClaim], now: datetime, settle: timedelta) -> dict[str, str]:
    """The claim that each pod was planned onto, by pod UID, until kube-scheduler has had time to use its node."""
    pinned: dict[str, str] = {}
    for claim in claims:
        awaited = is_new(claim, now, settle) and not is_marked_for_deletion(claim)
        if awaited and (placement := Placement.if_readable(claim)):
            pinned |= dict.fromkeys(placement.pods, claim.name)
    return pinned


def problem(
    snapshot: Snapshot,
    settle: timedelta,
    *,
    disrupting: Collection[str] = (),
    ignoring: Collection[str] = (),
    tuning: Tuning | None = None,
) -> Problem:
    """`disrupting` names claims to treat as marked for deletion, and `ignoring` the UIDs of pods to leave out.

    In the problem, a node that Joiner manages goes by the name of its claim. `tuning` has the policies for new nodes.
    """
    pods, nodes, staying = provisionable(snapshot.pods), [], []
    departures = Departures(snapshot)
    for state_node in snapshot.state_nodes.values():
        if state_node.deleting:
            pods += departures.displaced(state_node)
        elif state_node.name in snapshot.spared:
            staying.append(state_node)
            room = _room_on(state_node, snapshot)
            nodes.append(replace(room, taints=tuple(each for each in room.taints if each.key != DISRUPTING.key)))
        elif state_node.marked_for_deletion or state_node.name in disrupting:
            pods += reschedulable(state_node)
        else:
            staying.append(state_node)
            room = _room_on(state_node, snapshot)
            nodes.append(replace(room, schedulable=False) if state_node.trial else room)
    pods = _whole(pod for pod in pods if pod.metadata.uid not in ignoring)
    pinned = _pins_that_hold(pods, zip(staying, nodes, strict=True), snapshot, settle)
    nodes += [_running(node, None, snapshot) for node in snapshot.unmanaged_nodes]
    supply = snapshot.supply
    # Nothing ends a deleted node's instance until its claim is deleted too, which admission may refuse.
    lingering = (
        each for each in snapshot.state_nodes.values() if each.deleting and not is_marked_for_deletion(each.claim)
    )
    counted = [*staying, *snapshot.rolling_back, *lingering]
    pools = [
        pool_of(pool, [each.claim for each in counted if each.pool_name == name], snapshot, tuning)
        for name, pool in supply.pools.items()
        if name not in supply.cannot_launch and not pool.is_static
    ]
    return replace(
        surroundings(snapshot),
        pods=pods,
        pools=pools,
        nodes=nodes,
        pinned=pinned,
        seats=_seats(pods, pinned, staying, snapshot.now),
        ignores_preferences=tuning is not None and tuning.preference_policy == "Ignore",
    )


def surroundings(snapshot: Snapshot) -> Problem:
    """A problem with no pods, pools or nodes."""
    return Problem(
        pods=(),
        pools=(),
        daemon_sets=[each for each in snapshot.daemon_sets if not each.deleting],
        namespaces=snapshot.namespaces,
        limit_ranges=snapshot.limit_ranges,
        # A pod that needs one that is left out can be placed nowhere.
        volume_claims=_whole(snapshot.volume_claims),
        volumes=_whole(snapshot.volumes),
        storage_classes=_whole(snapshot.storage_classes),
        csi_nodes=snapshot.csi_nodes,
        runtime_classes=snapshot.runtime_classes,
        daemon_pods=snapshot.daemon_pods,
        reported_limits=reported_limits(snapshot.nodes, snapshot.csi_nodes),
    )


def usage(claims: Sequence[NodeClaim], supply: Supply) -> Resources:
    """What the claims count for against a pool's limits. Until it launches, a claim may get its largest type."""
    sizes = (claim.status.capacity or largest(each.capacity for each in _candidates(claim, supply)) for claim in claims)
    return total(sizes) | {"nodes": len(claims)}


def pool_of(pool: NodePool, claims: Sequence[NodeClaim], snapshot: Snapshot, tuning: Tuning | None) -> Pool:
    supply = snapshot.supply
    if node_class := supply.classes.get(pool.node_class_name):
        pool = as_registered(
            pool, node_class, kept_taints(pool, node_class, snapshot.state_nodes.values(), snapshot.now)
        )
    relaxes = tuning is not None and tuning.min_values_policy == "BestEffort"
    types = supply.shifts.outside(supply.types_for(pool))
    return Pool(pool, types, usage(claims, supply), relaxes_min_values=relaxes)


def _whole(objects: Iterable[T]) -> list[T]:
    return [each for each in objects if not each.metadata.unreadable]


def _pins_that_hold(
    pods: Sequence[Pod], staying: Iterable[tuple[StateNode, ExistingNode]], snapshot: Snapshot, settle: timedelta
) -> dict[str, str]:
    """The scheduler takes a pin on trust, so one that kube-scheduler has overtaken would leave its pod with no node."""
    unpinned, pinned = {pod.metadata.uid: pod for pod in pods}, dict[str, str]()
    now, nominations = snapshot.now, nominated(snapshot)
    if not any(pod.spec.node_name for pod in pods):
        staying = (each for each in staying if each[0].name in nominations or is_new(each[0].claim, now, settle))
    rooms = ((state_node.claim, node) for state_node, node in staying)
    for claim, node in sorted(rooms, key=lambda room: room[0].metadata.creation_timestamp or now, reverse=True):
        if not (unpinned and node.schedulable):
            continue
        placed = placement.pods if (placement := Placement.if_readable(claim)) else ()
        planned = [unpinned[uid] for uid in dict.fromkeys(placed) if uid in unpinned]
        if not is_new(claim, now, settle):
            # A pod keeps its place until it is evicted, or a slow drain would be planned over and over.
            planned = [pod for pod in planned if initialized_at(claim) and _was_bound_before(pod, claim)]
        if (moving := nominations.get(claim.name)) and (initialized_at(claim) or is_booting(claim)):
            uids = dict.fromkeys([*moving, *(pod.metadata.uid for pod in planned)])
            planned = [unpinned[uid] for uid in uids if uid in unpinned]
        for pod in _fitting(planned, node):
            pinned[pod.metadata.uid] = claim.name
            del unpinned[pod.metadata.uid]
    return pinned


def _seats(pods: Sequence[Pod], pinned: Collection[str], staying: Sequence[StateNode], now: datetime) -> dict[str, str]:
    """Where the pods were last planned whose pins have run out. kube-scheduler may not have tried them since."""
    unbound = {pod.metadata.uid for pod in pods if not pod.spec.node_name}.difference(pinned)
    seats: dict[str, str] = {}
    new = (each.claim for each in staying if is_new(each.claim, now))
    for claim in sorted(new, key=lambda each: each.metadata.creation_timestamp or now) if unbound else ():
        if placement := Placement.if_readable(claim):
            seats |= dict.fromkeys(unbound.intersection(placement.pods), claim.name)
    return seats


def _was_bound_before(pod: Pod, claim: NodeClaim) -> bool:
    """If it was bound later, the claim's record is of its first start, when kube-scheduler chose another node."""
    scheduled, created = pod.status.condition("PodScheduled"), claim.metadata.creation_timestamp
    bound = scheduled.last_transition_time if scheduled else pod.metadata.creation_timestamp
    return bool(pod.spec.node_name and bound and created and bound < created)


def _fitting(pods: Sequence[Pod], node: ExistingNode) -> Sequence[Pod]:
    """Until a workload has come to the node, the plan knows its room best."""
    if not pods or not any(pod.is_workload for pod in node.pods):
        return pods
    free, kept = node.free, []
    for pod in pods:
        if fits(requests := pod_requests(pod.spec), free):
            free = subtract(free, requests)
            kept.append(pod)
    return kept


def _candidates(claim: NodeClaim, supply: Supply) -> list[InstanceType]:
    requirements = claim.requirements
    types = supply.types_of(claim)
    return [each for each in types if requirements.allows(labels.INSTANCE_TYPE, each.name)]


def _charged_to(node: Node | None, snapshot: Snapshot) -> Sequence[Pod]:
    """kube-scheduler keeps a nominated pod's room for it."""
    bound, nominated = snapshot.pods_by_node.get(node.name, ()) if node else (), snapshot.nominated_to(node)
    return [*bound, *nominated] if nominated else bound


def _running(node: Node, state_node: StateNode | None, snapshot: Snapshot) -> ExistingNode:
    claim, shifts = state_node.claim if state_node else None, snapshot.supply.shifts
    known = state_node.room if state_node and not snapshot.nominated_to(node) else None
    room = known or room_on(node, claim, _charged_to(node, snapshot))
    if (shifts.active and shifts.holding(claim, node)) or (snapshot.set_aside and snapshot.doubt_about(node, claim)):
        return replace(room, schedulable=False)
    return room


def _room_on(state_node: StateNode, snapshot: Snapshot) -> ExistingNode:
    claim, node, supply = state_node.claim, state_node.node, snapshot.supply
    if state_node.initialized_at or not is_booting(claim):
        if node:
            return _running(node, state_node, snapshot)
        return ExistingNode(claim.name, claim.labels, claim.spec.taints, {}, (), schedulable=False)
    known, room = claim.labels, claim.status.allocatable
    if not claim.status.provider_id and (placement := Placement.if_readable(claim)):
        expected = next((each for each in _candidates(claim, supply) if each.name == placement.instance_type), None)
        known = (
            labels_of(expected, placement.instance_type, placement.zone, placement.capacity_type, claim.requirements)
            | known
        )
        room = expected.allocatable if expected else {}
    # A booting node's startup taints will go, and the devices that its type promises will appear.
    known = {labels.HOSTNAME: claim.name} | known | (node.labels if node else {})
    known |= {labels.REGISTERED: "true", labels.INITIALIZED: "true"}
    # Its room counts even if something on it is set aside, or each pass would buy another node for the same pods.
    pods, usable = _charged_to(node, snapshot), not snapshot.shifted(state_node)
    return ExistingNode(claim.name, known, claim.spec.taints, room, pods, booting=True, schedulable=usable)


def pods_of(state_nodes: Iterable[StateNode]) -> list[Pod]:
    return [pod for state_node in state_nodes for pod in reschedulable(state_node)]


def staying(snapshot: Snapshot) -> list[Pod]:
    """The pods of marked nodes that need no room after all, as a replacement has failed and the move will be undone."""
    return pods_of(snapshot.rolling_back)
