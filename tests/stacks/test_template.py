"""One run of `app.py`, with bundling, serves every test here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from joiner.settings import Settings
from joiner_sandbox import toolchain

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FUNCTIONS = ("Provision", "Lifecycle", "Interruption", "Sweep", "Refresh", "Install")
CLUSTERS = [
    {"cluster_name": "demo", "tuning": {"max_claims_per_pass": 7}},
    {"cluster_name": "bare", "shim": False, "node_roles": ["team/Node", "arn:aws:iam::123456789012:role/Other"]},
]


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    out = tmp_path_factory.mktemp("cdk.out")
    context = json.dumps({"joiner": {"clusters": CLUSTERS}})
    env = os.environ | {"CDK_OUTDIR": str(out), "CDK_CONTEXT_JSON": context, "JSII_NODE": str(toolchain.node())}
    subprocess.run([sys.executable, ROOT / "app.py"], env=env, check=True)
    return out


class Template:
    def __init__(self, path):
        self.resources = json.loads(path.read_text())["Resources"]

    def of(self, type_):
        return {key: each["Properties"] for key, each in self.resources.items() if each["Type"] == f"AWS::{type_}"}

    def one(self, type_, prefix):
        (found,) = (each for key, each in self.of(type_).items() if key.startswith(prefix))
        return found

    def grants(self, role, action):
        (policy,) = self.one("IAM::Role", role)["Policies"]
        return [each for each in policy["PolicyDocument"]["Statement"] if action in listed(each["Action"])]

    def who_may(self, action):
        return {role for role in (*FUNCTIONS, "Shim") if self.grants(role, action)}


def listed(value):
    return value if isinstance(value, list) else [value]


def text(value):
    """A property as it will read, with each reference shown as the logical id that it names."""
    if isinstance(value, str):
        return value
    if "Fn::Join" in value:
        return "".join(map(text, value["Fn::Join"][1]))
    return value.get("Ref") or value["Fn::GetAtt"][0]


@pytest.fixture(scope="module")
def demo(assembly):
    return Template(assembly / "joiner-demo.template.json")


@pytest.fixture(scope="module")
def bare(assembly):
    return Template(assembly / "joiner-bare.template.json")


def test_logical_ids_never_change(demo):
    promised = set(Path(__file__).with_name("logical_ids.txt").read_text().split())

    assert set(demo.resources) == promised, "add new ids to logical_ids.txt, but never alter one that is there"


def test_two_clusters_share_no_name(demo, bare):
    def names(template):
        keys = ("QueueName", "TableName", "FunctionName", "LogGroupName", "RoleName", "Name")
        values = (each["Properties"].get(key) for each in template.resources.values() for key in keys)
        return {value for value in values if isinstance(value, str)}

    assert {"joiner-demo", "joiner-demo-provisioning-dlq", "joiner-demo-sweep", "/joiner/demo"} <= names(demo)
    assert not names(demo) & names(bare)


def test_the_environment_is_what_the_functions_read(demo, monkeypatch):
    for name, value in demo.one("Lambda::Function", "Provision")["Environment"]["Variables"].items():
        monkeypatch.setenv(name, text(value))

    settings = Settings()

    assert (settings.cluster_name, settings.max_claims_per_pass) == ("demo", 7)
    assert demo.of("SQS::Queue")[settings.provisioning_queue_url]["QueueName"] == "joiner-demo-provisioning"
    assert demo.of("SQS::Queue")[settings.lifecycle_queue_url]["QueueName"] == "joiner-demo-lifecycle"
    assert settings.table_name in demo.of("DynamoDB::Table")
    assert settings.refresh_function == demo.one("Lambda::Function", "Refresh")["FunctionName"]


@pytest.mark.parametrize(
    ("name", "queue_name"),
    [("Provision", "provisioning"), ("Lifecycle", "lifecycle"), ("Interruption", "interruption")],
)
def test_a_queue_feeds_its_function_at_once_and_sets_bad_messages_aside(demo, name, queue_name):
    source, function = demo.one("Lambda::EventSourceMapping", name), demo.one("Lambda::Function", name)
    queue = demo.of("SQS::Queue")[text(source["EventSourceArn"])]
    dead_letters = demo.of("SQS::Queue")[text(queue["RedrivePolicy"]["deadLetterTargetArn"])]

    assert queue["QueueName"] == f"joiner-demo-{queue_name}"
    assert dead_letters["QueueName"] == f"joiner-demo-{queue_name}-dlq"
    assert "MaximumBatchingWindowInSeconds" not in source
    assert source["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert source["ScalingConfig"]["MaximumConcurrency"] >= 2
    assert queue["VisibilityTimeout"] > function["Timeout"] == 30
    assert function["RecursiveLoop"] == "Allow"


def test_the_sweep_runs_singly_every_minute_and_drops_the_ticks_that_it_misses(demo):
    sweep = demo.one("Lambda::Function", "Sweep")

    assert (sweep["ReservedConcurrentExecutions"], sweep["Timeout"]) == (1, 300)
    assert demo.one("Events::Rule", "Sweep")["ScheduleExpression"] == "rate(1 minute)"
    assert demo.one("Lambda::EventInvokeConfig", "Sweep")["MaximumEventAgeInSeconds"] == 60


def test_notices_from_ec2_go_to_the_interruption_queue(demo):
    rules = [rule for rule in demo.of("Events::Rule").values() if "EventPattern" in rule]
    targets = {demo.of("SQS::Queue")[text(each["Arn"])]["QueueName"] for rule in rules for each in rule["Targets"]}

    assert targets == {"joiner-demo-interruption"}
    assert {kind for rule in rules for kind in rule["EventPattern"]["detail-type"]} >= {
        "EC2 Spot Instance Interruption Warning",
        "EC2 Instance State-change Notification",
        "AWS Health Event",
    }


@pytest.mark.parametrize(
    ("action", "roles"),
    [
        ("ec2:TerminateInstances", {"Lifecycle", "Sweep"}),
        ("ec2:CreateFleet", {"Provision", "Lifecycle", "Sweep"}),
        ("iam:PassRole", {"Provision", "Lifecycle", "Sweep"}),
        ("lambda:InvokeFunction", {"Provision", "Lifecycle", "Sweep"}),
        ("dynamodb:PutItem", {"Provision", "Lifecycle", "Interruption", "Sweep", "Refresh"}),
        ("sqs:ChangeMessageVisibility", {"Provision", "Lifecycle", "Interruption"}),
        ("pricing:GetProducts", {"Refresh"}),
    ],
)
def test_only_the_functions_that_need_an_action_have_it(demo, action, roles):
    assert demo.who_may(action) == roles


@pytest.mark.parametrize("role", ["Lifecycle", "Sweep"])
def test_only_instances_of_this_clusters_pools_can_be_terminated(demo, role):
    (grant,) = demo.grants(role, "ec2:TerminateInstances")

    assert grant["Condition"] == {
        "StringEquals": {"aws:ResourceTag/kubernetes.io/cluster/demo": "owned"},
        "StringLike": {"aws:ResourceTag/karpenter.sh/nodepool": "*"},
    }


def test_an_instance_cannot_be_launched_without_the_tags_by_which_it_is_found(demo):
    grants = demo.grants("Provision", "ec2:RunInstances")
    (grant,) = (each for each in grants if any(":instance/" in text(arn) for arn in listed(each["Resource"])))

    assert grant["Condition"]["StringEquals"]["aws:RequestTag/kubernetes.io/cluster/demo"] == "owned"
    assert "aws:RequestTag/karpenter.sh/nodepool" in grant["Condition"]["StringLike"]


def test_tagging_cannot_make_a_strangers_instance_ours(demo):
    at_creation, later = (each["Condition"] for each in demo.grants("Lifecycle", "ec2:CreateTags"))

    assert "ec2:CreateAction" in at_creation["StringEquals"]
    assert later["StringEquals"] == {"aws:ResourceTag/kubernetes.io/cluster/demo": "owned"}
    assert later["ForAllValues:StringEquals"] == {"aws:TagKeys": ["Name", "karpenter.sh/nodeclaim"]}


def test_only_the_listed_roles_can_be_given_to_nodes(demo, bare):
    def passable(template):
        (grant,) = template.grants("Provision", "iam:PassRole")
        return {text(arn).partition(":role/")[2] for arn in listed(grant["Resource"])}

    assert passable(demo) == {"KarpenterNodeRole-demo"}
    assert passable(bare) == {"team/Node", "Other"}


def test_the_shim_may_only_send_to_two_queues(demo):
    (policy,) = demo.one("IAM::Role", "Shim")["Policies"]
    (grant,) = policy["PolicyDocument"]["Statement"]

    assert grant["Action"] == "sqs:SendMessage"
    assert {demo.of("SQS::Queue")[text(arn)]["QueueName"] for arn in grant["Resource"]} == {
        "joiner-demo-provisioning",
        "joiner-demo-lifecycle",
    }


def test_without_the_shim_there_is_no_identity_for_it(bare):
    assert bare.resources["Installation"]["Properties"]["Shim"] == "false"
    assert not [key for key in bare.resources if key.startswith("Shim")]


def test_only_install_administers_the_cluster(demo):
    entries = demo.of("EKS::AccessEntry")
    install = entries.pop("InstallAccess")

    assert text(install["AccessPolicies"][0]["PolicyArn"]).endswith("/AmazonEKSClusterAdminPolicy")
    assert len(entries) == 4
    assert all(each["KubernetesGroups"] == ["joiner:controllers"] for each in entries.values())
    assert not any("AccessPolicies" in each for each in entries.values())


def test_identities_come_first_then_the_installation_then_the_work(demo):
    identities = {*demo.of("EKS::AccessEntry"), *demo.of("EKS::PodIdentityAssociation")}
    triggers = [*demo.of("Lambda::EventSourceMapping"), "SweepSchedule80B1140B"]

    assert set(demo.resources["Installation"]["DependsOn"]) == identities
    assert all(demo.resources[key]["DependsOn"] == ["Installation"] for key in triggers)


def test_each_function_is_bundled_for_arm_with_its_handler_and_both_layers(assembly, demo):
    def folder(code):
        return assembly / f"asset.{code['S3Key'].removesuffix('.zip')}"

    for name in FUNCTIONS:
        function = demo.one("Lambda::Function", name)
        dependencies, core = (
            folder(demo.of("Lambda::LayerVersion")[text(layer)]["Content"]) / "python" for layer in function["Layers"]
        )

        assert (function["Runtime"], function["Architectures"]) == ("python3.13", ["arm64"])
        assert function["Handler"] == f"joiner_functions.{name.lower()}.handler"
        assert (folder(function["Code"]) / f"joiner_functions/{name.lower()}.py").is_file()
        assert (core / "joiner/settings.py").is_file()
        assert list(dependencies.glob("pydantic_core/*cpython-313-aarch64-linux-gnu.so"))


def test_the_assets_fit_lambdas_unzipped_limit(assembly):
    size = sum(each.stat().st_size for each in assembly.glob("asset.*/**/*") if each.is_file())

    assert 10 * 2**20 < size < 250 * 2**20
