"""Launches and terminations that meet IAM, admission, or what EC2 knows of templates, images and subnets."""

from joiner.api import labels
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.catalog.types import MAX_TYPES
from joiner.launch.choice import MAX_OVERRIDES
from tests.support import admission, cluster, scenes, sites
from tests.support.cluster import deployment, node_class, one_of, pool

ONE_TYPE = pool("default", one_of(labels.INSTANCE_TYPE, "m5.large"))


def launched(sandbox):
    return sandbox.cloud.instances(all=True)


def test_incident_09_a_template_deleted_while_cached_is_made_again_and_a_users_is_never_deleted(sandbox):
    sandbox.apply([node_class(), ONE_TYPE, deployment()])
    cluster.await_running(sandbox, 1)
    [created] = sandbox.cloud.calls_to("CreateLaunchTemplate")

    sandbox.lambdas.make_cold()
    cluster.scale(sandbox, "web", 2)
    cluster.await_running(sandbox, 2)
    assert len(launched(sandbox)) == 2
    assert sandbox.cloud.calls_to("CreateLaunchTemplate") == [created]

    sandbox.cloud.client("ec2").delete_launch_template(LaunchTemplateName=created.params["LaunchTemplateName"])
    cluster.scale(sandbox, "web", 3)
    cluster.await_running(sandbox, 3)
    assert len(launched(sandbox)) == 3
    # `lifecycle` may join in the second try, and is then told that the template exists.
    assert sum(call.error is None for call in sandbox.cloud.calls_to("CreateLaunchTemplate")) == 2

    # A name like Joiner's and the cluster's tag, as on a managed node group's, are not ownership.
    ec2, name = sandbox.cloud.client("ec2"), created.params["LaunchTemplateName"]
    theirs = [{"ResourceType": "launch-template", "Tags": [{"Key": labels.cluster_tag("demo"), "Value": "owned"}]}]
    ec2.create_launch_template(
        LaunchTemplateName=f"{name}-copy", LaunchTemplateData={"InstanceType": "m5.large"}, TagSpecifications=theirs
    )
    sandbox.cloud.faults.before("DeleteLaunchTemplate", lambda call: ec2.delete_launch_template(**call.params), times=1)
    sandbox.kubectl("delete", "deployment/web", "nodepool/default", "ec2nodeclass/default", "--wait=false")
    sandbox.wait_until(lambda: not sandbox.kube.list(EC2NodeClass), what="the class to go")
    assert sandbox.cloud.calls_to("DeleteLaunchTemplate")[-1].error == "InvalidLaunchTemplateId.NotFound"
    assert cluster.events(sandbox, "CleanUpFailed") == []
    assert [each["LaunchTemplateName"] for each in ec2.describe_launch_templates()["LaunchTemplates"]] == [
        f"{name}-copy"
    ]


def test_a_claim_goes_though_ec2_has_forgotten_its_instance_and_refuses_to_terminate_it(sandbox):
    sandbox.apply([node_class(), ONE_TYPE, deployment()])
    cluster.await_running(sandbox, 1)
    [claim] = cluster.await_settled(sandbox)
    cluster.by_hand(sandbox, "lifecycle")
    sandbox.kubectl("delete", "deployment/web", f"nodeclaim/{claim.name}", "--wait=false")
    sandbox.cloud.forget(claim.instance_id)
    sandbox.lambdas.resume("lifecycle")

    cluster.await_nothing_left(sandbox)
    assert {call.error for call in sandbox.cloud.calls_to("TerminateInstances")} == {"UnauthorizedOperation"}


def test_a_class_whose_images_take_minutes_to_find_stops_no_other(sandbox):
    sandbox.cloud.faults.slow_image_scans(2)
    sandbox.cloud.faults.fail("DescribeTags", "UnauthorizedOperation", times=None)
    slow = node_class("a-slow", amiFamily="AL2023", amiSelectorTerms=[{"tags": {"team": "none"}}])
    sandbox.apply([slow, node_class(), ONE_TYPE, deployment()])
    cluster.await_running(sandbox, 1)
    assert len(launched(sandbox)) == 1


