"""The real handler, in a process of its own, signing in to a real control plane as EKS would let it."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import joiner_shim
from joiner.api import labels
from joiner.api.crds.definitions import crds
from joiner.kube.client import connect_kubeconfig
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.loopback import Reply, Server
from tests.support import ec2
from tests.support.cluster import node_class, pool
from tests.support.waiting import await_served, until

pytestmark = pytest.mark.slow

INSTALLER = Path(__file__).parents[1] / "support/installer.py"
CRDS = {"ec2nodeclasses.karpenter.k8s.aws", "nodeclaims.karpenter.sh", "nodepools.karpenter.sh"}
CRDS |= {"nodeoverlays.karpenter.sh", "capacitybuffers.autoscaling.x-k8s.io"}
CONTROLLERS = {"clusterrole/joiner", "clusterrolebinding/joiner", "flowschema/joiner"}
POLICY_KINDS = ("validatingadmissionpolicy", "validatingadmissionpolicybinding")
SHIM_KINDS = ("clusterrole", "clusterrolebinding", "configmap", "deployment", "priorityclass", "serviceaccount")
SHIM = {f"{kind}/joiner-shim" for kind in SHIM_KINDS} | {"service/joiner-metrics"}
POLICY = {f"{kind}/joiner-pod-patches" for kind in POLICY_KINDS}
POOL = """
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: kept}
spec: {template: {spec: {requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: a}}}}
"""


@pytest.fixture(scope="module")
def installer():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", INSTALLER], env=child_environment({}), **pipes) as process:
        yield process


@pytest.fixture
def stack(eks, cloud, installer, tmp_path):
    eks.admit("install")
    return Stack(eks.plane, cloud, installer, tmp_path / "log")


class Stack:
    def __init__(self, plane, cloud, installer, log):
        self.plane, self.cloud, self._installer, self._log = plane, cloud, installer, log

    def request(
        self,
        request_type,
        *,
        shim="true",
        role="install",
        cluster="demo",
        seconds=None,
        lost_answers=0,
        before=None,
        **properties,
    ):
        """Returns the one answer that CloudFormation accepted."""
        answers = []

        def receive(_, body):
            answers.append(body)
            return Reply({}, 503 if len(answers) <= lost_answers else 200)

        variables = self.cloud.credentials(role) | {
            "JOINER_CLUSTER_NAME": cluster,
            "JOINER_TABLE_NAME": "table",
            "JOINER_PROVISIONING_QUEUE_URL": f"{self.cloud.url}/1/provisioning",
            "JOINER_LIFECYCLE_QUEUE_URL": f"{self.cloud.url}/1/lifecycle",
            "JOINER_REFRESH_FUNCTION": "refresh",
        }
        with Server(receive) as cloudformation:
            cloudformation.start()
            event = {
                "RequestType": request_type,
                "ResponseURL": f"{cloudformation.url}/answer?signature=private",
                "StackId": "stack",
                "RequestId": "request",
                "LogicalResourceId": "Installation",
                "ResourceProperties": {"Shim": shim, **properties},
                "OldResourceProperties": before or {},
            } | ({} if request_type == "Create" else {"PhysicalResourceId": "joiner"})
            wanted = {"event": event, "variables": variables, "seconds": seconds, "log": str(self._log)}
            print(json.dumps(wanted), file=self._installer.stdin, flush=True)
            status = int(self._installer.stdout.readline())
        print(output := self._log.read_text())
        assert status == 0
        assert output
        assert "private" not in output
        (answer,) = answers[lost_answers:]
        assert (answer["PhysicalResourceId"], answer["RequestId"]) == ("joiner", "request")
        return answer

    def get(self, *args):
        return json.loads(self.plane.kubectl("get", "--namespace=kube-system", "--output=json", *args))

    def installed(self):
        found = self.get(
            ",".join([*SHIM_KINDS, *POLICY_KINDS, "flowschema", "service"]),
            "--selector=app.kubernetes.io/part-of=joiner",
        )
        return {f"{each['kind'].lower()}/{each['metadata']['name']}" for each in found["items"]}

    def crds(self):
        return {each["metadata"]["name"] for each in self.get("crds")["items"]}


def test_creating_installs_everything_though_no_node_can_run_the_shim(stack):
    assert stack.request("Create", Steering="true")["Status"] == "SUCCESS"

    assert stack.crds() == CRDS
    assert stack.installed() == CONTROLLERS | POLICY | SHIM
    assert stack.get("configmap", "joiner-shim")["data"] == joiner_shim.sources()
    assert stack.get("nodes")["items"] == []
    stack.plane.kubectl(
        "wait", "--namespace=kube-system", "--for=create", "pod", "--selector=joiner/shim", "--timeout=120s"
    )
    pod = stack.get("pods", "--selector=joiner/shim")["items"][0]["spec"]
    assert pod["priority"] < 0
    assert pod["containers"][0]["resources"]["requests"] == {"cpu": "0", "memory": "0"}


def test_another_autoscalers_definition_of_capacity_buffers_is_left_alone(stack):
    (theirs,) = (each for each in crds() if each["spec"]["names"]["kind"] == "CapacityBuffer")
    name = theirs["metadata"]["name"]
    theirs["metadata"], theirs["spec"]["versions"][0]["name"] = {"name": name}, "v1alpha1"
    stack.plane.kubectl("delete", "crd", name, "--ignore-not-found")
    stack.plane.kubectl("create", "--filename=-", input=json.dumps(theirs))

    assert stack.request("Create")["Status"] == "SUCCESS"

    assert [each["name"] for each in stack.get("crd", name)["spec"]["versions"]] == ["v1alpha1"]
    stack.plane.kubectl("delete", "crd", name)


def test_a_foreign_crd_that_is_too_old_fails_the_stack(stack):
    (old,) = (each for each in crds() if each["spec"]["names"]["kind"] == "NodeClaim")
    name, old["spec"]["versions"][0]["name"] = old["metadata"]["name"], "v1beta1"
    stack.plane.kubectl("delete", "crd", name, "--ignore-not-found")
    stack.plane.kubectl("create", "--filename=-", input=json.dumps(old))

    answer = stack.request("Create")

    stack.plane.kubectl("delete", "crd", name)
    assert answer["Status"] == "FAILED"
    assert f"{name}, and it does not serve v1" in answer["Reason"]


def test_each_identity_may_do_its_job_and_no_more(stack):
    stack.request("Create")
    kube = connect_kubeconfig(stack.plane.kubeconfig)

    def may(who, verb, resource, group=""):
        resource, _, subresource = resource.partition("/")
        action = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        review = {"spec": who | {"resourceAttributes": action}}
        reply = kube.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", body=review)
        return json.loads(reply)["status"]["allowed"]

    function = {"user": "joiner:lifecycle", "groups": ["joiner:controllers"]}
    shim = {"user": "system:serviceaccount:kube-system:joiner-shim"}
    until(lambda: may(function, "create", "pods/eviction") and may(shim, "watch", "pods"), "the roles to take effect")
    assert may(function, "patch", "nodeclaims/status", "karpenter.sh")
    assert may(function, "list", "volumeattachments", "storage.k8s.io")
    assert not may(function, "get", "secrets")
    assert not may(function, "create", "pods")
    assert not may(function, "delete", "nodepools", "karpenter.sh")
    assert not may(shim, "delete", "nodeclaims", "karpenter.sh")
    assert not may(shim, "get", "configmaps")
    assert {verb for rule in stack.get("clusterrole", "joiner-shim")["rules"] for verb in rule["verbs"]} == {
        "get",
        "list",
        "watch",
    }


def test_updates_switch_the_shim_off_and_on(stack):
    stack.request("Create")

    assert stack.request("Update", shim="false")["Status"] == "SUCCESS"
    assert stack.installed() == CONTROLLERS
    assert stack.request("Update")["Status"] == "SUCCESS"
    assert stack.installed() == CONTROLLERS | SHIM


def test_deleting_keeps_the_crds_and_what_they_hold(stack):
    stack.request("Create", Steering="true")
    await_served(connect_kubeconfig(stack.plane.kubeconfig))
    stack.plane.kubectl("apply", "--filename=-", input=POOL)

    assert stack.request("Delete")["Status"] == "SUCCESS"

    assert stack.installed() == set()
    assert stack.crds() == CRDS
    assert "deletionTimestamp" not in stack.get("nodepool", "kept")["metadata"]
    assert {call.action for call in stack.cloud.calls} == {"DescribeCluster", "DescribeInstances", "GetItem"}


def test_it_waits_for_its_access_entry_to_take_effect(stack, eks):
    stack.cloud.faults.fail("DescribeCluster", "AccessDeniedException")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(stack.request, "Create", role="late")
        while eks.sign_ins.count("late") < 3 and not answer.done():
            time.sleep(0.05)
        assert not answer.done()
        eks.admit("late")

    assert answer.result()["Status"] == "SUCCESS"


def test_a_cluster_that_never_admits_it_fails_the_stack_with_advice_and_lets_it_roll_back(stack):
    created = stack.request("Create", role="stranger", seconds=5)

    assert created["Status"] == "FAILED"
    assert "authentication mode must be API" in created["Reason"]
    assert stack.request("Delete", role="stranger", seconds=1)["Status"] == "SUCCESS"


def test_a_missing_cluster_fails_a_creation_but_not_a_deletion(stack):
    created = stack.request("Create", cluster="gone")

    assert created["Status"] == "FAILED"
    assert "No cluster found for name: gone" in created["Reason"]
    ec2.template(stack.cloud)
    ours = {labels.cluster_tag("gone"): "owned", labels.NODE_POOL: "default", labels.NODE_CLASS: "default"}
    [left] = ec2.ids(ec2.fleet(stack.cloud, TagSpecifications=ec2.tags("instance", **ours)))
    deleted = stack.request("Delete", cluster="gone")
    assert deleted["Status"] == "SUCCESS"
    assert left in deleted["Reason"]
    assert not stack.cloud.calls_to("TerminateInstances")


def test_a_bad_property_is_answered_even_if_the_first_answer_is_lost(stack):
    answer = stack.request("Create", shim="perhaps", lost_answers=1)

    assert answer["Status"] == "FAILED"
    assert "Shim" in answer["Reason"]


def test_an_unreachable_endpoint_fails_with_the_setting_that_would_mend_it(stack):
    stack.cloud.cluster.endpoint = "https://127.0.0.1:9"

    answer = stack.request("Create", seconds=2)

    assert answer["Status"] == "FAILED"
    assert f"set vpc to {stack.cloud.network.vpc_id}" in answer["Reason"]


def test_bootstrap_objects_are_created_once_and_then_belong_to_their_owner(stack):
    first = {"Bootstrap": json.dumps([node_class("first"), pool("first", weight=1), pool("dropped")])}
    assert stack.request("Create", **first)["Status"] == "SUCCESS"
    stack.plane.kubectl("delete", "nodepool", "dropped")
    stack.plane.kubectl("apply", "--filename=-", input=json.dumps(pool("theirs", weight=2)))

    second = [pool("first", weight=9), pool("dropped"), pool("theirs", weight=9), pool("added", weight=3)]
    assert stack.request("Update", before=first, Bootstrap=json.dumps(second))["Status"] == "SUCCESS"

    pools = {each["metadata"]["name"]: each["spec"].get("weight") for each in stack.get("nodepools")["items"]}
    pools.pop("kept", None)
    assert pools == {"first": 1, "theirs": 2, "added": 3}
    assert stack.get("ec2nodeclass", "first")


def test_what_another_tool_owns_is_neither_overwritten_nor_deleted(stack):
    claims = "nodeclaims.karpenter.sh"
    assert stack.request("Create")["Data"] == {"ForeignCRDs": "none"}
    columns = [{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]
    stack.plane.kubectl("patch", "crd", claims, "--field-manager=helm", "--type=json", "--patch", json.dumps(columns))
    theirs = stack.get("crd", claims)["spec"]
    stack.plane.kubectl("label", "clusterrole", "joiner", "app.kubernetes.io/managed-by=gitops", "--overwrite")

    assert stack.request("Delete")["Status"] == "SUCCESS"
    assert stack.installed() == {"clusterrole/joiner"}
    answer = stack.request("Create")

    assert (answer["Status"], answer["Data"]) == ("SUCCESS", {"ForeignCRDs": claims})
    assert stack.get("crd", claims)["spec"] == theirs
    # The handover that docs/deployment.md gives.
    handover = ("apply", "--server-side", "--force-conflicts", "--field-manager=joiner", "--filename=-")
    stack.plane.kubectl(*handover, input=json.dumps({"apiVersion": "v1", "kind": "List", "items": crds()}))
    assert stack.request("Update")["Data"] == {"ForeignCRDs": "none"}
