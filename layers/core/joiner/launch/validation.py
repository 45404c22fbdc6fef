"""What keeps a node class from launching, as far as can be told without AWS."""

from typing import NamedTuple

from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclass import EC2NodeClass
from joiner.launch import userdata
from joiner.launch.tags import MAX_USER_TAGS

# A list of what is acted on, so that a field added to the model blocks launches until it is added here too.
_ACTED_ON = frozenset(
    {
        "amiFamily",
        "amiSelectorTerms",
        "associatePublicIPAddress",
        "blockDeviceMappings",
        "context",
        "detailedMonitoring",
        "instanceProfile",
        "instanceStorePolicy",
        "kubelet",
        "metadataOptions",
        "role",
        "securityGroupSelectorTerms",
        "subnetSelectorTerms",
        "tags",
        "userData",
    }
)
_WIDEST_POD_LIMIT = 9999


class Problem(NamedTuple):
    reason: str
    message: str


def unsupported(node_class: EC2NodeClass) -> list[str]:
    """The family and the fields that the class uses and Joiner does not act on."""
    family = [] if node_class.family in userdata.FORMATS else [f"the AMI family {node_class.family}"]
    used = [name for name, value in node_class.spec.wire().items() if value not in ([], {})]
    return family + [f"spec.{name}" for name in used if name not in _ACTED_ON]


def problem(node_class: EC2NodeClass, cluster: ClusterInfo) -> Problem | None:
    if missing := unsupported(node_class) + (["IPv6 clusters"] if cluster.ipv6 else []):
        return Problem("Unsupported", f"Joiner does not yet support {', '.join(missing)}")
    spec = node_class.spec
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
