"""Volume attachments, handled as one more resource for each CSI driver."""

from collections.abc import Mapping

from joiner.api import labels
from joiner.catalog.types import InstanceType

EBS_DRIVER = "ebs.csi.aws.com"
UNLIMITED = 2**31

_SUFFIX = " attachments"
# Most Nitro types share 28 slots between volumes, network interfaces and devices. The root volume and two interfaces
# are taken as given. Types with slots for volumes alone have more, which shows once their node has a CSINode.
_SHARED_SLOTS = 25


def attachments_of(driver: str) -> str:
    return driver + _SUFFIX


def is_attachment(resource: str) -> bool:
    return resource.endswith(_SUFFIX)


def expected_limit(node_labels: Mapping[str, str]) -> int:
    """How many EBS volumes a node will take, before its driver has said."""
    counts = (node_labels.get(key, "") for key in (labels.GPU_COUNT, labels.ACCELERATOR_COUNT))
    disks = labels.INSTANCE_LOCAL_NVME in node_labels
    return _SHARED_SLOTS - disks - sum(int(each) for each in counts if each.isdigit())


def allocatable(instance_type: InstanceType, resource: str) -> int:
    if not is_attachment(resource):
        return instance_type.allocatable.get(resource, 0)
    return expected_limit(instance_type.labels) if resource == attachments_of(EBS_DRIVER) else UNLIMITED
