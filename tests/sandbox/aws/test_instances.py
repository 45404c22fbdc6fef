import json
from queue import Queue

import pytest

from tests.support.ec2 import B, described, fleet, ids, override, refusal, tags, template

pytestmark = pytest.mark.slow

UNKNOWN = "i-00000000000000000"


@pytest.fixture
def ec2(cloud):
    template(cloud)
    return cloud.client("ec2")


@pytest.fixture
def states(cloud):
    """Waits for this many changes, and returns the states entered."""
    changes = Queue()
    cloud.on_instance_change(changes.put)
    return lambda count: [changes.get(timeout=30).state for _ in range(count)]


def test_each_state_is_announced_to_listeners_and_as_an_event(cloud, ec2, states):
    events = Queue()
    cloud.on_event(events.put)
    (instance_id,) = ids(fleet(cloud))
    assert states(2) == ["pending", "running"]
    ec2.terminate_instances(InstanceIds=[instance_id])
    assert states(2) == ["shutting-down", "terminated"]
    assert [events.get(timeout=30)["detail"] for _ in range(4)] == [
        {"instance-id": instance_id, "state": state} for state in ("pending", "running", "shutting-down", "terminated")
    ]


def test_a_terminated_instance_lingers_without_its_network_and_may_be_terminated_again(cloud, ec2, states):
    launched = ids(fleet(cloud))
    states(2)
    ec2.terminate_instances(InstanceIds=launched)
    states(2)
    again = ec2.terminate_instances(InstanceIds=launched)["TerminatingInstances"][0]
    assert again["PreviousState"]["Name"] == again["CurrentState"]["Name"] == "terminated"
    assert ["SubnetId" in each for each in described(cloud)] == [False]
    assert (cloud.instances(), [each.id for each in cloud.instances(all=True)]) == ([], launched)


def test_a_test_can_hold_an_instance_in_a_passing_state(cloud, ec2):
    cloud.set_delays(pending=3600, shutting_down=3600)
    launched = ids(fleet(cloud))
    assert described(cloud)[0]["State"] == {"Code": 0, "Name": "pending"}
    ec2.terminate_instances(InstanceIds=launched)
    assert described(cloud)[0]["State"] == {"Code": 32, "Name": "shutting-down"}


def test_only_an_on_demand_instance_can_be_stopped(cloud, ec2, states):
    on_demand, spot = ids(fleet(cloud)), ids(fleet(cloud, capacity_type="spot"))
    states(4)
    assert refusal(ec2.stop_instances, InstanceIds=spot) == "UnsupportedOperation"
    ec2.stop_instances(InstanceIds=on_demand)
    assert states(2) == ["stopping", "stopped"]


def test_one_unknown_id_fails_a_whole_call_but_not_a_filter(cloud, ec2):
    both = [*ids(fleet(cloud)), UNKNOWN]
    assert refusal(ec2.terminate_instances, InstanceIds=both) == "InvalidInstanceID.NotFound"
    assert refusal(ec2.describe_instances, InstanceIds=both) == "InvalidInstanceID.NotFound"
    assert refusal(ec2.describe_instances, InstanceIds=["node-1"]) == "InvalidInstanceID.Malformed"
    assert len(described(cloud, instance_id=both, instance_state_name=["pending", "running"])) == 1


def test_a_protected_instance_fails_the_call_and_spares_only_its_zone(cloud, ec2):
    template(cloud, "protected", DisableApiTermination=True)
    spared = ids(fleet(cloud, name="protected")) + ids(fleet(cloud))
    elsewhere = ids(fleet(cloud, override(cloud, "m5.large", B)))
    assert refusal(ec2.terminate_instances, InstanceIds=spared + elsewhere) == "OperationNotPermitted"
    assert {each["InstanceId"] for each in described(cloud, instance_state_name=["pending", "running"])} == set(spared)


