"""Whatever the API server can store is read or set aside, and the rules still serve everything else."""

import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from joiner.api import labels
from joiner.api.capacitybuffer import CapacityBuffer
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod, PodStatus
from joiner.api.k8s.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment
from joiner.api.k8s.workloads import DaemonSet, LimitRange, Namespace, PodDisruptionBudget, RuntimeClass, TemplateHolder
from joiner.api.leases import Lease
from joiner.api.nodeclaim import AnyClaim, NodeClaim
from joiner.api.nodeclass.model import ClassOutline, EC2NodeClass
from joiner.api.nodeoverlay import NodeOverlay
from joiner.api.nodepool import NodePool
from joiner.api.pauses import ConfigMap, Pauses
from joiner.api.surge import Deployment
from joiner.disruption.drain import next_step
from joiner.disruption.expiration import overdue
from joiner.disruption.methods import compute_commands
from joiner.disruption.repair import repairs
from joiner.kube.errors import Unreadable
from joiner.kube.pages import parse
from joiner.provisioning import demand
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.buffers import Buffer, Fault, reference_of
from joiner.state.eviction import Deadlines
from joiner_cli.operate import status_report
from joiner_cli.operate.explanation import Event
from joiner_cli.operate.view import View
from joiner_cli.stack import Stack
from tests.disruption import fleet
from tests.kube.odd_objects import stored_variants
from tests.scheduling.manifests import EBS, mounts
from tests.support import plain
from tests.support.builders import daemon_set, expression, pod_spec
from tests.support.context import install_crds
from tests.support.manifests import SAMPLES
from tests.support.plain import NOW

