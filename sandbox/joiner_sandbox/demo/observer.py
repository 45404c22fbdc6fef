"""What the demo shows, read from the API server and the AWS stand-in rather than from Joiner's own accounts."""

import threading
import time
from collections import Counter
from dataclasses import dataclass

from joiner.api.base import Json
from joiner_sandbox.sandbox import Sandbox

_PODS = "/api/v1/namespaces/default/pods"
_STAGES = ("Launched", "Registered", "Initialized")


@dataclass(frozen=True)
class Machine:
    instance: str
    instance_type: str
    zone: str
    capacity_type: str
    price: float
    claim: str
    stage: str
    pods: int


@dataclass(frozen=True)
class Snapshot:
    pending: int
    running: int
    claims: int
    nodes: int
    machines: tuple[Machine, ...]

    @property
    def price(self) -> float:
        return sum(machine.price for machine in self.machines)


class Observer:
    def __init__(self, sandbox: Sandbox, stopped: threading.Event) -> None:
        self._sandbox = sandbox
        self._unschedulable: list[float] = []
        self._launches: list[float] = []
        self._launched: set[str] = set()
        sandbox.cloud.on_instance_change(lambda instance: self._note_launch(instance.id))
        threading.Thread(target=self._follow_pods, args=[stopped], daemon=True).start()

    def snapshot(self) -> Snapshot:
        api = self._sandbox.api
        pods = [pod for pod in api.items(_PODS) if "deletionTimestamp" not in pod["metadata"]]
        running = Counter(pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running")
        claims = api.items("/apis/karpenter.sh/v1/nodeclaims")
        by_instance = {claim.get("status", {}).get("providerID", "").rpartition("/")[2]: claim for claim in claims}
        machines = tuple(
            Machine(
                instance=instance.id,
                instance_type=instance.instance_type,
                zone=instance.zone,
                capacity_type=instance.capacity_type,
                price=instance.price,
                claim=by_instance[instance.id]["metadata"]["name"] if instance.id in by_instance else "",
                stage=_stage(by_instance.get(instance.id)),
                pods=running[instance.private_dns_name],
            )
            for instance in self._sandbox.cloud.instances()
        )
        nodes = len(api.items("/api/v1/nodes"))
        return Snapshot(len(pods) - running.total(), running.total(), len(claims), nodes, machines)

    def seconds_to_launch(self, since: float) -> float | None:
        """From the first unschedulable pod after `since`, a monotonic time, to the next new instance."""
        stuck = next((moment for moment in self._unschedulable if moment >= since), None)
        launch = next((moment for moment in self._launches if stuck and moment >= stuck), None)
        return launch - stuck if stuck and launch else None

    def _note_launch(self, instance_id: str) -> None:
        if instance_id not in self._launched:
            self._launched.add(instance_id)
            self._launches.append(time.monotonic())

    def _follow_pods(self, stopped: threading.Event) -> None:
        # A condition's own timestamp is only good to the second.
        for kind, pod in self._sandbox.api.follow(_PODS, "", stopped):
            conditions = pod["status"].get("conditions", []) if kind == "MODIFIED" else []
            if any(condition.get("reason") == "Unschedulable" for condition in conditions):
                self._unschedulable.append(time.monotonic())


def _stage(claim: Json | None) -> str:
    if claim is None:
        return "Launching"
    if "deletionTimestamp" in claim["metadata"]:
        return "Terminating"
    reached = {each["type"] for each in claim["status"].get("conditions", []) if each["status"] == "True"}
    return next((stage for stage in reversed(_STAGES) if stage in reached), "Launching")
