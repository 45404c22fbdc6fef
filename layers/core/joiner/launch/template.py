"""Launch templates, named by their content.

The image, type and subnet are left to Fleet's overrides, so one template serves many types and outlives an AMI release.
"""

import base64
import hashlib
import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from joiner.api import labels
from joiner.api.base import Json
from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.quantity import GIB, PODS, parse_quantity
from joiner.catalog.families import FAMILIES
from joiner.catalog.types import InstanceType
from joiner.launch import userdata
from joiner.launch.tags import launch_tags

NAME_PREFIX = "joiner/"

# The fields whose names in EC2 differ from the CRD's by more than the first letter.
_EC2_NAMES = {"httpProtocolIPv6": "HttpProtocolIpv6", "kmsKeyID": "KmsKeyId", "snapshotID": "SnapshotId"}


class Shape(NamedTuple):
    """All that a template takes from an instance type. Types of one shape share a template."""

    max_pods: int


def shape_of(instance_type: InstanceType) -> Shape:
    return Shape(instance_type.capacity[PODS])


@dataclass(frozen=True)
class Template:
    # EC2's RequestLaunchTemplateData, which includes the user data.
    data: Json = field(repr=False)
    tags: dict[str, str]

    @cached_property
    def name(self) -> str:
        content = json.dumps([self.data, self.tags], sort_keys=True)
        return NAME_PREFIX + hashlib.sha256(content.encode()).hexdigest()[:32]


def template_for(
    claim: NodeClaim, node_class: EC2NodeClass, cluster: ClusterInfo, shape: Shape, capacity_type: str
) -> Template:
    """Raises UserDataError."""
    spec = node_class.spec
    text = userdata.render(
        node_class,
        shape.max_pods,
        cluster,
        labels=claim.labels | {labels.CAPACITY_TYPE: capacity_type},
        taints=(*claim.spec.taints, *claim.spec.startup_taints),
    )
    tags = launch_tags(node_class, cluster, claim.pool_name or "")
    # Asking for tags on a spot request fails an on-demand launch.
    tagged = ["network-interface", *(["spot-instances-request"] if capacity_type == labels.SPOT else [])]
    data = {
        "UserData": base64.b64encode(text.encode()).decode(),
        "IamInstanceProfile": {"Name": node_class.status.instance_profile},
        "BlockDeviceMappings": _disks(node_class),
        # An account's default may turn metadata tags on, and those cannot have the `/` that our keys do.
        "MetadataOptions": _for_ec2(spec.metadata_options.wire()) | {"InstanceMetadataTags": "disabled"},
        "Monitoring": {"Enabled": bool(spec.detailed_monitoring)},
        # Or the node could take up an open reservation that was bought for something else.
        "CapacityReservationSpecification": {"CapacityReservationPreference": "none"},
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in sorted(tags.items())]}
            for kind in tagged
        ],
        **_network(node_class),
    }
    return Template(data, tags)


def _for_ec2(fields: Json) -> Json:
    return {_EC2_NAMES.get(name, name[0].upper() + name[1:]): value for name, value in fields.items()}


def _disks(node_class: EC2NodeClass) -> list[Json]:
    if not node_class.spec.block_device_mappings:
        return [
            {"DeviceName": name, "Ebs": {"VolumeSize": size, "VolumeType": "gp3", "Encrypted": True}}
            for name, size in FAMILIES[node_class.family].disks
        ]
    disks = []
    for mapping in node_class.spec.block_device_mappings:
        ebs = _for_ec2(mapping.ebs.wire()) if mapping.ebs else {}
        if "VolumeSize" in ebs:
            ebs["VolumeSize"] = math.ceil(parse_quantity(ebs["VolumeSize"]) / GIB)
        disks.append({"DeviceName": mapping.device_name, "Ebs": ebs})
    return disks


def _network(node_class: EC2NodeClass) -> Json:
    groups = sorted(group.id for group in node_class.status.security_groups)
    public = node_class.spec.associate_public_ip_address
    if public is None:
        return {"SecurityGroupIds": groups}
    # Only an interface can overrule the subnet's setting, and EC2 then wants the groups on the interface.
    primary = {"DeviceIndex": 0, "AssociatePublicIpAddress": public, "Groups": groups, "DeleteOnTermination": True}
    return {"NetworkInterfaces": [primary]}
