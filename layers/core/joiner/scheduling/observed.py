"""What the cluster's pods and nodes show about those that a plan will add."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from joiner.api import labels
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.storage import CSINode
from joiner.api.k8s.workloads import DaemonSet
from joiner.api.quantity import CPU, MEMORY
from joiner.scheduling.attachments import ReportedLimit, attachments_of
from joiner.scheduling.pods import bound_requests
from joiner.scheduling.residents import ClusterPods


def newest_daemon_pods(daemon_sets: Iterable[DaemonSet], pods: ClusterPods) -> dict[str, Pod]:
    """By the key of their DaemonSet. Pending pods count: one that fits nowhere says the most."""
    uids = {each.key: each.metadata.uid for each in daemon_sets}
    found: dict[str, _DaemonPod] = {}
    for each in chain.from_iterable(pods.each(_daemon_pods)) if uids else ():
        if each.rank <= found.get(each.owner, each).rank and uids.get(each.owner) in ("", each.owner_uid):
            found[each.owner] = each
    return {key: each.pod for key, each in found.items()}


class _DaemonPod(NamedTuple):
    owner: str
    owner_uid: str
    # The lowest is the newest, and of those the largest.
    rank: tuple[float, int, int, str]
    pod: Pod


def _daemon_pods(pods: Sequence[Pod]) -> list[_DaemonPod]:
    return [
        _DaemonPod(f"{pod.namespace}/{owner.name}", owner.uid, _rank(pod), pod)
        for pod in pods
        if (owner := pod.controller) and owner.kind == DaemonSet.KIND and not pod.metadata.unreadable
    ]


def _rank(pod: Pod) -> tuple[float, int, int, str]:
    created, requests = pod.metadata.creation_timestamp, bound_requests(pod)
    return -created.timestamp() if created else 0, -requests.get(CPU, 0), -requests.get(MEMORY, 0), pod.key


def reported_limits(nodes: Iterable[Node], csi_nodes: Sequence[CSINode]) -> frozenset[ReportedLimit]:
    known = {node.name: node.labels for node in nodes} if csi_nodes else {}
    return frozenset(
        ReportedLimit(own.get(labels.NODE_POOL, ""), own[labels.INSTANCE_TYPE], attachments_of(driver), limit)
        for each in csi_nodes
        if labels.INSTANCE_TYPE in (own := known.get(each.name, {}))
        for driver, limit in each.limits.items()
    )
