"""An instance as its kubelet knows it, and the node that it boots into."""

import math
from dataclasses import dataclass, field

from joiner.api.base import Json
from joiner_sandbox.api_client import ApiClient
from joiner_sandbox.aws.ec2.instances import SimInstance
from joiner_sandbox.control_plane import NODE_GRACE_SECONDS
from joiner_sandbox.nodes import addons, manifests
from joiner_sandbox.nodes.bootstrap import BootFailure
from joiner_sandbox.nodes.families import read_user_data
from joiner_sandbox.nodes.pods import BoundPod

# Shares of a realistic boot, which ends at Ready: when the node registers, and how much later its CSINode comes.
_REGISTERS_AT = 0.6
_CSI_NODE_AFTER = 0.2
_POLL_SECONDS = 0.25
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


@dataclass(frozen=True)
class Cluster:
    """What user data must name for its node to join."""

    name: str
    endpoint: str
    certificate_authority: str
    version: str


@dataclass
class Machine:
    """Times are on the monotonic clock, and infinite for what is not to come."""

    instance: SimInstance
    due: float
    realistic: bool = False
    node_uid: str = ""
    silent: bool = False
    # A test has made it not Ready.
    failing: bool = False
    devices: dict[str, str] = field(default_factory=dict)
    devices_at: float = math.inf
    # The cluster has a device plugin's DaemonSet, so the devices wait for its pod.
    needs_device_plugin: bool = False
    # When each taint will be lifted, by its key.
    lifts: dict[str, float] = field(default_factory=dict)
    # When the network plugin's pod can have started. None once the node has a network.
    network_at: float | None = None
    csi_node_seconds: float = 0
    csi_node_at: float = math.inf
    # When the lease is next renewed.
    lease_at: float = 0

    @classmethod
    def launched(cls, instance: SimInstance, now: float, boot_seconds: float, *, realistic: bool) -> "Machine":
        if not realistic:
            return cls(instance, now + boot_seconds)
        return cls(
            instance,
            now + boot_seconds * _REGISTERS_AT,
            realistic=True,
            network_at=now + boot_seconds,
            csi_node_seconds=boot_seconds * _CSI_NODE_AFTER,
        )

    @property
    def name(self) -> str:
        return self.instance.private_dns_name

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.name}"

    def network_started(self, now: float, device_seconds: float) -> None:
        """The other plugins need the network."""
        self.network_at, self.csi_node_at = None, now + self.csi_node_seconds
        self.expect_devices(now + device_seconds)

    def expect_devices(self, at: float) -> None:
        self.devices_at = at if self.devices and not self.needs_device_plugin else math.inf

    def pod_started(self, pod: BoundPod, works_at: float) -> None:
        if pod.device_plugin and self.devices:
            self.devices_at = works_at
        if pod.lifts_taint:
            self.lifts[pod.lifts_taint] = works_at
        self.due = min(self.due, self.devices_at, *self.lifts.values())

    def start_drivers(self, api: ApiClient, now: float, *, gpus_by_dra: bool) -> None:
        """Those of the EBS driver, the device plugins and the agents that are due."""
        for key in [key for key, at in self.lifts.items() if at <= now]:
            addons.lift_taint(api, self.path, key)
            del self.lifts[key]
        if self.csi_node_at <= now:
            addons.register_ebs_driver(api, self.instance, self.node_uid)
            self.csi_node_at = math.inf
        if self.devices_at <= now:
            advertised = dict(self.devices)
            if gpus_by_dra and (gpus := advertised.pop("nvidia.com/gpu", None)):
                addons.publish_gpus(api, self.name, self.node_uid, int(gpus))
            self.patch_status(api, {"capacity": advertised, "allocatable": advertised})
            self.devices_at = math.inf

    def renew_lease(self, api: ApiClient, now: float) -> None:
        if self.lease_at <= now:
            addons.apply(api, _LEASES, manifests.lease(self.name, self.node_uid, NODE_GRACE_SECONDS))
            self.lease_at = now + NODE_GRACE_SECONDS / 4

    def patch_status(self, api: ApiClient, status: Json) -> None:
        api.if_found("PATCH", f"{self.path}/status", {"status": status}, content_type="strategic-merge-patch+json")

    def next_plugin_at(self, now: float) -> float:
        if self.network_at is not None:
            return max(self.network_at, now + _POLL_SECONDS)
        return min(self.devices_at, self.csi_node_at, *self.lifts.values())

    def boot(self, cluster: Cluster) -> Json:
        """The node that its kubelet would register."""
        if not self.instance.launch_data.get("IamInstanceProfile"):
            raise BootFailure("it has no instance profile to sign in with")
        boot = read_user_data(self.instance.user_data)
        if boot.cluster_name != cluster.name or boot.endpoint not in (None, cluster.endpoint):
            raise BootFailure(f"its user data names another cluster: {boot.cluster_name} at {boot.endpoint}")
        if boot.certificate_authority not in (None, cluster.certificate_authority):
            raise BootFailure("its user data trusts another certificate authority")
        node = manifests.node(self.instance, boot, cluster.version)
        if self.realistic:
            node["metadata"]["annotations"] = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        return node
