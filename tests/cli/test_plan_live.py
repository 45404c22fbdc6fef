"""`joiner plan --live` and `joiner crds` on a real control plane that Joiner has never run on."""

import json

import pytest
import yaml

from joiner.api.crds.definitions import KINDS
from joiner.kube.client import connect_kubeconfig
from tests.support.builders import expression, pod_spec
from tests.support.commands import a_class, a_pool, as_json, joiner, thing
from tests.support.manifests import karpenter_crd
from tests.support.shared import SHARED
from tests.support.waiting import await_served, until

pytestmark = pytest.mark.slow

ZONE = "topology.kubernetes.io/zone"


def apply(plane, *objects):
    plane.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", input=yaml.safe_dump_all(objects))


def as_reader(plane, tmp_path):
    """A kubeconfig whose user can do nothing until it is given a role."""
    plane.kubectl("create", "serviceaccount", "reader")
    config = yaml.safe_load(plane.kubectl("config", "view", "--raw", "--flatten"))
    for user in config["users"]:
        user["user"] = {"token": plane.kubectl("create", "token", "reader").strip()}
    (tmp_path / "reader").write_text(yaml.safe_dump(config))
    return tmp_path / "reader"


def test_a_karpenter_cluster_is_planned_by_someone_who_can_only_list(control_plane, tmp_path):
    plane, reader = control_plane, as_reader(control_plane, tmp_path)
    result = joiner("plan", "--live", "--kubeconfig", plane.kubeconfig)
    assert (result.exit_code, "needs Joiner or Karpenter" in result.stderr) == (1, True)

    ours = list(yaml.load_all(joiner("crds").stdout, yaml.CSafeLoader))
    apply(plane, *(map(karpenter_crd, KINDS.values()) if SHARED.is_dir() else ours))
    await_served(connect_kubeconfig(plane.kubeconfig))
    result = joiner("plan", "--live", "--kubeconfig", reader)
    assert (result.exit_code, "forbidden" in result.stderr) == (1, True)

    plane.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=*.*")
    plane.kubectl("create", "clusterrolebinding", "lister", "--clusterrole=lister", "--serviceaccount=default:reader")
    in_b = {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression(ZONE, "In", "eu-west-1b")]}]}}
    size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    source = {"csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"}, "nodeAffinity": in_b}
    apply(
        plane,
        a_class(),
        a_pool(),
        thing("PersistentVolume", "pv", spec=size | source | {"capacity": {"storage": "1Gi"}}),
        thing(
            "PersistentVolumeClaim",
            "data",
            spec=size | {"volumeName": "pv", "resources": {"requests": {"storage": "1Gi"}}},
        ),
    )
    plane.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", "pvc/data", "--timeout=60s")
    apply(
        plane,
        thing("Pod", "db", spec=pod_spec(volumes=[{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}])),
    )
    plane.kubectl("wait", "--for=condition=PodScheduled=False", "pod/db", "--timeout=90s")
    until(lambda: joiner("plan", "--live", "--kubeconfig", reader).stdout, "the role to take effect")
    (stuck,) = as_json("plan", "--live", "--kubeconfig", reader)["unschedulable"]
    assert "EC2NodeClass default is not ready" in stuck["reason"]

    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "observedGeneration": 1}
    status = {
        "conditions": [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}],
        "subnets": [{"id": f"subnet-{zone}", "zone": f"eu-west-1{zone}"} for zone in "ab"],
    }
    plane.kubectl(
        "patch", "ec2nc/default", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )
    live = as_json("plan", "--live", "--kubeconfig", reader)
    assert [(each["zone"], each["pods"]) for each in live["nodes"]] == [("eu-west-1b", ["default/db"])]

    saved = plane.kubectl("get", "nodepools,ec2nc,pods,pv,pvc", "--all-namespaces", "--output=yaml")
    assert as_json("plan", given=saved)["nodes"] == live["nodes"]
    assert as_json("validate", given=saved)["errors"] == []

    apply(plane, *ours)
    assert as_json("plan", "--live", "--kubeconfig", reader)["nodes"] == live["nodes"]


@pytest.mark.parametrize("content", [None, "", "token: [secret", "just text", "clusters: 1\ncurrent-context: a"])
def test_a_kubeconfig_that_cannot_be_used_is_an_error_that_quotes_none_of_it(tmp_path, content):
    if content is not None:
        (tmp_path / "config").write_text(content)
    result = joiner("plan", "--live", "--kubeconfig", tmp_path / "config")
    assert result.exit_code == 1
    assert "cannot use the kubeconfig" in result.stderr
    assert "secret" not in result.stderr
