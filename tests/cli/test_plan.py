from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from joiner.catalog.catalog import bundled
from joiner.files.text import File
from joiner_cli.inputs import manifests_in
from joiner_cli.offline.snapshot import snapshot_of
from tests.support.builders import expression, pod_spec
from tests.support.commands import a_class, a_pool, as_json, joiner, owned_by, thing, workload
from tests.support.shared import SHARED

ZONE = "topology.kubernetes.io/zone"


@pytest.fixture
def plan(tmp_path):
    prices = tmp_path / "prices.csv"
    prices.write_text("instanceType,pricePerHour\nm5.large,0.1\nm5.2xlarge,0.5\n")

    def plan(*objects, pool=None):
        return as_json("plan", "--prices", prices, given=[a_class(), pool or a_pool(), *objects])

    return plan


def placed(plan):
    return sorted(pod for node in plan["nodes"] + plan["existingNodes"] for pod in node["pods"])


def node(name, cpu, **labels):
    return thing("Node", name, {"labels": labels}, status={"allocatable": {"cpu": cpu, "memory": "64Gi", "pods": 20}})


def selecting(wanted, field="matchExpressions"):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{field: [wanted]}]}}
    return thing("Pod", "a", spec=pod_spec(affinity={"nodeAffinity": required}))


def test_the_json_says_what_to_launch_and_what_cannot_run(plan):
    big = workload("Deployment", "big", pod_spec(cpu="500"), {"namespace": "team"})
    found = plan(workload("Deployment", "web"), workload("DaemonSet", "agent", pod_spec("100m", "100Mi")), big)

    (new,), (stuck,) = found["nodes"], found["unschedulable"]
    assert (new["name"], new["nodePool"], new["instanceType"]) == ("default-0", "default", "m5.large")
    assert (new["capacityType"], new["pricePerHour"], found["pricePerHour"]) == ("on-demand", 0.1, 0.1)
    assert (new["pods"], new["allocatable"]["cpu"], new["requests"]["cpu"]) == (["default/web-0"], "1930m", "1100m")
    assert new["labels"][ZONE] == new["zone"]
    assert stuck["pod"] == "team/big-0"
    assert "cpu" in stuck["reason"]
    assert found["existingNodes"] == []


def test_the_table_has_bars_the_monthly_cost_and_the_reasons():
    pool = a_pool("default", expression("node.kubernetes.io/instance-type", "In", "m5.large"))
    loads = [workload("Deployment", "web"), workload("Deployment", "big", pod_spec(cpu="9"), replicas=5)]
    result = joiner("plan", given=[a_class(), pool, *loads])

    assert result.exit_code == 0
    assert "███░░  52%" in result.stdout
    assert max(map(len, result.stdout.splitlines()[:5])) <= 80
    assert "$0.098 an hour, $71.68 a month" in result.stdout
    assert "5 pods cannot run:\n  default/big-0 and 4 like it\n    NodePool default: " in result.stdout


def cron(name, **spec):
    return thing("CronJob", name, spec={"jobTemplate": {"spec": workload("Job", name, parallelism=2)["spec"]}, **spec})


_SCALER = {"scaleTargetRef": {"kind": "Deployment", "name": "a"}, "minReplicas": 3}
_WORKLOADS = {
    "pod": ([thing("Pod", "a", spec=pod_spec())], ["a"]),
    "finished-pod": ([thing("Pod", "a", spec=pod_spec(), status={"phase": "Succeeded"})], []),
    "scaled-to-zero": ([workload("Deployment", "a", replicas=0)], []),
    "autoscaled": ([workload("Deployment", "a"), thing("HorizontalPodAutoscaler", "a", spec=_SCALER)], [0, 1, 2]),
    "replica-set": ([workload("ReplicaSet", "a", replicas=2)], [0, 1]),
    "replication-controller": ([workload("ReplicationController", "a", replicas=2)], [0, 1]),
    "stateful-set": ([workload("StatefulSet", "a", replicas=2, ordinals={"start": 5})], [5, 6]),
    "job": ([workload("Job", "a", parallelism=5, completions=2)], [0, 1]),
    "suspended-job": ([workload("Job", "a", suspend=True)], []),
    "cron-job": ([cron("a"), cron("b", suspend=True)], [0, 1]),
    "running-cron-job": ([cron("b"), workload("Job", "a", metadata=owned_by("CronJob", "b"))], [0]),
    "same-name": ([workload("Job", "a"), workload("Deployment", "a")], [0, 1]),
    "applied-twice": ([workload("Deployment", "a", replicas=3), workload("Deployment", "a")], [0]),
}


