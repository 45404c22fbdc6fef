import json
from importlib.resources import files

import pytest

from joiner.aws.client import Aws
from joiner.aws.eks import describe_cluster
from joiner.kube.client import connect_eks
from joiner.kube.errors import KubeError
from joiner_sandbox.errors import SandboxError
from tests.support.cluster import overlay

CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
DEMO = files("joiner_sandbox.demo").joinpath("manifests.yaml").read_text()


def sign_in(sandbox, monkeypatch, role):
    for name, value in sandbox.cloud.credentials().items():
        monkeypatch.setenv(name, value)
    cluster = describe_cluster(Aws("us-east-1"), "demo")
    for name, value in sandbox.cloud.credentials(role).items():
        monkeypatch.setenv(name, value)
    return connect_eks(Aws("us-east-1"), cluster)


def test_a_function_has_only_its_own_rbac(sandbox, monkeypatch):
    kube = sign_in(sandbox, monkeypatch, sandbox.lambdas.find("provision").role)
    assert json.loads(kube.request("GET", CLAIMS))["items"] == []
    with pytest.raises(KubeError, match='"joiner:provision" cannot list resource "secrets"'):
        kube.request("GET", "/api/v1/secrets")


def test_a_role_without_an_access_entry_cannot_sign_in(sandbox, monkeypatch):
    kube = sign_in(sandbox, monkeypatch, sandbox.lambdas.find("refresh").role)
    with pytest.raises(KubeError) as refusal:
        kube.request("GET", CLAIMS)
    assert refusal.value.status == 401


def test_the_shim_runs_as_its_service_account(sandbox):
    token = (sandbox.directory / "shim" / "token").read_text()
    user = sandbox.kubectl("--token", token, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
    assert user == "system:serviceaccount:kube-system:joiner-shim"


def test_reset_undoes_what_a_test_did(sandbox):
    def state():
        return (
            sandbox.kubectl("get", "nodepools,ec2nodeclasses,nodeclaims,nodes,deployments,namespaces", "-A", "-o=name"),
            sandbox.api.items("/api/v1/namespaces/default/pods"),
            sandbox.api.items("/apis/karpenter.sh/v1alpha1/nodeoverlays"),
            sandbox.api.items("/api/v1/configmaps?fieldSelector=metadata.name=aws-auth"),
            sandbox.api.items("/apis/coordination.k8s.io/v1/namespaces/default/leases"),
            sandbox.cloud.instances(all=True),
            sandbox.cloud.client("iam").list_instance_profiles()["InstanceProfiles"],
            sandbox.cloud.client("ec2").describe_launch_templates()["LaunchTemplates"],
            sandbox.cloud.queues.depth("joiner-demo-interruption"),
            {item["pk"]["S"] for item in sandbox.storage.items()} >= catalogue,
        )

    sandbox.lambdas.pause()
    catalogue = {item["pk"]["S"] for item in sandbox.storage.items()}
    before = state()
    sandbox.lambdas.resume()
    sandbox.apply(DEMO.replace("replicas: 0", "replicas: 3"))
    sandbox.kubectl("create", "namespace", "extra")
    sandbox.wait_until(lambda: sandbox.api.items("/api/v1/nodes"))
    sandbox.lambdas.pause()
    sandbox.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "aws-auth", "namespace": "kube-system"}}
    )
    sandbox.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "left-over"}})
    sandbox.apply(overlay(priceAdjustment="-10%"))
    sandbox.send("interruption", "left over")
    sandbox.storage.empty_table()
    sandbox.installation.send("Delete")

    sandbox.reset()

    assert state() == before
    assert sandbox.invoke("sweep") is None


def test_apply_creates_and_changes_objects_as_kubectl_does(sandbox):
    def template(name, **labels):
        pod = {"spec": {"containers": [{"name": "main", "image": "pause"}]}}
        return {
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": {"name": name, "labels": labels},
            "template": pod,
        }

    def stored(name):
        meta = sandbox.api.request("GET", f"/api/v1/namespaces/default/podtemplates/{name}")["metadata"]
        managers = [(each["manager"], each["fieldsV1"]) for each in meta["managedFields"]]
        return meta["labels"], str(meta["annotations"]).replace(name, ""), managers

    sandbox.apply(template("ours", old="1"))
    sandbox.kubectl("apply", "--filename", "-", input=json.dumps(template("theirs", old="1")))
    assert stored("ours") == stored("theirs")
    sandbox.apply([template("ours", new="1"), template("theirs", new="1")])
    assert stored("ours")[0] == stored("theirs")[0] == {"new": "1"}
    with pytest.raises(SandboxError, match='unknown field "extra"'):
        sandbox.apply(template("odd") | {"extra": 1})


def test_the_sweep_can_be_quickened_and_switched_off(sandbox):
    def sweeps():
        return [each for each in list(sandbox.lambdas.invocations) if each.function == "sweep" and each.ended]

    sandbox.sweep_seconds = 0.1
    sandbox.wait_until(lambda: len(sweeps()) > 1)
    assert [(each.cold, each.error) for each in sweeps()[:2]] == [(True, None), (False, None)]
    sandbox.sweep_seconds = None
    before = len(sweeps())
    sandbox.invoke("refresh")
    # One may have been under way.
    assert len(sweeps()) <= before + 1


def test_the_report_shows_objects_queues_and_logs(sandbox):
    sandbox.lambdas.pause()
    sandbox.apply(DEMO)
    sandbox.send("interruption", "waiting")
    sandbox.invoke("refresh")
    report = sandbox.report()
    for expected in ("--- nodepools ---", "joiner-demo-interruption 1", "Published the catalogue"):
        assert expected in report
