"""The order in which pods leave a node."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from joiner.api.pod import Pod
from joiner.api.taints import DISRUPTED

_CRITICAL = ("system-cluster-critical", "system-node-critical")
_STUCK_AFTER = timedelta(minutes=1)


def next_wave(pods: Iterable[Pod], now: datetime) -> list[Pod]:
    """The pods that must be gone before any other is evicted. Empty once the node is drained.

    Workloads go before the agents that they rely on: ordinary pods, DaemonSets', critical ones, critical DaemonSets'.
    """
    remaining = [pod for pod in pods if _must_leave(pod, now)]
    first = min(map(_wave, remaining), default=None)
    return [pod for pod in remaining if _wave(pod) == first]


def _wave(pod: Pod) -> tuple[bool, bool]:
    return pod.spec.priority_class_name in _CRITICAL, pod.is_daemon


def _must_leave(pod: Pod, now: datetime) -> bool:
    # A pod that tolerates the taint would only be put back.
    if pod.finished or pod.is_static or any(each.tolerates(DISRUPTED) for each in pod.spec.tolerations):
        return False
    due = pod.metadata.deletion_timestamp
    return due is None or now < due + _STUCK_AFTER
