"""What a node must be told at boot, whichever format its family reads."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from joiner.api.base import Json
from joiner.api.cluster import ClusterInfo
from joiner.api.labels import DO_NOT_SYNC_TAINTS, LAUNCH_ID, NODE_CLASS
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.taints import UNREGISTERED, Taint

_GO_DURATION = re.compile(r"0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+")


class UserDataError(ValueError):
    """The class's user data cannot be used. The message never quotes it."""

    def __init__(self, message: str, path: str = "spec.userData") -> None:
        super().__init__(message)
        self.path = path
        # For those who print the path themselves.
        self.detail = message.removeprefix(f"{path} ")


@dataclass(frozen=True)
class Bootstrap:
    cluster: ClusterInfo
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    # Spelt as in a KubeletConfiguration.
    kubelet: Json
    # The class's servers, or else the cluster's.
    dns: list[str]
    raid0: bool
    # The version in the class's alias, if it has one.
    release: str | None
    custom: str = field(repr=False)


def bootstrap(
    node_class: EC2NodeClass, max_pods: int, cluster: ClusterInfo, labels: Mapping[str, str], taints: Iterable[Taint]
) -> Bootstrap:
    spec = node_class.spec
    kubelet: Json = _checked(spec.kubelet.wire() if spec.kubelet else {}) | {"maxPods": max_pods}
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
        dns=kubelet.get("clusterDNS") or ([cluster.dns_ip] if cluster.dns_ip else []),
        raid0=spec.instance_store_policy == "RAID0",
        release=node_class.alias.version if node_class.alias else None,
        # A script pasted from a Windows editor may start with a byte-order mark, which hides its first line.
        custom=(spec.user_data or "").removeprefix("" if node_class.family == "Custom" else "\ufeff"),
    )


def _checked(kubelet: Json) -> Json:
    """The settings that are given. The CRD, like Karpenter's, admits some that stop a kubelet or its DNS."""
    for address in kubelet.get("clusterDNS", ()):
        try:
            ipaddress.ip_address(address)
        except ValueError:
            path = "spec.kubelet.clusterDNS"
            raise UserDataError(f"{path} has {address!r}, which is not an IP address", path) from None
    for signal, period in kubelet.get("evictionSoftGracePeriod", {}).items():
        if not _GO_DURATION.fullmatch(period):
            path = "spec.kubelet.evictionSoftGracePeriod"
            raise UserDataError(f"{path} has {period!r} for {signal}; write a duration such as 1m30s", path)
    # The CRD also admits an empty threshold, which means the default.
    given = {
        name: {key: each for key, each in value.items() if each} if isinstance(value, dict) else value
        for name, value in kubelet.items()
    }
    return {name: value for name, value in given.items() if value not in ([], {})}


def _set_at_boot(label: str) -> bool:
    """Most labels in Kubernetes' own domains stop a kubelet from starting; registration adds those."""
    domain = label.rpartition("/")[0]
    # The launch id would make every launch's template unique.
    return label != LAUNCH_ID and not f".{domain}".endswith((".kubernetes.io", ".k8s.io"))
