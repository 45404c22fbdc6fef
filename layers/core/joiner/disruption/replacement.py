"""Moves for nodes that must go whatever it costs: the drifted, the expiring, and those too small for a DaemonSet."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from joiner.api import labels
from joiner.api.capacitybuffer import VirtualPod
from joiner.api.clock import Deadline, Pace
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.messages import Move, Reason
from joiner.api.quantity import Resources, fits, subtract, total
from joiner.api.records import RoomFor
from joiner.disruption.budgets import NO_BUDGET, Budgets
from joiner.disruption.candidates import Candidates, irreplaceable
from joiner.disruption.commands import Command, carrying
from joiner.disruption.decisions import Decisions
from joiner.provisioning import demand, static
from joiner.provisioning.caps import Headroom, affordable
from joiner.provisioning.demand import pods_of
from joiner.scheduling.daemons import daemons_of
from joiner.scheduling.options import KNOWN_LABELS
from joiner.scheduling.pods import NODE_NAME, bound_requests, pod_requests
from joiner.scheduling.problem import Plan, PlannedNode, identity
from joiner.scheduling.scheduler import solve
from joiner.scheduling.static import beside, including
from joiner.state.snapshot import Snapshot, StateNode

# Keeps a commit inside one invocation.
_MOST_NODES = 50
# Each round drops the nodes whose pods fit nowhere, and tries the next in line.
_MOST_ROUNDS = 6
# A DaemonSet's pod that was made within this time of its node's start is the one that the node was planned for.
_FIRST_POD_WITHIN = timedelta(minutes=10)


def replacements(
    candidates: Candidates, reason: Reason, due: Mapping[str, str], deadline: Deadline | None
) -> Decisions:
    """`due` says what is wrong with each node, by its claim's name. The oldest go first."""
    if not due:
        return Decisions()
    snapshot, refused, pace = candidates.snapshot, {}, Pace(deadline)
    state_nodes = sorted((snapshot.state_nodes[name] for name in due), key=_age_order)
    for state_node in state_nodes:
        if why := candidates.blocked_by(state_node, reason):
            refused[state_node.name] = why
    budgets, settle = Budgets(snapshot), timedelta(seconds=candidates.tuning.settle_seconds)
    approved: list[Command] = []
    unchecked: list[Move] = []
    for _ in range(_MOST_ROUNDS):
        chosen = budgets.first_of((each for each in state_nodes if each.name not in refused), reason)[:_MOST_NODES]
        successors, held = static.successors(snapshot, candidates.tuning, chosen)
        if not (chosen := [each for each in chosen if each.name not in held]):
            break
        if not pace.has_time():
            unchecked = [Move(reason=reason, claims=(each.name,)) for each in chosen]
            break
        problem = demand.problem(snapshot, settle, disrupting={each.name for each in chosen}, tuning=candidates.tuning)
        fixed = list(successors.values())
        problem = beside(problem, fixed, exclusive=True)
        dollars = Headroom.replacing(chosen, snapshot, candidates.tuning).after(0, 0, fixed).dollars
        plan = including(affordable(problem, solve(problem, deadline=deadline), dollars), fixed)
        if stuck := _stuck(chosen, plan):
            refused |= stuck
            continue
        own = dict(zip(successors, plan.nodes, strict=False))
        approved = [_move(snapshot, plan, group, reason, due, own) for group in _independent(snapshot, chosen, plan)]
        break
    going = {state_node.name for move in approved for state_node in move.state_nodes}
    waiting = {name: NO_BUDGET for name in due if name not in going}
    return Decisions(approved, waiting | held | refused, unchecked=unchecked)


def _age_order(state_node: StateNode) -> tuple[float, str]:
    created = state_node.claim.metadata.creation_timestamp
    return created.timestamp() if created else 0, state_node.name


def _stuck(state_nodes: Sequence[StateNode], plan: Plan) -> dict[str, str]:
    # A buffer that has no room elsewhere keeps no node that must go.
    homeless = {identity(each.pod): each.reason for each in plan.unschedulable if not isinstance(each.pod, VirtualPod)}
    return {
        state_node.name: f"pod {pod.key} would have nowhere to run: {homeless[identity(pod)]}"
        for state_node in state_nodes
        for pod in pods_of([state_node])
        if identity(pod) in homeless
    }


def _independent(snapshot: Snapshot, state_nodes: Sequence[StateNode], plan: Plan) -> list[list[StateNode]]:
    """Nodes that share a replacement stand or fall together; a failure must not hold up the others."""
    groups: list[tuple[list[StateNode], set[int]]] = []
    for state_node in state_nodes:
        joined, needs = [state_node], {id(node) for node in carrying(snapshot, plan, pods_of([state_node]))[0]}
        for other in [each for each in groups if each[1] & needs]:
            groups.remove(other)
            joined, needs = other[0] + joined, other[1] | needs
        groups.append((joined, needs))
    return [joined for joined, _ in groups]


def _move(
    snapshot: Snapshot,
    plan: Plan,
    group: list[StateNode],
    reason: Reason,
    due: Mapping[str, str],
    successors: Mapping[str, PlannedNode],
) -> Command:
    message = "; ".join(list(dict.fromkeys(due[state_node.name] for state_node in group))[:3])
    new, booting = carrying(snapshot, plan, pods_of(group))
    # A static node is replaced even if no pod needs that.
    new += [node for each in group if (node := successors.get(each.name)) and not node.pods]
    return Command(reason, message, group, new, booting, nominations=plan.existing)