TUNING, STACK = Tuning(), Stack()
NAMED = {"name": "odd", "namespace": "default"}
SELECTOR = {"matchLabels": {"app": "odd"}}
DISK = {"accessModes": ["ReadWriteOnce"], "storageClassName": "odd"}
SIZED = {"resources": {"requests": {"storage": "1Gi"}}}
BOUND = {"matchExpressions": [expression("size", "Gt", "1")]}
POD = pod_spec(
    affinity={
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": BOUND}]}
    },
    tolerations=[{"key": "a", "operator": "Equal", "value": "a"}],
    initContainers=[{"name": "sidecar", "image": "app", "restartPolicy": "Always"}],
    volumes=[{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": DISK | SIZED}}}],
)
RUNNING = {
    "phase": "Running",
    "startTime": "2020-01-01T00:00:00Z",
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
    "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}],
}
WORKLOAD = {"selector": SELECTOR, "template": {"metadata": {"labels": {"app": "odd"}}, "spec": pod_spec("100m")}}
USUAL = {
    Pod: {"metadata": NAMED | {"annotations": {labels.DO_NOT_DISRUPT: "1s"}}, "spec": POD, "status": RUNNING},
    Node: plain.node("a").wire() | {"metadata": {"name": "node-a"}},
    DaemonSet: {"metadata": NAMED, "spec": WORKLOAD},
    Deployment: {"metadata": NAMED, "spec": WORKLOAD | {"replicas": 0}},
    PodDisruptionBudget: {"metadata": NAMED, "spec": {"selector": SELECTOR}},
    Namespace: {"metadata": {"name": "odd"}},
    LimitRange: {"metadata": NAMED, "spec": {"limits": [{"type": "Container"}]}},
    RuntimeClass: {"metadata": {"name": "odd"}, "handler": "odd"},
    PersistentVolumeClaim: {"metadata": NAMED, "spec": DISK | SIZED},
    PersistentVolume: {
        "metadata": {"name": "odd"},
        "spec": DISK | {"capacity": {"storage": "1Gi"}, "csi": {"driver": EBS, "volumeHandle": "vol-1"}},
    },
    StorageClass: {"metadata": {"name": "odd"}, "provisioner": EBS, "volumeBindingMode": "WaitForFirstConsumer"},
    CSINode: {"metadata": {"name": "node-a"}, "spec": {"drivers": [{"name": EBS, "nodeID": "i-a"}]}},
    VolumeAttachment: {
        "metadata": {"name": "odd"},
        "spec": {"attacher": EBS, "nodeName": "node-a", "source": {"persistentVolumeName": "odd"}},
    },
    Lease: {"metadata": NAMED, "spec": {"holderIdentity": "a", "renewTime": "2020-01-01T00:00:00.000000Z"}},
    ConfigMap: {"metadata": NAMED},
    Event: {"metadata": NAMED, "involvedObject": NAMED},
    NodeClaim: SAMPLES["claim"] | {"status": fleet.claim("a").wire()["status"]},
    NodePool: SAMPLES["pool"],
    EC2NodeClass: SAMPLES["class"],
    NodeOverlay: SAMPLES["overlay"],
    CapacityBuffer: SAMPLES["buffer"] | {"metadata": NAMED},
}
FIELDS = {
    DaemonSet: "daemon_sets",
    PodDisruptionBudget: "disruption_budgets",
    Namespace: "namespaces",
    LimitRange: "limit_ranges",
    RuntimeClass: "runtime_classes",
    PersistentVolumeClaim: "volume_claims",
    PersistentVolume: "volumes",
    StorageClass: "storage_classes",
    CSINode: "csi_nodes",
}


@pytest.fixture(scope="module")
def kube(control_plane):
    return install_crds(control_plane)


def usual_cluster():
    """Node `a` has a workload, `b` is empty, and the pod `web` needs a larger one than either."""
    web = plain.pod("web", None, containers=pod_spec("5")["containers"])
    pods = [web, plain.pod("db", app="odd", volumes=mounts("odd"))]
    cluster = fleet.snapshot(
        [fleet.claim("a", drifted=True), fleet.claim("b")],
        pods,
        fleet.pool(policy="WhenEmptyOrUnderutilized", switches={"joiner/repair": "true"}),
    )
    storage = {FIELDS[kind]: [kind.model_validate(USUAL[kind])] for kind in (PersistentVolumeClaim, StorageClass)}
    return replace(cluster, **storage)


def clusters_with(obj, cluster):
    match obj:
        case Pod():
            owned = obj.metadata.owner_references or plain.pod("odd").metadata.owner_references
            obj = obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"owner_references": owned})})
            # A new pod has no status yet, and the rules would pass over it.
            status = obj.status if obj.metadata.resource_version else PodStatus.model_validate(RUNNING)
            for node in ("", "node-a"):
                spec = obj.spec.model_copy(update={"node_name": node})
                placed = obj.model_copy(update={"spec": spec, "status": status})
                yield replace(cluster, pods=[*cluster.pods, placed])
        case Node():
            yield replace(cluster, nodes=[obj, *cluster.nodes[1:]])
        case NodeClaim():
            owned = obj.metadata.model_copy(update={"labels": cluster.claims[0].labels})
            yield replace(cluster, claims=[obj.model_copy(update={"metadata": owned}), *cluster.claims[1:]])
        case NodePool():
            owned = cluster.claims[0].metadata.model_copy(update={"labels": {labels.NODE_POOL: "other"}})
            other = obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"name": "other"})})
            idle = {} if other.node_class_name in cluster.supply.types else {"other": "it has no class"}
            supply = replace(cluster.supply, pools={**cluster.supply.pools, "other": other}, cannot_launch=idle)
            claims = [cluster.claims[0].model_copy(update={"metadata": owned}), *cluster.claims[1:]]
            yield replace(cluster, supply=supply, claims=claims)
        case LimitRange():
            yield replace(cluster, limit_ranges=[obj], daemon_sets=[daemon_set(containers=[{}])])
        case RuntimeClass():
            yield replace(cluster, runtime_classes=[obj], daemon_sets=[daemon_set(runtimeClassName="odd")])
        case NodeOverlay():
            yield replace(cluster, supply=cluster.supply.with_overlays([obj]))
        case CapacityBuffer():
            fault = found if isinstance(found := reference_of(obj), Fault) else None
            shape = TemplateHolder.model_validate(
                {"template": {"spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]}}}
            )
            yield replace(cluster, supply=cluster.supply.with_buffers([Buffer(obj, fault or shape)]))
        case _ if type(obj) in FIELDS:
            yield replace(cluster, **{FIELDS[type(obj)]: [obj]})
        case Lease():
            obj.lately_held(NOW)
        case ConfigMap():
            Pauses.read(obj)


def judge(obj, cluster):
    plan = solve(demand.problem(cluster, timedelta(0)))
    assert "web" not in [each.pod.name for each in plan.unschedulable]
    going = [state_node.name for move in compute_commands(cluster, TUNING).approved for state_node in move.state_nodes]
    if obj.unreadable and isinstance(obj, Node | Pod) and (isinstance(obj, Node) or cluster.pods[-1].spec.node_name):
        assert "a" not in going
        assert "a" not in plan.existing
    assert isinstance(obj, Node) or not repairs(cluster, {})
    overdue(cluster)
    for state_node in cluster.state_nodes.values():
        next_step(state_node.pods, Deadlines(NOW), NOW)
        next_step(state_node.pods, Deadlines.of(state_node.claim), NOW)
    json.dumps(status_report.report(View(cluster, stack=STACK)), allow_nan=False)


@pytest.mark.parametrize("kind", USUAL, ids=lambda kind: kind.KIND)
def test_no_object_that_the_server_stores_stops_the_others(kube, kind):
    stored, failures, cluster = list(stored_variants(kube, kind, USUAL[kind])), {}, usual_cluster()
    judged = set()
    for data in stored:
        try:
            for outline in {NodeClaim: [AnyClaim], EC2NodeClass: [ClassOutline]}.get(kind, ()):
                assert not parse(outline, data).unreadable
            obj = parse(kind, data)
            # Most differ only in a field that the model does not read, and the rules are pure.
            if (seen := _as_the_rules_see(obj)) not in judged:
                judged.add(seen)
                for each in clusters_with(obj, cluster):
                    judge(obj, each)
        except Exception as error:
            # These two are left out whole, and say so in their status.
            if not (isinstance(error, Unreadable) and kind in (NodePool, EC2NodeClass)):
                failures.setdefault(_place(error), _short(data))

    assert len(stored) > 50
    assert not failures, "\n\n".join(f"{place}\n{data}" for place, data in failures.items())


def _as_the_rules_see(obj):
    assigned = {
        "uid": "",
        "creation_timestamp": None,
        "resource_version": bool(obj.metadata.resource_version),
    }
    return repr(obj.model_copy(update={"metadata": obj.metadata.model_copy(update=assigned)}))


def _place(error):
    trace = error.__traceback__
    while trace.tb_next:
        trace = trace.tb_next
    return f"{type(error).__name__} at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}"


def _short(data):
    obj = json.loads(data)
    obj["metadata"].pop("managedFields", None)
    return re.sub("9{30,}", "9...9", json.dumps(obj))
