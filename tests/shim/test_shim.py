"""The shim as a process, under its own RBAC on a real control plane."""

import json
import signal
import subprocess
import sys

import pytest

import joiner_shim
from joiner.api import manifests
from joiner.api.messages import LifecycleHint, ProvisionHint, ShimHeartbeat
from joiner.kube.client import connect_kubeconfig
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.shim import mount
from joiner_shim.subjects import SUBJECTS
from joiner_shim.watches import Watcher
from tests.support.waiting import await_served, until

pytestmark = pytest.mark.slow

PODS = "/api/v1/namespaces/default/pods"
NODES = "/api/v1/nodes"
POOLS = "/apis/karpenter.sh/v1/nodepools"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
CLASSES = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"
OURS = {"karpenter.sh/nodepool": "default"}
CLAIM_SPEC = {"requirements": [], "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "a"}}
CLASS_SPEC = {
    "role": "node",
    "amiSelectorTerms": [{"alias": "al2023@latest"}],
    "subnetSelectorTerms": [{"id": "subnet-1"}],
    "securityGroupSelectorTerms": [{"id": "sg-1"}],
}


class Cluster:
    def __init__(self, plane):
        self.plane = plane
        self.kube = connect_kubeconfig(plane.kubeconfig)

    def get(self, path):
        return json.loads(self.kube.request("GET", path))

    def create(self, path, name, body, **metadata):
        return json.loads(self.kube.request("POST", path, body=body | {"metadata": {"name": name, **metadata}}))

    def patch(self, path, changes):
        self.kube.request("PATCH", path, body=changes, content_type="application/merge-patch+json")

    def delete(self, path):
        self.kube.request("DELETE", path)

    def pod(self, name, **metadata):
        spec = {"containers": [{"name": "app", "image": "app"}], "nodeSelector": {"nowhere": "true"}}
        self.create(PODS, name, {"spec": spec}, **metadata)
        until(lambda: self.get(f"{PODS}/{name}")["status"].get("conditions"), f"the scheduler to refuse {name}")

    def node(self, name, labels):
        self.create(NODES, name, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, labels=labels)
        until(lambda: not self.get(f"{NODES}/{name}")["spec"].get("taints"), f"{name} to lose its not-ready taint")

    def custom(self, path, kind, name, spec, **metadata):
        api_version = path.removeprefix("/apis/").rpartition("/")[0]
        self.create(path, name, {"apiVersion": api_version, "kind": kind, "spec": spec}, **metadata)

    def pool(self, name):
        self.custom(POOLS, "NodePool", name, {"template": {"spec": CLAIM_SPEC}})


class Shim:
    def __init__(self, cluster, cloud, folder):
        self.cluster, self.cloud, self.folder = cluster, cloud, folder
        self.process = None
        self._markers = 0
        self._heard = []
        pod = cluster.get("/apis/apps/v1/namespaces/kube-system/deployments/joiner-shim")["spec"]["template"]["spec"]
        mount(pod, cluster.get("/api/v1/namespaces/kube-system/configmaps/joiner-shim")["data"], folder)
        (folder / "ca.crt").write_text(cluster.plane.ca_file.read_text())
        self.issue_token()
        queues = {name: cloud.client("sqs").create_queue(QueueName=name) for name in ("provisioning", "lifecycle")}
        self.variables = {f"JOINER_{name.upper()}_QUEUE_URL": queue["QueueUrl"] for name, queue in queues.items()} | {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(cluster.plane.port),
            "JOINER_SERVICE_ACCOUNT_DIR": str(folder),
        }
        cloud.queues.purge()

    def issue_token(self):
        token = self.cluster.plane.kubectl("create", "token", "joiner-shim", "--namespace=kube-system")
        (self.folder / "token").write_text(token)

    def start(self):
        self.spawn()
        self.wait_for_lists(1)

    def spawn(self):
        env = child_environment(self.cloud.credentials("shim") | self.variables)
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([sys.executable, self.folder / "shim.py"], env=env, stderr=log)

    def log(self):
        return (self.folder / "log").read_text()

    def wait_for_lists(self, count):
        until(lambda: all(self.log().count(f"watching {each.field}\n") >= count for each in SUBJECTS), "its lists")

    def hears(self, field, name):
        """Waits for the name, and returns all the names of that field since the last call."""

        def names():
            for queue, model in (("provisioning", ProvisionHint), ("lifecycle", LifecycleHint)):
                for message in self.cloud.queues.receive(queue):
                    self._heard.append(model.model_validate_json(message.body))
                    self.cloud.queues.delete(queue, message.receipt)
            return [each for hint in self._heard for each in getattr(hint, field, ())]

        until(lambda: name in names(), f"a hint for {name}")
        heard = names()
        self._heard = [hint.model_copy(update={field: ()}) if hasattr(hint, field) else hint for hint in self._heard]
        return heard

    def sent(self, field):
        """The names sent since the last call. A watch keeps order, so nothing earlier can follow a marker."""
        self._markers += 1
        marker = f"marker-{self._markers}"
        if field == "pods":
            self.cluster.pod(marker)
        elif field == "nodes":
            self.cluster.create(NODES, marker, {}, labels=OURS)
        elif field == "node_pools":
            self.cluster.pool(marker)
        heard = self.hears(field, f"default/{marker}" if field == "pods" else marker)
        return {name for name in heard if "marker" not in name}


@pytest.fixture(scope="module")
def cluster(control_plane):
    cluster = Cluster(control_plane)
    shim = manifests.Shim(joiner_shim.sources(), "us-east-1", "unused", "unused")
    for manifest in manifests.manifests(manifests.Rights(), shim, "tests"):
        cluster.kube.apply(manifest)
    await_served(cluster.kube)
    return cluster


@pytest.fixture
def stopped(cluster, cloud, tmp_path):
    shim = Shim(cluster, cloud, tmp_path)
    yield shim
    if shim.process:
        shim.process.kill()
        shim.process.wait()
        print(shim.log())
    for path in (PODS, NODES, POOLS, CLASSES):
        cluster.delete(path)


@pytest.fixture
def shim(stopped):
    stopped.start()
    return stopped


def test_an_unschedulable_pod_is_sent_once_but_not_a_daemons_or_the_shims_own(cluster, shim):
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}], "nodeSelector": {"nowhere": "true"}},
    }
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    daemons = cluster.create("/apis/apps/v1/namespaces/default/daemonsets", "daemons", {"spec": spec})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemons", "uid": daemons["metadata"]["uid"]}
    cluster.pod("daemon", ownerReferences=[owner])
    cluster.pod("shim", labels={"joiner/shim": "true"})
    cluster.pod("web")
    assert shim.sent("pods") == {"default/web"}

    cluster.patch(f"{PODS}/web", {"metadata": {"annotations": {"note": "changed"}}})
    cluster.delete(f"{PODS}/web")
    assert shim.sent("pods") == set()


