"""Replaces nodes on which a new or grown DaemonSet's pod does not fit. A replacement is planned with room for it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from joiner.api import labels
from joiner.api.node import Node
from joiner.api.pod import Pod
from joiner.api.quantity import fits, subtract, total
from joiner.cluster.snapshot import Member, Snapshot
from joiner.disruption.candidates import Candidates
from joiner.disruption.consolidation.eligibility import irreplaceable
from joiner.disruption.moves import Verdicts
from joiner.disruption.replacement import replacements
from joiner.scheduling.needs import daemons_of
from joiner.scheduling.options import KNOWN_LABELS
from joiner.scheduling.problem import NODE_NAME, Problem
from joiner.scheduling.requests import pod_requests


def make_room(candidates: Candidates, members: Sequence[Member], deadline: float | None) -> Verdicts:
    snapshot = candidates.snapshot
    willing = {name for name, pool in snapshot.supply.pools.items() if pool.switches.room_for_daemon_sets}
    by_node = {each.node.name: each for each in members if each.node and each.claim.pool_name in willing}
    if not by_node:
        return Verdicts()
    problem = Problem((), (), daemon_sets=snapshot.daemon_sets, limit_ranges=snapshot.limit_ranges)
    planned = {each.pod.key: each.needs for each in daemons_of(problem)}
    due, refused = {}, {}
    for pod, node_name in _stranded(snapshot, timedelta(seconds=candidates.tuning.settle_seconds)):
        member, owner, requests = by_node.get(node_name), pod.controller, pod_requests(pod.spec)
        if not member or not member.node or not owner or (name := f"{pod.namespace}/{owner.name}") not in planned:
            continue
        # What is stopping may be the pod's predecessor, whose room it will get.
        taken = total(pod_requests(each.spec) for each in member.pods if not each.deleting)
        if fits(requests, subtract(member.node.status.allocatable, taken)):
            continue
        if not fits(requests, planned[name].requests):
            # Each replacement would be found wanting in its turn.
            refused[member.name] = f"the pods of DaemonSet {name} ask for more than its template does"
        elif not planned[name].admit(_foreseen_labels(member, member.node), member.claim.spec.taints):
            refused[member.name] = f"DaemonSet {name} selects it by a label that a replacement would get only later"
        elif why := irreplaceable(member.workloads):
            refused[member.name] = why
        else:
            due[member.name] = f"it has no room for the pod of DaemonSet {name}"
    due = {name: why for name, why in due.items() if name not in refused}
    verdicts = replacements(candidates, "NoRoomForDaemonSet", due, deadline)
    return replace(verdicts, refused=verdicts.refused | refused)


def _foreseen_labels(member: Member, node: Node) -> dict[str, str]:
    """Those that a plan knows of. Node Feature Discovery and the like add others once the node runs."""
    known = KNOWN_LABELS | {labels.REGISTERED, labels.INITIALIZED}
    return {key: value for key, value in node.labels.items() if key in known} | member.claim.labels


def _stranded(snapshot: Snapshot, patience: timedelta) -> Iterator[tuple[Pod, str]]:
    """Each with the node that its DaemonSet made it for."""
    for pod in snapshot.pods:
        since = pod.unschedulable_since if not pod.spec.node_name and pod.is_daemon and not pod.deleting else None
        affinity = pod.spec.affinity.node_affinity if since and pod.spec.affinity else None
        if since and since + patience <= snapshot.now and affinity and affinity.required:
            fields = (each for term in affinity.required.node_selector_terms for each in term.match_fields)
            yield from ((pod, name) for each in fields if each.key == NODE_NAME for name in each.values or ())
