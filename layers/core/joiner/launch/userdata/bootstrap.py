"""What a node must be told at boot, whichever format its family reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from joiner.api.base import Json
from joiner.api.cluster import ClusterInfo
from joiner.api.labels import DO_NOT_SYNC_TAINTS, LAUNCH_ID, NODE_CLASS
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.taints import UNREGISTERED, Taint


class UserDataError(ValueError):
    """The class's user data cannot be used. The message never quotes it."""


@dataclass(frozen=True)
class Bootstrap:
    cluster: ClusterInfo
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    # Spelt as in a KubeletConfiguration.
    kubelet: Json
    raid0: bool
    custom: str = field(repr=False)


def bootstrap(
    node_class: EC2NodeClass, max_pods: int, cluster: ClusterInfo, labels: Mapping[str, str], taints: Iterable[Taint]
) -> Bootstrap:
    spec = node_class.spec
    kubelet = {key: value for key, value in (spec.kubelet.wire() if spec.kubelet else {}).items() if _is_set(value)}
    kubelet["maxPods"] = max_pods
    if cluster.dns_ip:
        kubelet.setdefault("clusterDNS", [cluster.dns_ip])
    # The kubelet applies the taints itself, so registration must not put back a startup taint already lifted.
    wanted = {**labels, NODE_CLASS: node_class.name, DO_NOT_SYNC_TAINTS: "true"}
    # A kubelet cannot register with two taints of one key and effect.
    distinct: dict[tuple[str, str], Taint] = {}
    for taint in (*taints, UNREGISTERED):
        distinct.setdefault((taint.key, taint.effect), taint)
    return Bootstrap(
        cluster=cluster,
        labels={key: value for key, value in sorted(wanted.items()) if _set_at_boot(key)},
        taints=tuple(distinct.values()),
        kubelet=kubelet,
        raid0=spec.instance_store_policy == "RAID0",
        custom=spec.user_data or "",
    )


def _is_set(value: object) -> bool:
    return value not in ([], {})


def _set_at_boot(label: str) -> bool:
    """Most labels in Kubernetes' own domains stop a kubelet from starting; registration adds those."""
    domain = label.rpartition("/")[0]
    # The launch id would make every launch's template unique.
    return label != LAUNCH_ID and not f".{domain}".endswith((".kubernetes.io", ".k8s.io"))