def test_a_pool_is_sent_when_its_spec_changes_or_it_goes_but_not_for_its_status(cluster, shim):
    cluster.pool("general")
    assert shim.sent("node_pools") == {"general"}

    cluster.patch(f"{POOLS}/general/status", {"status": {"resources": {"cpu": "4"}}})
    assert shim.sent("node_pools") == set()
    cluster.patch(f"{POOLS}/general", {"spec": {"weight": 5}})
    assert shim.sent("node_pools") == {"general"}
    cluster.delete(f"{POOLS}/general")
    assert shim.sent("node_pools") == {"general"}


def test_a_class_is_sent_when_it_appears_and_when_it_starts_deleting(cluster, shim):
    cluster.custom(CLASSES, "EC2NodeClass", "held", CLASS_SPEC, finalizers=["karpenter.k8s.aws/termination"])
    assert shim.hears("node_classes", "held") == ["held"]

    cluster.delete(f"{CLASSES}/held")
    assert shim.hears("node_classes", "held") == ["held"]
    cluster.patch(f"{CLASSES}/held", {"metadata": {"finalizers": None}})


def test_a_claim_is_sent_only_when_it_starts_deleting(cluster, shim):
    for name in ("staying", "going"):
        cluster.custom(CLAIMS, "NodeClaim", name, CLAIM_SPEC, finalizers=["karpenter.sh/termination"])

    cluster.delete(f"{CLAIMS}/going")

    assert shim.hears("claims", "going") == ["going"]
    cluster.patch(f"{CLAIMS}/going", {"metadata": {"finalizers": None}})


