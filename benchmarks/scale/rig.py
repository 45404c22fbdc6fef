"""A sandbox with the stack's default settings, which can be made to look like a cluster of any size."""

import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from benchmarks.scale.facade import Facade
from benchmarks.scale.generated import Generated, Original
from joiner.api import labels
from joiner.api.base import Json
from joiner_sandbox.aws.ec2.instances import SimInstance
from joiner_sandbox.sandbox import Sandbox
from tests.support import cluster
from tests.support.releases import FIRST_RELEASE, checkout

_PATIENCE_SECONDS = 600
_MOST_IN_A_FLEET = 1000


class Rig:
    def __init__(self, sandbox: Sandbox, api: Facade, profiles: Path | None) -> None:
        self.sandbox, self.api, self.profiles = sandbox, api, profiles

    @cached_property
    def release(self) -> Path:
        """A checkout of the release that ratios are to."""
        return checkout(FIRST_RELEASE, self.sandbox.directory / "release")

    def empty(self) -> None:
        """A pool of the c, m and r families, a class, and no node. Functions talk to the real API server."""
        self.sandbox.reset()
        wanted = cluster.one_of(labels.INSTANCE_CATEGORY, "c", "m", "r"), cluster.one_of(labels.ARCH, "amd64")
        self.sandbox.apply(
            [cluster.node_class(), cluster.pool("default", *wanted, disruption={"consolidateAfter": "1m"})]
        )

    def populate(self, nodes: int, pods_per_node: int) -> Generated:
        """Afterwards the sandbox's own functions are paused, and no new instance joins."""
        self.empty()
        sandbox = self.sandbox
        originals = self._launch_originals()
        requests = [call.params for call in sandbox.cloud.calls_to("CreateFleet")]
        sandbox.kubectl("delete", "deployments", "--all")
        sandbox.wait_until(lambda: not cluster.pods(sandbox), _PATIENCE_SECONDS, "the first pods to go")
        sandbox.kubectl("delete", "nodeclaims", "--all", "--wait=false")
        cluster.await_nothing_left(sandbox, _PATIENCE_SECONDS)
        sandbox.stop_shim()
        cluster.by_hand(sandbox, "provision", "lifecycle", "interruption")
        sandbox.kubelets.boot_seconds = float("inf")
        for index, request in enumerate(requests):
            self._repeat(request, len(range(index, nodes, len(requests))))
        generated = Generated([(originals[_place(each)], each) for each in sandbox.cloud.instances()], pods_per_node)
        self.api.show(generated)
        sandbox.cloud.set_cluster(self.api.url, sandbox.control_plane.ca_file.read_text())
        sandbox.lambdas.make_cold()
        sandbox.cloud.queues.purge()
        return generated

    def add_pod(self) -> str:
        """One that fits on no node, not even on those that were launched for the others."""
        name = f"lone-{uuid.uuid4().hex[:8]}"
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "3", "memory": "4Gi"}}}
        pod = {"metadata": {"name": name}, "spec": {"containers": [container]}}
        self.sandbox.api.request("POST", "/api/v1/namespaces/default/pods", pod)
        return name

    def remove_lone_pods(self) -> None:
        """And their claims. Pods that keep coming are a ramp, and the next would find a node bought ahead for it."""
        self.sandbox.api.request("DELETE", "/api/v1/namespaces/default/pods")
        self.sandbox.api.request("DELETE", "/apis/karpenter.sh/v1/nodeclaims")

    def await_unschedulable(self, count: int | None = None) -> None:
        def done() -> bool:
            pods = cluster.pods(self.sandbox)
            time.sleep(len(pods) / 1000)
            return count in (None, len(pods)) and all(pod.unschedulable_since for pod in pods)

        self.sandbox.wait_until(done, _PATIENCE_SECONDS, "the pods to be unschedulable")

    def hint_for_a_new_pod(self) -> Json:
        self.add_pod()
        self.await_unschedulable()
        return dict(cluster.provision_event(self.sandbox))

    def take_messages(self, queue: str) -> list[Json]:
        """Empties the queue, and returns an event for each message, delayed or not."""
        queues, name = self.sandbox.cloud.queues, self.sandbox.storage.queue_name(queue)
        events = [cluster.sqs_event(self.sandbox, queue, message.body) for message in queues.peek(name)]
        queues.purge(name)
        return events

    def _launch_originals(self) -> dict[tuple[str, str], Original]:
        sandbox = self.sandbox
        zones = list(sandbox.cloud.network.subnet_ids)
        sandbox.apply(cluster.deployment(zone, 1, "15", "50Gi", nodeSelector={labels.ZONE: zone}) for zone in zones)
        cluster.await_running(sandbox, len(zones), timeout=_PATIENCE_SECONDS)
        cluster.await_settled(sandbox, _PATIENCE_SECONDS)
        nodes = {each["spec"]["providerID"]: each for each in sandbox.api.items("/api/v1/nodes")}
        places = {each.id: _place(each) for each in sandbox.cloud.instances()}
        return {
            places[claim["metadata"]["labels"][labels.INSTANCE_ID]]: Original(
                claim, nodes[claim["status"]["providerID"]]
            )
            for claim in sandbox.api.items("/apis/karpenter.sh/v1/nodeclaims")
        }

    def _repeat(self, request: Json, count: int) -> None:
        for start in range(0, count, _MOST_IN_A_FLEET):
            size = {"TotalTargetCapacity": min(count - start, _MOST_IN_A_FLEET)}
            again = {"TargetCapacitySpecification": request["TargetCapacitySpecification"] | size}
            self.sandbox.cloud.client("ec2").create_fleet(**request | again | {"ClientToken": uuid.uuid4().hex})


def _next_version(sandbox: Sandbox) -> int:
    made = sandbox.api.request("POST", "/api/v1/namespaces/default/configmaps", {"metadata": {"generateName": "v-"}})
    return int(made["metadata"]["resourceVersion"])


def _place(instance: SimInstance) -> tuple[str, str]:
    return instance.instance_type, instance.zone


@contextmanager
def started(profiles: Path | None = None) -> Iterator[Rig]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Sandbox(Path(directory), sweep_seconds=None, boot_seconds=0.3) as sandbox,
        Facade(sandbox.control_plane, partial(_next_version, sandbox)) as api,
    ):
        yield Rig(sandbox, api, profiles)
