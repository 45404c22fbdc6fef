"""Which workloads are in mid-rollout. Their pods alone tell, so no workload need be read."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from joiner.api.pod import Pod
from joiner.api.surge import TEMPLATE_HASH

# The label with a pod's revision, by the kind of its controller. The second is that of Argo Rollouts.
_REVISIONS = {"ReplicaSet": (TEMPLATE_HASH, "rollouts-pod-template-hash"), "StatefulSet": ("controller-revision-hash",)}
# A rollout that has made no pod for this long is stuck or partitioned, and must not keep its nodes for ever.
_STALLED_AFTER = timedelta(minutes=30)


def workload_of(pod: Pod) -> tuple[str, str] | None:
    """`<namespace>/<name>` of the pod's Deployment or StatefulSet, and the pod's revision."""
    if owner := pod.controller:
        for label in _REVISIONS.get(owner.kind, ()):
            if revision := pod.labels.get(label):
                return f"{pod.namespace}/{owner.name.removesuffix(f'-{revision}')}", revision
    return None


def rolling_out(pods: Iterable[Pod], now: datetime) -> set[str]:
    """Those with pods of two revisions, or with none that is Ready yet, which is how `Recreate` looks."""
    revisions: dict[str, set[str]] = defaultdict(set)
    active, serving = set(), set()
    for pod in pods:
        if not pod.finished and (found := workload_of(pod)):
            name, revision = found
            revisions[name].add(revision)
            if (created := pod.metadata.creation_timestamp) and created > now - _STALLED_AFTER:
                active.add(name)
            if name not in serving and pod.ready:
                serving.add(name)
    return {name for name in active if len(revisions[name]) > 1 or name not in serving}