@pytest.mark.parametrize(("objects", "names"), _WORKLOADS.values(), ids=_WORKLOADS)
def test_each_kind_of_workload_makes_its_pods(plan, objects, names):
    found = plan(*objects)
    assert placed(found) == [f"default/a-{each}" if isinstance(each, int) else f"default/{each}" for each in names]
    assert found["unschedulable"] == []


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_a_saved_cluster_counts_each_replica_once_and_fills_its_nodes_first(plan, with_replica_set):
    between = workload("ReplicaSet", "web-5d8", metadata=owned_by("Deployment", "web"), replicas=3)
    found = plan(
        node("old", "3"),
        workload("DaemonSet", "agent", pod_spec("500m")),
        workload("Deployment", "web", replicas=3),
        *([between] if with_replica_set else []),
        thing("Pod", "web-5d8-x", owned_by("ReplicaSet", "web-5d8"), spec=pod_spec(nodeName="old")),
    )
    assert placed(found) == ["default/web-0", "default/web-1"]
    assert [(each["name"], len(each["pods"])) for each in found["existingNodes"]] == [("old", 1)]


def test_a_pools_node_counts_against_its_limits_with_or_without_a_claim(plan):
    pool, old = a_pool(limits={"cpu": "3"}), node("old", "2", **{"karpenter.sh/nodepool": "default"})
    ready = [{"type": "Initialized", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}]
    claim = thing(
        "NodeClaim", "default-x", old["metadata"] | {"name": "default-x"}, spec=pool["spec"]["template"]["spec"]
    )
    claim |= {
        "apiVersion": "karpenter.sh/v1",
        "status": {"nodeName": "old", "capacity": {"cpu": 2}, "conditions": ready},
    }
    for existing in ([old], [old, claim]):
        found = plan(*existing, workload("Deployment", "web", replicas=3), pool=pool)
        assert found["nodes"] == []
        assert [(each["name"], len(each["pods"])) for each in found["existingNodes"]] == [("old", 2)]
        assert "limit" in found["unschedulable"][0]["reason"]


def test_limit_ranges_and_runtime_classes_add_to_requests(plan):
    ranged = thing("LimitRange", "r", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "700m"}}]})
    runtime = thing("RuntimeClass", "kata", overhead={"podFixed": {"cpu": "250m"}})
    bare = {"containers": [{"name": "main"}]}
    elsewhere = thing("Pod", "b", {"namespace": "other"}, spec=bare)
    (new,) = plan(ranged, runtime, thing("Pod", "a", spec=bare | {"runtimeClassName": "kata"}), elsewhere)["nodes"]
    assert new["requests"]["cpu"] == "950m"


def test_the_pod_of_higher_priority_gets_the_last_room(plan):
    urgent = thing("Pod", "z", spec=pod_spec("1100m", priorityClassName="urgent"))
    others = [thing("PriorityClass", "urgent", value=10), thing("Pod", "a", spec=pod_spec("1500m"))]
    assert placed(plan(urgent, *others, pool=a_pool(limits={"cpu": "2"}))) == ["default/z"]


def test_a_stateful_sets_replica_follows_its_volume_or_else_the_default_class(plan):
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    only_c = [{"matchLabelExpressions": [{"key": ZONE, "values": ["us-east-1c"]}]}]
    in_b = {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression(ZONE, "In", "us-east-1b")]}]}}
    found = plan(
        workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": {}}]),
        thing("StorageClass", "gp3", default, provisioner="ebs.csi.aws.com", allowedTopologies=only_c),
        thing("PersistentVolume", "pv", spec={"nodeAffinity": in_b, "claimRef": {"name": "data-db-0"}}),
    )
    zones = {pod: each["zone"] for each in found["nodes"] for pod in each["pods"]}
    assert zones == {"default/db-0": "us-east-1b", "default/db-1": "us-east-1c"}


def test_a_gated_pod_and_a_missing_class_are_explained(plan):
    gated = thing("Pod", "gated", spec=pod_spec(schedulingGates=[{"name": "example.com/quota"}]))
    assert "example.com/quota" in plan(gated)["unschedulable"][0]["reason"]
    (stuck,) = as_json("plan", given=[a_pool(), workload("Deployment", "web")])["unschedulable"]
    assert "EC2NodeClass default does not exist" in stuck["reason"]


def test_a_class_saved_from_another_region_is_planned_in_its_own_zones():
    saved = a_class() | {"status": {"subnets": [{"id": "subnet-1", "zone": "eu-west-1b"}]}}
    (new,) = as_json("plan", given=[saved, a_pool(), workload("Deployment", "web")])["nodes"]
    assert (new["zone"], new["labels"]["topology.kubernetes.io/region"]) == ("eu-west-1b", "eu-west-1")


@pytest.mark.parametrize(("terms", "allowed"), [({"minAvailable": 3}, 0), ({"maxUnavailable": "34%"}, 2)])
def test_a_disruption_budget_gets_the_status_that_kubernetes_would_give_it(terms, allowed):
    budget = thing("PodDisruptionBudget", "web", spec={"selector": {"matchLabels": {"app": "web"}}, **terms})
    text = yaml.safe_dump_all(
        [node("old", "4"), workload("Deployment", "web", pod_spec(nodeName="old"), replicas=3), budget]
    )
    snapshot = snapshot_of(manifests_in(File("in"), text), bundled(), datetime.now(UTC))
    assert snapshot.disruption_budgets[0].status.disruptions_allowed == allowed


