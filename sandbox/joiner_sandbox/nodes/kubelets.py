"""A kubelet for each instance, and the cloud controller that removes its node. A few threads serve them all."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from joiner.api.base import Json
from joiner_sandbox.api_client import ApiClient, ApiError
from joiner_sandbox.aws.ec2.instances import SimInstance
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.nodes import addons, manifests
from joiner_sandbox.nodes.admission import Admission
from joiner_sandbox.nodes.bootstrap import BootFailure
from joiner_sandbox.nodes.capacity import devices
from joiner_sandbox.nodes.machine import Cluster, Machine
from joiner_sandbox.nodes.pods import BoundPod, Pods
from joiner_sandbox.nodes.volumes import Volumes

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
# Bounded, so that a flood of pods cannot hold up the nodes.
PODS_PER_ROUND = 200
_ALIVE = ("pending", "running")


class Kubelets:
    """Set `boot_seconds` and `device_seconds` before a launch, and `joins` to keep some instances from joining."""

    # The address of the cluster that user data must give.
    endpoint: str
    boot_seconds: float
    # Each boot takes up to this share more or less than `boot_seconds`.
    boot_spread: float
    # How long a device plugin, or an agent that lifts a taint, takes to do its work.
    device_seconds: float
    # What a device plugin advertises on every node, besides the devices that EC2 lists.
    extra_devices: dict[str, str]
    # GPUs show in a ResourceSlice, and not in the node's status.
    gpus_by_dra: bool
    # Taints that a node registers with besides those of its user data.
    extra_taints: list[Json]
    # How long a deleted pod takes to stop, if its grace period allows.
    pod_shutdown_seconds: float
    joins: Callable[[SimInstance], bool]
    # When set, a new node joins but is not Ready, and says this.
    not_ready_because: str
    # Why an instance did not join, by its id.
    failures: dict[str, str]

    def __init__(
        self, api: ApiClient, cluster: Cluster, admits: Callable[[SimInstance], bool], boot_seconds: float = 2
    ) -> None:
        self._api = api
        self._admits = admits
        self._cluster = cluster
        self._default_boot_seconds = boot_seconds
        self._wake = threading.Event()
        self._stopped = threading.Event()
        self._pods = Pods(api, self._wake)
        self._volumes = Volumes(api, self._pods)
        self._admission = Admission(api, self._stopped)
        self._round = threading.Lock()
        self._news: list[Machine] = []
        self._machines: dict[str, Machine] = {}
        self._registered: dict[str, Machine] = {}
        self._removed: set[str] = set()
        self.reset()

    def start(self) -> None:
        threading.Thread(target=self._pods.follow, args=[self._stopped], name="pods", daemon=True).start()
        threading.Thread(target=self._run, name="kubelets", daemon=True).start()
        threading.Thread(target=self._volumes.run, args=[self._stopped, self._zones], daemon=True).start()

    def stop(self) -> None:
        with self._round:
            self._stopped.set()

    def reset(self) -> None:
        """Forgets every instance, leaving its node as it is, and restores the settings."""
        with self._round:
            for collection in (self._news, self._machines, self._registered, self._removed):
                collection.clear()
            self.boot_seconds = self._default_boot_seconds
            self.boot_spread = 0
            self._volumes.reset()
            self._admission.reset()
            self.gpus_by_dra = False
            self.extra_taints = []
            self.extra_devices = {}
            self.endpoint = self._cluster.endpoint
            self.device_seconds = 1
            self.pod_shutdown_seconds = 0
            self.joins = lambda instance: True
            self.not_ready_because = ""
            self.failures = {}

    def be_realistic(self, boot_seconds: float, spread: float = 0.25) -> None:
        """Until `reset`, new nodes are NotReady until their network plugin runs, and EBS volumes are served."""
        addons.install(self._api)
        self.boot_seconds, self.boot_spread = boot_seconds, spread
        self._volumes.enabled = True

    def lag(self, seconds: float) -> None:
        """Until `reset`, a kubelet fails a new pod that does not tolerate the NoExecute taints of `seconds` ago."""
        self._admission.lag(seconds)

    def instance_changed(self, instance: SimInstance) -> None:
        seconds = self._spread(self.boot_seconds, instance.id)
        self._news.append(Machine.launched(instance, time.monotonic(), seconds, realistic=self._volumes.enabled))
        self._wake.set()

    def never_join(self) -> None:
        self.joins = lambda instance: False

    def advertise_devices(self) -> None:
        """Starts the device plugins that `device_seconds` still holds back."""
        with self._round:
            for machine in self._registered.values():
                if machine.devices:
                    machine.devices_at = machine.due = 0

    def set_condition(self, node: str, kind: str = "Ready", status: str = "False") -> None:
        """`Ready=Unknown` is a kubelet that has died: it starts and finishes no pod until it is Ready again."""
        with self._round:
            machine = self._registered.get(node)
            if machine is None:
                raise SandboxError(f"No simulated kubelet runs node {node}.")
            machine.patch_status(self._api, {"conditions": [manifests.condition(kind, status, "Simulated")]})
            if kind == "Ready":
                machine.silent, machine.failing, machine.due = status == "Unknown", status != "True", 0
                self._pods.revisit(node)
            if (kind, status) == ("Ready", "True"):
                self._restart_pods(node)

    def _spread(self, seconds: float, seed: str) -> float:
        return seconds * (1 + self.boot_spread * random.Random(seed).uniform(-1, 1))

    def _zones(self) -> dict[str, str]:
        return {name: each.instance.zone for name, each in self._registered.copy().items() if not each.silent}

    def _restart_pods(self, node: str) -> None:
        """The controller manager marked them unready along with their node."""
        for pod in self._pods.on(node):
            if pod.phase == "Running" and not pod.deleting:
                self._pods.start(pod)

    def _run(self) -> None:
        with ThreadPoolExecutor(4, "kubelet") as pool:
            while True:
                self._wake.wait(0.1)
                self._wake.clear()
                with self._round:
                    if self._stopped.is_set():
                        return
                    self._read_news()
                    now = time.monotonic()
                    list(pool.map(self._step, [machine for machine in self._machines.values() if machine.due <= now]))
                    pods = self._pods.take_due(PODS_PER_ROUND, self.pod_shutdown_seconds)
                    healthy = all(list(pool.map(self._sync_pod, pods)))
                if not healthy:
                    self._stopped.wait(RETRY_SECONDS)
                elif len(pods) == PODS_PER_ROUND:
                    self._wake.set()

    def _read_news(self) -> None:
        while self._news:
            news = self._news.pop(0)
            instance = news.instance
            if machine := self._machines.get(instance.id):
                machine.instance = instance
                if instance.state not in _ALIVE:
                    machine.due = 0
            elif instance.state in _ALIVE:
                self._machines[instance.id] = news

    def _step(self, machine: Machine) -> None:
        machine.due = math.inf
        try:
            if machine.instance.state not in _ALIVE:
                self._shut_down(machine)
            elif not machine.node_uid:
                self._register(machine)
            elif not machine.silent:
                self._heartbeat(machine)
        except ApiError as error:
            log.warning("node %s: %s", machine.name, error)
            machine.due = time.monotonic() + RETRY_SECONDS
        except Exception as error:
            # User data is arbitrary input, and one instance's must not stop the other kubelets.
            self.failures[machine.instance.id] = str(error)
            unexpected = not isinstance(error, BootFailure)
            log.warning("%s will not join: %s", machine.instance.id, error, exc_info=unexpected)

    def _register(self, machine: Machine) -> None:
        instance = machine.instance
        if not self.joins(instance):
            raise BootFailure("it was told not to")
        manifest = machine.boot(replace(self._cluster, endpoint=self.endpoint))
        if not self._admits(instance):
            # A kubelet goes on trying, and joins once the entry is there.
            self.failures[instance.id] = "its role has no access entry for nodes"
            machine.due = time.monotonic() + RETRY_SECONDS
            return
        self.failures.pop(instance.id, None)
        manifest["spec"]["taints"] = [*manifest["spec"]["taints"], *self.extra_taints]
        if why := self.not_ready_because or (machine.realistic and addons.NO_NETWORK):
            unready = manifests.condition("Ready", "False", "KubeletNotReady")
            manifest["status"]["conditions"] = [unready | {"message": why}]
        if self.not_ready_because and machine.realistic:
            machine.network_at = math.inf
        try:
            node = self._api.request("POST", "/api/v1/nodes", manifest)
        except ApiError as error:
            # A kubelet goes on trying, which gets it past a policy that is lifted.
            if error.status in (400, 422) and "denied" not in str(error):
                raise BootFailure(f"the API server refused the node: {error}") from error
            if error.status != 409:
                raise
            node = self._api.request("GET", machine.path)
            if node["spec"].get("providerID") != manifests.provider_id(instance):
                raise
        self._admission.saw(node)
        machine.devices = self.extra_devices | devices(
            instance.info, instance.launch_data, manifest["status"]["nodeInfo"]["operatingSystem"]
        )
        machine.needs_device_plugin = bool(machine.devices) and addons.has_device_plugin(self._api)
        machine.expect_devices(time.monotonic() + self.device_seconds)
        machine.node_uid = node["metadata"]["uid"]
        self._registered[machine.name] = machine
        self._removed.discard(machine.name)
        self._pods.revisit(machine.name)
        log.info("%s joined as %s", instance.id, machine.name)
        self._heartbeat(machine)

    def _heartbeat(self, machine: Machine) -> None:
        self._start_plugins(machine, time.monotonic())
        machine.renew_lease(self._api, time.monotonic())
        machine.due = min(machine.lease_at, machine.next_plugin_at(time.monotonic()))

    def _start_plugins(self, machine: Machine, now: float) -> None:
        if machine.network_at is not None:
            if now < machine.network_at:
                return
            self._pods.revisit(machine.name)
            if not any(pod.network_plugin and pod.phase == "Running" for pod in self._pods.on(machine.name)):
                return
            machine.patch_status(self._api, {"conditions": [manifests.condition("Ready", "True", "KubeletReady")]})
            machine.network_started(now, self.device_seconds)
        machine.start_drivers(self._api, now, gpus_by_dra=self.gpus_by_dra)

    def _shut_down(self, machine: Machine) -> None:
        if machine.node_uid and not machine.silent:
            machine.patch_status(
                self._api, {"conditions": [manifests.condition("Ready", "Unknown", "NodeStatusUnknown")]}
            )
            machine.silent = True
        # The cloud controller keeps the node of an instance that is only stopped.
        if machine.instance.state != "terminated":
            return
        node = self._api.if_found("GET", machine.path) if machine.node_uid else None
        if node and node["metadata"]["uid"] == machine.node_uid:
            if "deletionTimestamp" not in node["metadata"]:
                self._api.if_found("DELETE", machine.path, {"preconditions": {"uid": machine.node_uid}})
            # A finalizer may hold the node. Look again, since its pods are collected only once it has gone.
            machine.due = time.monotonic() + RETRY_SECONDS
            for pod in self._pods.on(machine.name):
                if pod.phase != "Pending":
                    self._pods.finish(pod)
            return
        del self._machines[machine.instance.id]
        if self._registered.get(machine.name) is machine:
            del self._registered[machine.name]
            self._removed.add(machine.name)
            self._pods.revisit(machine.name)

    def _sync_pod(self, pod: BoundPod) -> bool:
        machine = self._registered.get(pod.node)
        running = machine is not None and not machine.silent
        try:
            if pod.node in self._removed or (running and pod.deleting):
                self._pods.finish(pod)
            elif machine and running and pod.phase == "Pending":
                if not self._admission.admits(pod, machine.node_uid):
                    self._pods.reject(pod)
                elif self._can_start(machine, pod):
                    self._pods.start(pod)
                    machine.pod_started(pod, time.monotonic() + self._spread(self.device_seconds, pod.uid))
            elif machine and running and not machine.failing and pod.phase == "Running" and pod.marked_unready:
                # The node controller can act on a node's old state, and a real kubelet puts its own status back.
                self._pods.start(pod)
        except ApiError as error:
            log.warning("pod %s: %s", pod.path, error)
            self._pods.revisit(pod.node)
            return False
        return True

    def _can_start(self, machine: Machine, pod: BoundPod) -> bool:
        if machine.network_at is not None:
            return pod.host_network and machine.network_at <= time.monotonic()
        return not machine.realistic or self._volumes.mountable(pod)
