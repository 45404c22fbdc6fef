"""Choosing subnets by their free addresses."""

from collections.abc import Iterable, Mapping

from joiner.api.nodeclass import Subnet

FreeAddresses = Mapping[str, int]


def roomiest(subnets: Iterable[Subnet], free: FreeAddresses) -> dict[str, str]:
    """The id of each zone's emptiest subnet. Fleet takes one subnet for each zone."""
    ranked = sorted(subnets, key=lambda subnet: (free.get(subnet.id, 0), subnet.id))
    return {subnet.zone: subnet.id for subnet in ranked}


def holds(subnet_id: str, free: FreeAddresses, addresses: int) -> bool:
    """A subnet that has not been counted gets the benefit of the doubt."""
    return free.get(subnet_id, addresses) >= addresses
