"""The cluster's VPC, kept in moto, and the addresses that instances take from its subnets."""

import ipaddress
from collections import defaultdict
from dataclasses import dataclass

from joiner_sandbox.aws.backend import Moto
from joiner_sandbox.aws.calls import ApiError, Params
from joiner_sandbox.aws.ec2.market import ZONE_IDS

# The first four addresses of a subnet and its last belong to AWS.
_RESERVED_FIRST = 4
_RESERVED = 5


@dataclass(frozen=True, slots=True)
class Subnet:
    id: str
    vpc_id: str
    zone: str
    zone_id: str
    cidr: ipaddress.IPv4Network


class Network:
    def __init__(self, moto: Moto) -> None:
        self._moto = moto
        self._taken: dict[str, set[str]] = defaultdict(set)
        self._cursor: dict[str, int] = defaultdict(int)
        self.vpc_id = ""
        self.security_group_id = ""
        self.subnet_ids: dict[str, str] = {}

    def seed(self, cluster: str) -> None:
        with self._moto.lock:
            ec2 = self._moto.backend("ec2")
            self.vpc_id = ec2.create_vpc("10.0.0.0/16").id
            self.subnet_ids = {
                zone: ec2.create_subnet(self.vpc_id, f"10.0.{64 * index}.0/18", availability_zone=zone).id
                for index, zone in enumerate(ZONE_IDS)
            }
            self.security_group_id = ec2.create_security_group(f"{cluster}-nodes", "Nodes", vpc_id=self.vpc_id).id
            names = {subnet_id: f"{cluster}-private-{zone}" for zone, subnet_id in self.subnet_ids.items()}
            for resource, name in {**names, self.security_group_id: f"{cluster}-nodes"}.items():
                ec2.create_tags([resource], {"Name": name, "karpenter.sh/discovery": cluster})

    def subnet(self, subnet_id: str) -> Subnet:
        with self._moto.lock:
            for in_zone in self._moto.backend("ec2").subnets.values():
                if found := in_zone.get(subnet_id):
                    return Subnet(
                        found.id, found.vpc_id, found.availability_zone, found.availability_zone_id, found.cidr
                    )
        raise ApiError("InvalidSubnetID.NotFound", f"The subnet ID '{subnet_id}' does not exist")

    def security_group_name(self, group_id: str, subnet: Subnet) -> str:
        with self._moto.lock:
            group = self._moto.backend("ec2").get_security_group_from_id(group_id)
        if group is None:
            raise ApiError("InvalidGroup.NotFound", f"The security group '{group_id}' does not exist")
        if group.vpc_id != subnet.vpc_id:
            message = f"Security group {group_id} and subnet {subnet.id} belong to different networks."
            raise ApiError("InvalidParameter", message)
        return str(group.name)

    def free_addresses(self, subnet: Subnet) -> int:
        return subnet.cidr.num_addresses - _RESERVED - len(self._taken[subnet.id])

    def take_address(self, subnet: Subnet) -> str:
        """Needs a free one. Addresses are reused as late as possible, since a node is named after its own."""
        while True:
            offset = self._cursor[subnet.id] % (subnet.cidr.num_addresses - _RESERVED)
            self._cursor[subnet.id] += 1
            address = str(subnet.cidr[_RESERVED_FIRST + offset])
            if address not in self._taken[subnet.id]:
                self._taken[subnet.id].add(address)
                return address

    def release(self, subnet_id: str, addresses: tuple[str, ...]) -> None:
        self._taken[subnet_id].difference_update(addresses)

    def reuse_addresses(self) -> None:
        """The next instances get the lowest free addresses, and so the names of nodes that have gone."""
        self._cursor.clear()

    def release_all(self) -> None:
        self._taken.clear()

    def describe_subnets(self, params: Params) -> Params:
        result = self._moto.call("ec2", "DescribeSubnets", params)
        for subnet in result["Subnets"]:
            subnet["AvailableIpAddressCount"] -= len(self._taken[subnet["SubnetId"]])
        return result
