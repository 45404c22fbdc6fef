"""The pods that have a node or ask for one, and what they request."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import chain

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.quantity import Resources, total
from joiner.scheduling.pods import bound_requests, pod_requests
from joiner.state.snapshot import Snapshot

# A pod that no scheduler has tried for longer names one that is not running, or is in that scheduler's own queue.
_TRIED_WITHIN = timedelta(seconds=10)


def wanting_nodes(snapshot: Snapshot) -> list[Pod]:
    """The workloads that have a node or ask for one, which are those that tell which way demand is going."""
    return [pod for pod in snapshot.pods if _wants_node(pod, snapshot.now)]


def wanting_nodes_since(snapshot: Snapshot, since: datetime) -> list[Pod]:
    """Those of them that were created after that time, in no order."""
    pods = snapshot.cluster_pods
    lately = (each for each in pods.by_node.values() if each.derived(_last_created) > since)
    return [pod for pod in chain(pods.nodeless, *lately) if _created(pod) > since and _wants_node(pod, snapshot.now)]


def wanted(snapshot: Snapshot) -> Resources:
    """What they all request."""
    pods = snapshot.cluster_pods
    waiting = (pod_requests(pod.spec) for pod in pods.nodeless if _wants_node(pod, snapshot.now))
    return total(chain(waiting, (each.derived(_wanted_on_node) for each in pods.by_node.values())))


def _wants_node(pod: Pod, now: datetime) -> bool:
    if not _is_for_nodes(pod):
        return False
    if pod.spec.node_name or pod.status.condition("PodScheduled"):
        return True
    return (pod.metadata.creation_timestamp or now) > now - _TRIED_WITHIN


def _is_for_nodes(pod: Pod) -> bool:
    return pod.is_workload and not pod.spec.scheduling_gates and labels.FARGATE_PROFILE not in pod.labels


def _wanted_on_node(pods: Sequence[Pod]) -> Resources:
    return total(bound_requests(pod) for pod in pods if _is_for_nodes(pod))


def _created(pod: Pod) -> datetime:
    return pod.metadata.creation_timestamp or datetime.min.replace(tzinfo=UTC)


def _last_created(pods: Sequence[Pod]) -> datetime:
    return max(map(_created, pods))