def test_filters_are_anded_and_their_values_ored_with_wildcards_and_case(cloud, ec2):
    for instance_type, team in (("m5.large", "web"), ("c5.large", "web"), ("r5.large", "Web"), ("t3.large", "web")):
        fleet(cloud, instance_type, TagSpecifications=tags("instance", team=team))
    found = described(cloud, instance_type=["?5.*", "z1d.large"], **{"tag:team": ["web"]})
    assert sorted(each["InstanceType"] for each in found) == ["c5.large", "m5.large"]
    assert (len(described(cloud, tag_key=["team"])), described(cloud, tag_key=["other"])) == (4, [])


def test_a_listing_is_paged(cloud, ec2):
    launched = ids(fleet(cloud, count=12))
    pages = ec2.get_paginator("describe_instances").paginate(PaginationConfig={"PageSize": 5})
    seen = [[each["InstanceId"] for group in page["Reservations"] for each in group["Instances"]] for page in pages]
    assert [len(page) for page in seen] == [5, 5, 2]
    assert {each for page in seen for each in page} == set(launched)


def test_a_listing_beyond_the_documented_limits_is_refused(cloud, ec2):
    assert refusal(described, cloud, instance_id=[UNKNOWN] * 201) == "FilterLimitExceeded"
    assert refusal(described, cloud, colour=["red"]) == "InvalidParameterValue"
    assert refusal(ec2.describe_instances, InstanceIds=[UNKNOWN], MaxResults=5) == "InvalidParameterCombination"
    assert refusal(ec2.describe_instance_types, MaxResults=101) == "InvalidParameterValue"


def test_one_call_tags_instances_and_subnets_and_another_untags_them(cloud, ec2):
    resources = [*ids(fleet(cloud)), cloud.network.subnet_ids[B]]

    def tagged():
        subnets = ec2.describe_subnets(Filters=[{"Name": "tag:a", "Values": ["1"]}])["Subnets"]
        return [each["InstanceId"] for each in described(cloud, tag_key=["a"])] + [each["SubnetId"] for each in subnets]

    ec2.create_tags(Resources=resources, Tags=[{"Key": "a", "Value": "1"}])
    assert tagged() == resources
    ec2.delete_tags(Resources=resources, Tags=[{"Key": "a"}])
    assert tagged() == []


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ({"aws:mine": ""}, "InvalidParameterValue"),
        ({"k" * 128: ""}, "InvalidParameterValue"),
        ({"k": "v" * 257}, "InvalidParameterValue"),
        ({str(index): "" for index in range(51)}, "TagLimitExceeded"),
    ],
)
def test_tags_beyond_the_documented_limits_are_refused(cloud, ec2, values, code):
    assert refusal(fleet, cloud, TagSpecifications=tags("instance", **values)) == code


def test_a_spot_warning_comes_before_the_instance_is_taken(cloud, ec2, states):
    (instance_id,) = ids(fleet(cloud, capacity_type="spot"))
    states(2)
    events = Queue()
    cloud.on_event(events.put)
    warning = cloud.interrupt(instance_id, notice_seconds=0)
    assert states(2) == ["shutting-down", "terminated"]
    assert warning in [events.get(timeout=30) for _ in range(2)]
    assert (warning["source"], warning["detail-type"]) == ("aws.ec2", "EC2 Spot Instance Interruption Warning")
    with pytest.raises(ValueError, match="no live instance"):
        cloud.interrupt(instance_id)


def test_an_event_can_be_staged_through_the_api(cloud):
    events = Queue()
    cloud.on_event(events.put)
    entry = {"Source": "aws.health", "DetailType": "AWS Health Event", "Detail": json.dumps({"service": "EC2"})}
    reply = cloud.client("events").put_events(Entries=[entry | {"Detail": "{"}, entry])
    event = events.get(timeout=30)
    assert (reply["FailedEntryCount"], reply["Entries"][1]["EventId"]) == (1, event["id"])
    assert (event["source"], event["detail"]) == ("aws.health", {"service": "EC2"})