def test_an_empty_orphan_is_terminated_though_its_node_may_not_be_changed(memory):
    memory.tune(consistency_seconds=3)
    memory.apply([node_class(), ONE_TYPE, deployment(replicas=2)])
    cluster.await_running(memory, 2)
    claims = cluster.await_settled(memory)
    memory.kubectl("patch", "nodepool/default", "--type=merge", "-p", '{"spec":{"limits":{"cpu":"0"}}}')
    cluster.by_hand(memory, "provision", "lifecycle", "sweep")
    cluster.scale(memory, "web", 1)
    memory.wait_until(lambda: len(cluster.pods(memory, "web")) == 1, what="a node to be empty")
    [pod] = cluster.pods(memory, "web")
    [busy] = (each.instance_id for each in claims if each.status.node_name == pod.spec.node_name)
    admission.deny(memory.api_server, "guard", "PATCH", "nodes")
    for claim in claims:
        scenes.force_off(memory, "nodeclaim", claim.name)
    memory.lambdas.resume("sweep")

    memory.wait_until(lambda: len(memory.cloud.instances()) == 1, what="the empty instance to go")
    memory.wait_until(lambda: len(cluster.events(memory, "WriteRefused")) == 2, what="both nodes to say why")
    cluster.by_hand(memory, "sweep")
    assert [each.id for each in memory.cloud.instances()] == [busy]


def test_incident_15_a_subnet_that_runs_dry_is_reported_and_launches_go_to_other_zones(sandbox):
    cloud = sandbox.cloud
    # So long is a full subnet remembered.
    sandbox.tune(consistency_seconds=300)
    dry, roomy = sites.small_subnet(cloud, sites.A), cloud.network.subnet_ids[sites.B]
    sandbox.apply([node_class(subnetSelectorTerms=[{"id": dry}, {"id": roomy}]), ONE_TYPE])
    sandbox.kubectl("wait", "ec2nodeclass/default", "--for=condition=Ready", "--timeout=90s")
    assert dry in sandbox.kube.get(EC2NodeClass, "default").status.condition("SubnetsReady").message

    # Something else takes the last addresses after they were counted.
    cluster.by_hand(sandbox, "sweep")
    for _ in range(11):
        cloud.network.take_address(cloud.network.subnet(dry))
    sandbox.apply(deployment("zonal", nodeSelector={labels.ZONE: sites.A}))
    [(_, message)] = sandbox.wait_until(lambda: cluster.events(sandbox, "SubnetFull"), what="the subnet's event")
    assert dry in message

    # The pass counts the subnet as full after it has said so.
    cluster.by_hand(sandbox, "provision")
    sandbox.lambdas.resume("provision")
    sandbox.apply(deployment())
    cluster.await_running(sandbox, 1, "web")
    offered = [{each["SubnetId"] for each in sites.fleet_overrides(call)} for call in cloud.calls_to("CreateFleet")]
    assert offered == [{dry}, {roomy}]


def test_incident_16_a_claim_that_allows_every_type_and_many_subnets_makes_a_bounded_request(sandbox):
    zones = [sites.A, sites.B, sites.C]
    more = [sites.small_subnet(sandbox.cloud, zone, index, bits=20) for index, zone in enumerate(zones)]
    subnets = [{"id": each} for each in (*more, *sandbox.cloud.network.subnet_ids.values())]
    sandbox.apply(node_class(subnetSelectorTerms=subnets))
    sandbox.kubectl("wait", "ec2nodeclass/default", "--for=condition=Ready", "--timeout=90s")
    spec = pool()["spec"]["template"]["spec"]
    sandbox.apply({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "any"}, "spec": spec})

    sandbox.wait_until(sandbox.cloud.instances, what="an instance")
    [call] = sandbox.wait_until(lambda: sandbox.cloud.calls_to("CreateFleet"), what="the call")
    overrides = sites.fleet_overrides(call)
    assert call.error is None
    assert 10 < len({each["InstanceType"] for each in overrides}) <= MAX_TYPES
    assert len(overrides) <= MAX_OVERRIDES
    assert len({each["SubnetId"] for each in overrides}) == len(zones)


def test_a_claim_written_by_a_person_gets_an_instance(memory):
    spec = ONE_TYPE["spec"]["template"]["spec"]
    claim = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "mine"}, "spec": spec}
    memory.apply(node_class())
    memory.wait_until(lambda: memory.kube.get(EC2NodeClass, "default").ready, what="the class to be ready")
    memory.apply(claim)

    assert [each.name for each in cluster.await_settled(memory)] == ["mine"]
    memory.kubectl("delete", "nodeclaim", "mine", "--wait=false")
    cluster.await_nothing_left(memory)
