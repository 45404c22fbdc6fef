"""What keeps a node class from launching, as far as can be told without AWS."""

from typing import NamedTuple

from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclass import EC2NodeClass
from joiner.launch import pruning, userdata
from joiner.launch.tags import MAX_USER_TAGS

_WIDEST_POD_LIMIT = 9999


class Problem(NamedTuple):
    reason: str
    message: str


def launchable(node_class: EC2NodeClass) -> bool:
    """Ready is not enough: Karpenter may have left it on a class whose status lacks what Joiner launches with."""
    spec, status = node_class.spec, node_class.status
    selectors = (
        (spec.placement_group_terms, status.placement_group),
        (spec.host_resource_group_terms, status.host_resource_group),
        (spec.license_terms, status.licenses),
    )
    resolved = all(bool(terms) == bool(found) for terms, found in selectors)
    return node_class.ready and resolved and not node_class.unknown_fields and not pruning.missing(node_class)


def problem(node_class: EC2NodeClass, cluster: ClusterInfo) -> Problem | None:
    # They come from a later release's CRD, and one might say where or how an instance must run.
    if unknown := node_class.unknown_fields:
        return Problem("UnknownFields", f"this release of Joiner does not know {', '.join(unknown)}")
    if lost := pruning.complaint(node_class):
        return Problem("ExtensionsPruned", lost)
    spec = node_class.spec
    if spec.context and spec.host_resource_group_terms:
        return Problem("InvalidContext", "spec.context is a field of EC2 Fleet, which does not launch on hosts")
    primary = next((each for each in spec.interfaces if not each.network_card_index and not each.device_index), None)
    if cluster.ipv6 and primary and primary.ipv6_address_count == 0:
        return Problem("InvalidNetworkInterface", "in an IPv6 cluster the primary interface needs an ipv6AddressCount")
    addressed = [each for each in spec.interfaces if each.interface_type == "interface"]
    if spec.associate_public_ip_address and len(addressed) > 1:
        return Problem("InvalidNetworkInterface", "EC2 refuses associatePublicIPAddress with several IP interfaces")
    if len(spec.tags) > MAX_USER_TAGS:
        return Problem("InvalidTags", f"spec.tags has {len(spec.tags)} tags, and there is room for {MAX_USER_TAGS}")
    if reserved := [key for key in spec.tags if key.lower().startswith("aws:")]:
        return Problem("InvalidTags", f"spec.tags has {reserved[0]}, and AWS keeps the prefix aws: for itself")
    for index, mapping in enumerate(spec.block_device_mappings):
        if not mapping.device_name:
            return Problem("InvalidBlockDeviceMapping", f"spec.blockDeviceMappings[{index}] needs a deviceName")
    try:
        userdata.render(node_class, _WIDEST_POD_LIMIT, cluster, labels={})
    except userdata.UserDataError as error:
        return Problem("InvalidUserData", str(error))
    return None