def test_our_nodes_are_sent_on_each_transition_and_never_on_a_heartbeat(cluster, shim):
    cluster.node("theirs", {})
    cluster.node("ours", OURS)
    assert shim.sent("nodes") == {"ours"}
    node = f"{NODES}/ours"

    beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}
    cluster.patch(f"{node}/status", {"status": {"conditions": [beat]}})
    cluster.patch(node, {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
    assert shim.sent("nodes") == set()

    for transition in (
        lambda: cluster.patch(node, {"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}),
        lambda: cluster.patch(f"{node}/status", {"status": {"allocatable": {"nvidia.com/gpu": "1"}}}),
        lambda: cluster.delete(node),
        lambda: cluster.patch(f"{node}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        lambda: cluster.patch(node, {"metadata": {"finalizers": None}}),
    ):
        transition()
        assert shim.sent("nodes") == {"ours"}


def test_on_starting_it_sends_what_is_waiting_but_not_settled_nodes(cluster, stopped):
    cluster.pod("waiting")
    cluster.node("joining", OURS)
    cluster.node("settled", OURS | {"karpenter.sh/initialized": "true"})

    stopped.start()

    assert stopped.sent("pods") == {"default/waiting"}
    assert stopped.sent("nodes") == {"joining"}


def test_a_hint_outlasts_errors_from_sqs(cluster, cloud, shim):
    cloud.faults.fail("SendMessage", times=3)

    cluster.pod("web")

    assert shim.hears("pods", "default/web") == ["default/web"]
    assert shim.log().count("cannot send") == 3


def test_an_expired_watch_is_an_error_rather_than_silence(stopped, monkeypatch):
    for name, value in stopped.variables.items():
        monkeypatch.setenv(name, value)
    (pools,) = (subject for subject in SUBJECTS if subject.field == "nodePools")

    with pytest.raises(ConnectionError, match="410"):
        Watcher(pools, print)._watch("1")


def test_after_a_restart_and_with_a_new_token_it_sends_only_what_it_missed(cluster, shim):
    for name in ("unchanged", "removed"):
        cluster.pool(name)
    cluster.pod("unchanged")
    assert shim.sent("node_pools") == {"unchanged", "removed"}
    assert shim.sent("pods") == {"default/unchanged"}

    (shim.folder / "token").write_text("expired")
    cluster.plane.stop_api_server()
    until(lambda: all(f"lost the watch of {each.field}" in shim.log() for each in SUBJECTS), "the watches to break")
    cluster.plane.start_api_server()
    await_served(cluster.kube)
    cluster.delete(f"{POOLS}/removed")
    cluster.pool("added")
    shim.issue_token()
    shim.wait_for_lists(2)

    assert shim.sent("node_pools") == {"added", "removed"}
    assert shim.sent("pods") == set()


def test_it_sends_heartbeats_only_while_it_can_watch(cluster, cloud, stopped):
    stopped.variables["JOINER_HEARTBEAT_SECONDS"] = "0.05"
    (stopped.folder / "token").write_text("expired")
    stopped.spawn()
    until(lambda: stopped.log().count("lost the watch of pods") >= 3, "it to be refused")
    assert not cloud.queues.depth("lifecycle")

    stopped.issue_token()

    until(lambda: "sent a heartbeat" in stopped.log(), "a heartbeat")
    assert ShimHeartbeat.model_validate_json(cloud.queues.receive("lifecycle")[0].body)


def test_it_stops_cleanly_when_its_pod_is_deleted(shim):
    shim.process.send_signal(signal.SIGTERM)

    assert shim.process.wait(60) == 0


def test_it_names_the_settings_that_it_lacks():
    command = [sys.executable, "-m", "joiner_shim.shim"]

    done = subprocess.run(command, env=child_environment({}), capture_output=True, text=True)

    assert done.returncode == 1
    assert "JOINER_LIFECYCLE_QUEUE_URL" in done.stderr
