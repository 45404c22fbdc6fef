"""The sandbox refuses what EC2 would, so that a test of Joiner cannot pass by breaking a placement rule."""

import pytest

from tests.support import sites
from tests.support.ec2 import A, B, errors, fleet, ids, override, refusal, template

pytestmark = pytest.mark.slow


def test_a_spread_group_holds_seven_in_a_zone_and_a_cluster_group_one_zone(cloud):
    template(cloud, "spread", Placement={"GroupId": sites.placement_group(cloud, "apart", "spread")})
    template(cloud, "cluster", Placement={"GroupId": sites.placement_group(cloud, "near", "cluster")})

    reply = fleet(cloud, name="spread", count=8)
    assert (len(ids(reply)), errors(reply)) == (7, ["UnfulfillableCapacity"])
    assert errors(fleet(cloud, "t3.large", name="cluster")) == ["InvalidParameterCombination"]
    assert ids(fleet(cloud, name="cluster"))
    assert errors(fleet(cloud, override(cloud, "m5.large", B), name="cluster")) == ["InvalidParameterValue"]


def test_a_reservation_takes_its_count_of_matching_instances(cloud):
    target = {"CapacityReservationId": sites.reservation(cloud, "m5.large", A, 2)}
    template(cloud, CapacityReservationSpecification={"CapacityReservationTarget": target})

    assert errors(fleet(cloud, "m5.xlarge")) == ["InvalidParameterValue"]
    reply = fleet(cloud, count=3)
    assert (len(ids(reply)), errors(reply)) == (2, ["ReservationCapacityExceeded"])


def test_a_host_group_demands_its_licence_and_the_subnet_inside_any_interface(cloud):
    licence, subnet = sites.licence(cloud, "cores"), {"SubnetId": cloud.network.subnet_ids[A]}
    group = sites.host_group(cloud, "hosts", ("m5.24xlarge", A), licences=[licence])
    template(cloud, Placement={"HostResourceGroupArn": group}, NetworkInterfaces=[{"DeviceIndex": 0}])
    run = cloud.client("ec2").run_instances
    bare = {
        "LaunchTemplate": {"LaunchTemplateName": "nodes"},
        "InstanceType": "m5.24xlarge",
        "MinCount": 1,
        "MaxCount": 2,
    }
    inside = {"NetworkInterfaces": [{"DeviceIndex": 0, **subnet}]}
    licensed = bare | {"LicenseSpecifications": [{"LicenseConfigurationArn": licence}]}

    assert refusal(run, **bare, **inside) == "InvalidParameterValue"
    assert refusal(run, **licensed, **subnet) == "InvalidParameterCombination"
    assert len(run(**licensed, **inside)["Instances"]) == 1
    assert refusal(run, **licensed, **inside) == "InsufficientHostCapacity"