class _Shortage(NamedTuple):
    state_node: StateNode
    node: Node
    daemon_set: str
    pod: Pod


def make_room(candidates: Candidates, state_nodes: Sequence[StateNode], deadline: Deadline | None) -> Decisions:
    snapshot, asked = candidates.snapshot, {each.name for each in state_nodes}
    willing = {name for name, pool in snapshot.supply.pools.items() if pool.switches.room_for_daemon_sets}
    if not willing or not (shortages := list(_shortages(candidates, willing))):
        return Decisions()
    planned = {each.pod.key: each.needs for each in daemons_of(demand.problem(snapshot, timedelta(0)))}
    failed = {
        (each.state_node.claim.pool_name, each.daemon_set): each.state_node for each in shortages if _has_failed(each)
    }
    due, refused, wanted = {}, {}, defaultdict[str, dict[str, Resources]](dict)
    for state_node, node, name, pod in (each for each in shortages if each.state_node.name in asked):
        requests, before = pod_requests(pod.spec), _room_made(state_node).get(name)
        futile = failed.get((state_node.claim.pool_name, name)) or (before and fits(requests, before) and state_node)
        if futile:
            refused[state_node.name] = (
                f"{futile.name} was launched to make room for DaemonSet {name}, and has none either"
            )
        elif name not in planned:
            refused[state_node.name] = f"no instance type is large enough for the pod of DaemonSet {name}"
        elif not fits(requests, planned[name].requests):
            refused[state_node.name] = (
                f"its pod of DaemonSet {name} asks for more than the template and the newest pod do"
            )
        elif not planned[name].admit(_foreseen_labels(state_node, node), state_node.claim.spec.taints):
            refused[state_node.name] = f"DaemonSet {name} selects it by a label that a replacement would get only later"
        elif why := irreplaceable(state_node.workloads):
            refused[state_node.name] = why
        else:
            due[state_node.name] = f"it has no room for the pod of DaemonSet {name}"
            wanted[state_node.name][name] = planned[name].requests
    due = {name: why for name, why in due.items() if name not in refused}
    decisions = replacements(candidates, "NoRoomForDaemonSet", due, deadline)
    approved = []
    for move in decisions.approved:
        record = RoomFor(
            daemon_sets={name: size for each in move.state_nodes for name, size in wanted[each.name].items()}
        )
        approved.append(replace(move, annotations=record.annotation()))
    return replace(decisions, approved=approved, refused=decisions.refused | refused)


def _shortages(candidates: Candidates, pools: Collection[str]) -> Iterator[_Shortage]:
    """On all nodes of the pools, since one that was not proposed can show that the proposed moves are in vain."""
    snapshot = candidates.snapshot
    state_nodes = (
        each for each in snapshot.state_nodes.values() if each.claim.pool_name in pools and not each.marked_for_deletion
    )
    by_node = {each.node.name: each for each in state_nodes if each.node}
    known = {each.key for each in snapshot.daemon_sets if not each.deleting}
    for pod, node_name in _stranded(snapshot, timedelta(seconds=candidates.tuning.settle_seconds)):
        state_node, owner = by_node.get(node_name), pod.controller
        if state_node and state_node.node and owner and (name := f"{pod.namespace}/{owner.name}") in known:
            # What is stopping may be the pod's predecessor, whose room it will get.
            taken = total(bound_requests(each) for each in state_node.pods if not each.deleting)
            if not fits(pod_requests(pod.spec), subtract(state_node.node.status.allocatable, taken)):
                yield _Shortage(state_node, state_node.node, name, pod)


def _room_made(state_node: StateNode) -> dict[str, Resources]:
    record = RoomFor.if_readable(state_node.claim)
    return record.daemon_sets if record else {}


def _has_failed(shortage: _Shortage) -> bool:
    """Whether the node replaced another for this DaemonSet's sake, and never had room for it."""
    started, created = shortage.state_node.initialized_at, shortage.pod.metadata.creation_timestamp
    first = not started or not created or created < started + _FIRST_POD_WITHIN
    return first and shortage.daemon_set in _room_made(shortage.state_node)


def _foreseen_labels(state_node: StateNode, node: Node) -> dict[str, str]:
    """Those that a plan knows of. Node Feature Discovery and the like add others once the node runs."""
    known = KNOWN_LABELS | {labels.REGISTERED, labels.INITIALIZED}
    return {key: value for key, value in node.labels.items() if key in known} | state_node.claim.labels


def _stranded(snapshot: Snapshot, pending_for: timedelta) -> Iterator[tuple[Pod, str]]:
    """Each with the node that its DaemonSet made it for."""
    for pod in snapshot.pods:
        since = pod.unschedulable_since if not pod.spec.node_name and pod.is_daemon and not pod.deleting else None
        affinity = pod.spec.affinity.node_affinity if since and pod.spec.affinity else None
        if since and since + pending_for <= snapshot.now and affinity and affinity.required:
            fields = (each for term in affinity.required.node_selector_terms for each in term.match_fields)
            yield from ((pod, name) for each in fields if each.key == NODE_NAME for name in each.values or ())
