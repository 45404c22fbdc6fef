"""The objects through which Joiner is stopped and shows that it runs. The functions and the CLI both use them."""

from joiner.api.installation import NAMESPACE
from joiner.api.leases import HEARTBEAT_LEASE, KARPENTER_LEASE, Heartbeat, Lease
from joiner.api.pauses import CONFIG_MAP, ConfigMap, Pauses
from joiner.kube.client import Kube


def read_pauses(kube: Kube) -> Pauses:
    return Pauses.read(kube.get(ConfigMap, CONFIG_MAP, NAMESPACE))


def karpenter_leases(kube: Kube) -> list[Lease]:
    """In any namespace, whether or not they are still renewed."""
    return kube.list(Lease, fields=f"metadata.name={KARPENTER_LEASE}")


def read_heartbeat(kube: Kube) -> Heartbeat | None:
    lease = kube.get(Lease, HEARTBEAT_LEASE, NAMESPACE)
    return Heartbeat.on(lease) if lease else None


def write_heartbeat(kube: Kube, heartbeat: Heartbeat) -> None:
    # A Lease, because audit policies and watchers expect those to change all the time.
    metadata = {"name": HEARTBEAT_LEASE, "namespace": NAMESPACE, "annotations": heartbeat.annotation()}
    kube.apply({"apiVersion": Lease.API_VERSION, "kind": Lease.KIND, "metadata": metadata})
