"""One instance for each claim, whatever EC2 and the functions do."""

from joiner.api import labels
from tests.support import cluster
from tests.support.cluster import deployment, node_class, one_of, pool

ONE_TYPE = pool("default", one_of(labels.INSTANCE_TYPE, "m5.large"))


def launched(sandbox):
    return sandbox.cloud.instances(all=True)


def test_a_cold_function_reuses_the_launch_template_and_recreates_one_that_was_deleted(sandbox):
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
    assert len(sandbox.cloud.calls_to("CreateLaunchTemplate")) == 2


def test_with_no_capacity_for_the_first_choice_another_is_launched(sandbox):
    sandbox.cloud.faults.no_capacity("c5.large")
    sandbox.apply([node_class(), pool("default", one_of(labels.INSTANCE_TYPE, "c5.large", "m5.large")), deployment()])

    cluster.await_running(sandbox, 1)
    assert [each.instance_type for each in launched(sandbox)] == ["m5.large"]


def test_a_shortage_of_spot_is_remembered_by_a_cold_function(sandbox):
    either = one_of(labels.CAPACITY_TYPE, "spot", "on-demand")
    sandbox.cloud.faults.no_capacity(capacity_type="spot")
    sandbox.apply([node_class(), pool("default", either, one_of(labels.INSTANCE_TYPE, "m5.large")), deployment()])
    cluster.await_running(sandbox, 1)

    sandbox.lambdas.make_cold()
    cluster.scale(sandbox, "web", 2)
    cluster.await_running(sandbox, 2)

    asked = [call.params["TargetCapacitySpecification"] for call in sandbox.cloud.calls_to("CreateFleet")]
    assert [each["DefaultTargetCapacityType"] for each in asked] == ["spot", "on-demand", "on-demand"]
    assert len(cluster.await_settled(sandbox)) == 2


def test_identical_nodes_launch_in_one_call_and_a_short_delivery_is_made_up(sandbox):
    cluster.by_hand(sandbox, "provision")
    sandbox.cloud.faults.no_capacity("c5.large", remaining=2)
    first = pool("first", one_of(labels.INSTANCE_TYPE, "c5.large"), weight=10)
    sandbox.apply([node_class(), first, ONE_TYPE, deployment(replicas=5)])
    cluster.await_unschedulable(sandbox, 5)
    sandbox.lambdas.resume()

    cluster.await_running(sandbox, 5)
    asked = [call.params["TargetCapacitySpecification"] for call in sandbox.cloud.calls_to("CreateFleet")]
    assert [each["TotalTargetCapacity"] for each in asked] == [5, 3]
    assert len(cluster.await_settled(sandbox)) == len(launched(sandbox)) == 5


def test_a_launch_whose_reply_is_lost_is_replayed_and_not_repeated(sandbox):
    sandbox.cloud.faults.lose_reply("CreateFleet")
    sandbox.apply([node_class(), ONE_TYPE, deployment()])

    cluster.await_running(sandbox, 1)
    first, again = sandbox.cloud.calls_to("CreateFleet")
    assert again.params == first.params
    assert len(cluster.await_settled(sandbox)) == len(launched(sandbox)) == 1


def test_a_claim_deleted_while_its_launch_is_in_doubt_leaks_nothing(sandbox):
    cluster.by_hand(sandbox, "provision", "lifecycle")
    sandbox.cloud.faults.lose_reply("CreateFleet")
    sandbox.apply([node_class(), ONE_TYPE, deployment()])
    cluster.await_unschedulable(sandbox, 1)
    cluster.provision(sandbox)
    [claim] = cluster.claims(sandbox)
    assert (claim.instance_id, len(launched(sandbox))) == (None, 1)

    sandbox.kubectl("delete", "deployment/web", f"nodeclaim/{claim.name}", "--wait=false")
    sandbox.lambdas.resume("lifecycle")

    cluster.await_nothing_left(sandbox)
    assert len(launched(sandbox)) == 1


def test_throttling_keeps_the_claim(sandbox):
    sandbox.cloud.faults.fail("CreateFleet", "RequestLimitExceeded", times=2)
    sandbox.apply([node_class(), ONE_TYPE, deployment()])

    cluster.await_running(sandbox, 1)
    calls = sandbox.cloud.calls_to("CreateFleet")
    assert [call.error for call in calls] == ["RequestLimitExceeded", "RequestLimitExceeded", None]
    assert len({call.params["ClientToken"] for call in calls}) == 1


def test_a_claim_written_by_a_person_gets_an_instance(sandbox):
    spec = ONE_TYPE["spec"]["template"]["spec"]
    claim = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": "mine"}, "spec": spec}
    sandbox.apply(node_class())
    sandbox.kubectl("wait", "ec2nodeclass/default", "--for=condition=Ready")
    sandbox.apply(claim)

    assert [each.name for each in cluster.await_settled(sandbox)] == ["mine"]
    sandbox.kubectl("delete", "nodeclaim", "mine", "--wait=false")
    cluster.await_nothing_left(sandbox)
