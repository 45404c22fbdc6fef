"""A class's interfaces and hardware options: what EC2 is sent, and which types are left."""

import botocore.session
import pytest
from botocore.validate import validate_parameters

from joiner.catalog.resolve import instance_types
from joiner.catalog.resources import EFA
from joiner.launch.choice import choose
from joiner.launch.template import template_for
from tests.support.catalog import only
from tests.support.launch import CLUSTER, claim, resolved_class

IPV6 = CLUSTER.model_copy(update={"service_cidr": "fd00::/108", "dns_ip": "fd00::a"})
SHAPE = botocore.session.get_session().get_service_model("ec2").shape_for("RequestLaunchTemplateData")
EFA_ONLY = {"networkCardIndex": 1, "deviceIndex": 1, "interfaceType": "efa-only"}


def data(instance_type="m5.large", requests=None, cluster=CLUSTER, **spec):
    node_class, wanted = resolved_class(**spec), claim(requests=requests)
    catalog = only(instance_type).with_prices({instance_type: 1}).assumed_in("us-east-1", ["us-east-1a"])
    choice = choose(wanted, node_class, instance_types(catalog, node_class), {})
    [shape] = choice.overrides
    found = template_for(wanted, node_class, cluster, shape, choice.capacity_type, choice.place).data
    validate_parameters(found, SHAPE)
    return found


def layout(found):
    slots = found.get("NetworkInterfaces", ())
    return [(each["NetworkCardIndex"], each["DeviceIndex"], each.get("InterfaceType")) for each in slots]


def settings(found, name):
    return [each.get(name) for each in found["NetworkInterfaces"]]


@pytest.mark.parametrize("public", [None, True, False])
def test_the_primary_interface_overrules_the_subnet_only_when_told_to(public):
    found = data(networkInterfaces=[{"associatePublicIPAddress": public}])
    assert settings(found, "AssociatePublicIpAddress") == [public]


def test_prefixes_go_on_the_primary_and_connection_tracking_on_every_interface_with_addresses():
    found = data(
        "p4d.24xlarge",
        networkInterfaces=[{}, {"ipv6AddressCount": 2}, EFA_ONLY],
        ipPrefixCount=3,
        connectionTracking={"tcpEstablishedTimeout": 300, "udpTimeout": 45},
    )
    tracking = {"TcpEstablishedTimeout": 300, "UdpTimeout": 45}
    assert layout(found) == [(0, 0, None), (0, 1, None), (1, 1, "efa-only")]
    assert settings(found, "Ipv4PrefixCount") == [3, None, None]
    assert settings(found, "Ipv6AddressCount") == [None, 2, None]
    assert settings(found, "ConnectionTrackingSpecification") == [tracking, tracking, None]


def test_an_ipv6_cluster_gets_a_primary_ipv6_address_and_ipv6_prefixes():
    [primary] = data(cluster=IPV6, ipPrefixCount=1)["NetworkInterfaces"]
    assert (primary["Ipv6AddressCount"], primary["PrimaryIpv6"], primary["Ipv6PrefixCount"]) == (1, True, 1)
    assert "Ipv4PrefixCount" not in primary


@pytest.mark.parametrize(
    ("instance_type", "spec", "expected"),
    [
        ("c5n.9xlarge", {}, [(0, 0, "efa")]),
        ("c5n.9xlarge", {"networkInterfaces": [{}, {}]}, [(0, 0, "efa"), (0, 1, None)]),
        ("p4d.24xlarge", {}, [(0, 0, "efa"), (1, 1, "efa"), (2, 1, "efa"), (3, 1, "efa")]),
        ("p4d.24xlarge", {"associatePublicIPAddress": True}, [(0, 0, "efa"), *((n, 1, "efa-only") for n in (1, 2, 3))]),
        ("p4d.24xlarge", {"networkInterfaces": [{}, EFA_ONLY]}, [(0, 0, None), (1, 1, "efa-only")]),
        ("p6-b300.48xlarge", {}, [(0, 0, None), *((n, 1, "efa") for n in range(1, 17))]),
    ],
)
def test_a_request_for_efa_gets_as_many_as_the_type_is_said_to_have(instance_type, spec, expected):
    assert layout(data(instance_type, {EFA: "1"}, **spec)) == expected
    catalog = only(instance_type).with_prices({instance_type: 1})
    [promised] = instance_types(catalog, resolved_class(**spec))
    assert promised.allocatable[EFA] == sum(kind is not None for *_, kind in expected)


def test_without_a_request_a_type_that_could_have_efa_gets_none():
    assert layout(data("c5n.9xlarge")) == []


def test_nested_virtualization_reaches_ec2():
    assert data("m8i.large", cpuOptions={"nestedVirtualization": "enabled"})["CpuOptions"] == {
        "NestedVirtualization": "enabled"
    }


@pytest.mark.parametrize(
    ("spec", "left"),
    [
        ({"networkInterfaces": [{}] * 4}, {"c5n.9xlarge", "p4d.24xlarge"}),
        ({"networkInterfaces": [{}, {"networkCardIndex": 1}]}, {"p4d.24xlarge"}),
        ({"networkInterfaces": [{}, {"interfaceType": "efa-only"}]}, {"c5n.9xlarge", "p4d.24xlarge"}),
        ({"networkInterfaces": [{"ipv6AddressCount": 31}]}, {"p4d.24xlarge"}),
        ({"connectionTracking": {"udpTimeout": 30}}, {"m5.large", "m8i.large", "c5n.9xlarge", "p4d.24xlarge"}),
        ({"ipPrefixCount": 10}, {"m8i.large", "c5n.9xlarge", "p4d.24xlarge"}),
        ({"cpuOptions": {"nestedVirtualization": "enabled"}}, {"m8i.large"}),
    ],
)
def test_types_that_cannot_do_what_the_class_asks_are_left_out(spec, left):
    names = ("m4.large", "m5.large", "m8i.large", "c5n.9xlarge", "p4d.24xlarge")
    catalog = only(*names).with_prices(dict.fromkeys(names, 1))
    assert {each.name for each in instance_types(catalog, resolved_class(**spec))} == left
