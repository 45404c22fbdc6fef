"""What keeps a node class from launching, as far as can be told without AWS."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclass.devices import BlockDeviceMapping
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.launch import extensions, userdata
from joiner.launch.request import MAX_USER_TAGS

_WIDEST_POD_LIMIT = 9999
_LONGEST_TAG_KEY = 128
_LONGEST_TAG_VALUE = 256
_PROVISIONED = ("io1", "io2", "io2a")
_TUNABLE = ("gp3", "gp3a")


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
    return node_class.ready and resolved and not (node_class.unknown_fields or extensions.missing(node_class))


def problem(node_class: EC2NodeClass, cluster: ClusterInfo) -> Problem | None:
    # They come from a later release's CRD, and one might say where or how an instance must run.
    if unknown := node_class.unknown_fields:
        return Problem("UnknownFields", f"this release of Joiner does not know {', '.join(unknown)}")
    if lost := extensions.complaint(node_class):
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
    if spec.instance_profile and spec.instance_profile.startswith("arn:"):
        return Problem("InvalidInstanceProfile", "spec.instanceProfile takes the profile's name, not its ARN")
    if fault := next(_tag_faults(spec.tags), None):
        return Problem("InvalidTags", f"spec.tags {fault}")
    for index, mapping in enumerate(spec.block_device_mappings):
        if fault := next(_disk_faults(mapping, spec.block_device_mappings[:index]), None):
            return Problem("InvalidBlockDeviceMapping", f"spec.blockDeviceMappings[{index}] {fault}")
    try:
        userdata.render(node_class, _WIDEST_POD_LIMIT, cluster, labels={})
    except userdata.UserDataError as error:
        return Problem("InvalidUserData", str(error))
    return None


def _tag_faults(tags: Mapping[str, str]) -> Iterator[str]:
    if len(tags) > MAX_USER_TAGS:
        yield f"has {len(tags)} tags, and there is room for {MAX_USER_TAGS}"
    for key, value in tags.items():
        if key.lower().startswith("aws:"):
            yield f"has {key}, and AWS keeps the prefix aws: for itself"
        if len(key) > _LONGEST_TAG_KEY or len(value) > _LONGEST_TAG_VALUE:
            yield f"has {key}, and EC2 takes {_LONGEST_TAG_KEY} characters in a key and {_LONGEST_TAG_VALUE} in a value"


def _disk_faults(mapping: BlockDeviceMapping, earlier: Sequence[BlockDeviceMapping]) -> Iterator[str]:
    """Only what EC2 refuses whatever the image. A setting that is left out may come from the image's own mapping."""
    if not mapping.device_name:
        yield "needs a deviceName"
    if any(each.device_name == mapping.device_name for each in earlier):
        yield f"repeats the deviceName {mapping.device_name}"
    if (ebs := mapping.ebs) is None:
        return
    if ebs.volume_type in _PROVISIONED and ebs.iops is None:
        yield f"needs iops for the volumeType {ebs.volume_type}"
    if ebs.iops and ebs.volume_type not in (None, *_TUNABLE, *_PROVISIONED):
        yield f"has iops, which the volumeType {ebs.volume_type} does not take"
    if ebs.throughput and ebs.volume_type not in (None, *_TUNABLE):
        yield f"has a throughput, which the volumeType {ebs.volume_type} does not take"
    if ebs.kms_key_id and ebs.encrypted is False:
        yield "has a kmsKeyID, which needs encrypted to be true"