_TOLERANT = pod_spec(tolerations=[{"operator": "exists"}])
_WRONG = {
    "quantity": (workload("Job", "a", pod_spec(memory="1GB")), "Job/a: spec.template.spec.containers[0].resources"),
    "negative": (thing("Pod", "a", spec=pod_spec(cpu="-1")), "requests.cpu: must not be negative"),
    "operator": (thing("Pod", "a", spec=_TOLERANT), "tolerations[0].operator: must be one of"),
    "no-key": (thing("Pod", "a", spec=pod_spec(tolerations=[{"effect": "NoSchedule"}])), "must be Exists"),
    "no-values": (selecting(expression("team", "NotIn")), "[0].values: must not be empty with NotIn"),
    "values": (selecting(expression("team", "Exists", "a")), "[0].values: must be empty with Exists"),
    "bound": (selecting(expression("memory", "Gt", "8Gi")), "[0].values: must be one whole number"),
    "field": (selecting(expression("metadata.name", "Exists"), "matchFields"), "must be one of In, NotIn"),
    "no-containers": (thing("Pod", "a"), "spec.containers: is required"),
    "replicas": (workload("Deployment", "a", replicas=2**31), "spec.replicas: takes the plan past its limit"),
    "pool": (a_pool(weight=0), "NodePool/default: spec.weight: must be at least 1"),
    "pool-name": (a_pool("My pool"), "metadata.name: must be lower-case"),
    "older-api": (a_pool() | {"apiVersion": "karpenter.sh/v1beta1"}, "joiner convert"),
}


@pytest.mark.parametrize(("wrong", "message"), _WRONG.values(), ids=_WRONG)
def test_a_wrong_manifest_ends_the_plan_naming_its_field(wrong, message):
    result = joiner("plan", given=[wrong])
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: <stdin>:")
    assert message in result.stderr


def test_what_the_plan_leaves_out_is_said():
    rollout = workload("Deployment", "canary") | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}
    typo = thing("Pod", "typo", spec={"containers": [{"resource": {"requests": {"cpu": 1}}, "resizePolicy": []}]})
    stray = thing("Pod", "stray", spec=pod_spec(nodeName="gone"))
    pool = a_pool("west", expression(ZONE, "In", "us-west-2a"))
    saved = a_class() | {"status": {"subnets": [{"id": "subnet-1", "zone": "us-east-1a"}]}}
    warnings = joiner("plan", given=[saved, pool, rollout, typo, stray]).stderr.splitlines()
    expected = ["Rollout/canary: left out", "NodePool west allows none", "did you mean resources?", "stray on gone"]
    assert [part in line for part, line in zip(expected, warnings, strict=True)] == [True] * 4


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"userData": "#" * 17_000}, "would launch nothing in a cluster: spec.userData comes to"),
        ({"capacityReservationSelectorTerms": [{"id": "cr-1"}]}, "leaves out the capacity reservations"),
        ({"placementGroupSelector": {"name": "workers"}}, "leaves out the placement group"),
    ],
)
def test_a_class_that_would_act_otherwise_in_a_cluster_gets_a_warning(spec, message):
    result = joiner("plan", given=[a_class(**spec), a_pool(), workload("Deployment", "web")])
    (warning,) = result.stderr.splitlines()
    assert (result.exit_code, message in warning) == (0, True)


def test_empty_input_is_not_a_plan_of_nothing():
    result = joiner("plan", given="# the generator failed\n")
    assert (result.exit_code, result.stderr) == (1, "Error: the files hold no objects\n")


def test_an_unknown_type_among_the_prices_is_an_error(tmp_path):
    (tmp_path / "prices.csv").write_text("instanceType,pricePerHour\nm5.lrage,1\n")
    result = joiner("plan", "--prices", tmp_path / "prices.csv", given=[a_pool()])
    assert result.exit_code == 1
    assert "m5.lrage" in result.stderr


@pytest.mark.parametrize(
    "arguments", [(), ("--live", "-f", "a"), ("-f", "a", "--context", "b"), ("--live", "-o", "xml")]
)
def test_wrong_usage_exits_with_2(arguments):
    assert joiner("plan", *arguments).exit_code == 2


QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart.yaml"
BLUEPRINTS = sorted(SHARED.glob("karpenter/manifests/blueprints/*.yaml"))


@pytest.mark.parametrize("path", [QUICKSTART, *BLUEPRINTS], ids=lambda path: path.stem)
def test_a_blueprint_plans_all_its_pods(path):
    found = as_json("plan", "-f", path)
    assert found["unschedulable"] == []
    written = [each for each in yaml.load_all(path.read_text(), yaml.CSafeLoader) if each]
    loads = [each["spec"] for each in written if each["kind"] in ("Deployment", "Job", "Pod")]
    assert len(placed(found)) == sum(each.get("replicas", each.get("parallelism", 1)) for each in loads)
