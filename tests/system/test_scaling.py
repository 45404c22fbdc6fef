"""The main job: pods get nodes, and nodes go when their pods do."""

import pytest

from joiner.api import labels
from tests.support import cluster
from tests.support.cluster import deployment, node_class, one_of, pool
from tests.support.shared import SHARED, needs_shared


@needs_shared
def test_karpenters_example_scales_thirty_replicas_up_and_down(sandbox):
    sandbox.apply(SHARED / "karpenter/manifests/v1/general-purpose.yaml")
    sandbox.apply(deployment(replicas=30))

    cluster.await_running(sandbox, 30)
    assert cluster.await_settled(sandbox)
    header, *rows = sandbox.kubectl("get", "nodeclaims").splitlines()
    assert header.split() == ["NAME", "TYPE", "CAPACITY", "ZONE", "NODE", "READY", "AGE"]
    assert all(len(row.split()) == 7 and row.split()[5] == "True" for row in rows)

    cluster.scale(sandbox, "web", 0)
    cluster.await_nothing_left(sandbox, 180)


def test_the_sweep_alone_gives_an_empty_cluster_its_nodes_and_takes_them_back(sandbox):
    sandbox.stop_shim()
    sandbox.apply([node_class(), pool(), deployment(replicas=3)])

    cluster.await_running(sandbox, 3)
    assert cluster.await_settled(sandbox)

    cluster.scale(sandbox, "web", 0)
    cluster.await_nothing_left(sandbox)


def test_the_shim_alone_gets_a_pod_a_node_with_the_pools_labels_and_taints(sandbox):
    sandbox.sweep_seconds = None
    taint = {"key": "team", "value": "data", "effect": "NoSchedule"}
    tainted = pool("default", one_of("team", "data"), template={"taints": [taint]})
    sandbox.apply([node_class(), tainted, deployment(tolerations=[{"key": "team", "operator": "Exists"}])])

    cluster.await_running(sandbox, 1)
    [claim], [node] = cluster.await_settled(sandbox), cluster.nodes(sandbox)
    assert [each.wire() for each in node.spec.taints] == [taint]
    assert node.labels.items() >= {"team": "data", labels.NODE_POOL: "default", labels.INITIALIZED: "true"}.items()
    assert node.labels[labels.INSTANCE_TYPE] == sandbox.cloud.instances()[0].instance_type
    assert sandbox.cloud.instances()[0].tags[labels.NODE_CLAIM] == claim.name


def test_a_spot_launch_offers_ec2_many_types(sandbox):
    sandbox.apply([node_class(), pool("default", one_of(labels.CAPACITY_TYPE, "spot", "on-demand")), deployment()])

    cluster.await_running(sandbox, 1)
    [call] = sandbox.cloud.calls_to("CreateFleet")
    offered = {each["InstanceType"] for config in call.params["LaunchTemplateConfigs"] for each in config["Overrides"]}
    assert len(offered) >= 5
    assert sandbox.cloud.instances()[0].capacity_type == "spot"


@pytest.mark.parametrize("kind", ["nodeclaim", "node"])
def test_deleting_a_claim_or_node_drains_it_before_its_instance_is_terminated(sandbox, kind):
    sandbox.apply([node_class(), pool(), deployment(), cluster.pod_budget(minAvailable=1)])
    [pod] = cluster.await_running(sandbox, 1)
    [claim] = cluster.await_settled(sandbox)

    sandbox.kubectl("delete", kind, claim.name if kind == "nodeclaim" else claim.status.node_name, "--wait=false")
    [(_, why), *_] = sandbox.wait_until(lambda: cluster.events(sandbox, "DrainBlocked"), what="a blocked drain")
    assert pod.name in why
    assert not sandbox.cloud.calls_to("TerminateInstances")

    sandbox.kubectl("delete", "pdb", "web")
    sandbox.wait_until(
        lambda: claim.name not in [each.name for each in cluster.claims(sandbox)], what="the claim to go"
    )
    [moved] = cluster.await_running(sandbox, 1)
    assert moved.spec.node_name != claim.status.node_name
    assert [each.instance_id != claim.instance_id for each in cluster.await_settled(sandbox)] == [True]


def test_a_pod_that_no_pool_can_serve_is_told_why_and_holds_up_no_other(sandbox):
    stuck = deployment("stuck", nodeSelector={labels.ARCH: "arm64"})
    sandbox.apply([node_class(), pool("intel", one_of(labels.ARCH, "amd64")), stuck, deployment()])

    cluster.await_running(sandbox, 1, "web")
    told = sandbox.wait_until(
        lambda: [each for each in cluster.events(sandbox, "NoNodeFits") if labels.ARCH in each[1]]
    )
    assert [name for name, _ in told] == [cluster.pods(sandbox, "stuck")[0].name]
    assert "intel" in told[0][1]
    assert len(sandbox.cloud.instances(all=True)) == 1


def test_a_pool_whose_class_is_missing_says_so_and_launches_once_it_exists(sandbox):
    sandbox.apply([pool(), deployment()])
    sandbox.wait_until(lambda: any("default does not exist" in why for _, why in cluster.events(sandbox, "NoNodeFits")))
    assert "NodeClassNotFound" in sandbox.kubectl("get", "nodepool", "default", "-o", "json")

    sandbox.apply(node_class())
    cluster.await_running(sandbox, 1)
