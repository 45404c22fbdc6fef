"""The look-ups behind a node class's status, one for each condition."""

import hashlib

from joiner.api import labels
from joiner.api.nodeclass import EC2NodeClass
from joiner.aws import discovery, profiles
from joiner.controllers import room
from joiner.controllers.context import Context
from joiner.controllers.nodeclass import placement
from joiner.controllers.nodeclass.images import find_images
from joiner.controllers.nodeclass.lookup import Found, Lookup, require
from joiner.launch.tags import profile_path, profile_tags

# The VPC CNI takes about this many for the first interface of a small node.
FEW_ADDRESSES = 16


def _subnets(ctx: Context, node_class: EC2NodeClass) -> Found:
    terms = node_class.spec.subnet_selector_terms
    found = discovery.subnets(ctx.aws, terms)
    free = {subnet.id: count for subnet, count in found}
    require("SubnetsNotFound", "subnetSelectorTerms", terms, free)
    room.count_addresses(ctx, node_class.name, free)
    subnets = tuple(subnet for subnet, _ in found)
    # Without the counts, which would rewrite the status every minute.
    low = [f"{subnet.id} ({subnet.zone})" for subnet, count in found if count < FEW_ADDRESSES]
    return Found(subnets, f"fewer than {FEW_ADDRESSES} free addresses in {', '.join(low)}" if low else "")


def _security_groups(ctx: Context, node_class: EC2NodeClass) -> Found:
    terms = node_class.spec.security_group_selector_terms
    groups = discovery.security_groups(ctx.aws, terms)
    require("SecurityGroupsNotFound", "securityGroupSelectorTerms", terms, [group.id for group in groups])
    return Found(tuple(groups))


def _instance_profile(ctx: Context, node_class: EC2NodeClass) -> Found:
    spec, cluster = node_class.spec, ctx.cluster
    if not spec.role:
        # Taken on trust: this is the choice of those whose functions cannot reach IAM.
        return Found(spec.instance_profile)
    role = spec.role.rpartition("/")[2]
    # The role is part of the name, so that changing it leaves running nodes the permissions that they have.
    digest = hashlib.sha256(f"{cluster.region}/{node_class.metadata.uid}/{role}".encode()).hexdigest()
    name = f"{cluster.name}_{digest[:20]}"
    inherited = node_class.status.instance_profile
    if ctx.read_only:
        return Found(inherited or name)
    if inherited and inherited != name:
        # Karpenter's names are random, and its profile for this class serves as well as ours.
        profile = profiles.get(ctx.aws, inherited)
        ours = {labels.cluster_tag(cluster.name): "owned", labels.NODE_CLASS: node_class.name}
        if profile and (profile.role or "").lower() == role.lower() and ours.items() <= profile.tags.items():
            return Found(inherited)
    path = profile_path(cluster, node_class.metadata.uid)
    profiles.ensure(ctx.aws, name, path=path, role=role, tags=profile_tags(node_class, cluster))
    return Found(name)


LOOKUPS = (
    Lookup("SubnetsReady", "subnets", _subnets),
    Lookup("SecurityGroupsReady", "security_groups", _security_groups),
    Lookup("AMIsReady", "amis", find_images),
    Lookup("InstanceProfileReady", "instance_profile", _instance_profile),
    Lookup("CapacityReservationsReady", "capacity_reservations", placement.capacity_reservations),
    Lookup("PlacementGroupReady", "placement_group", placement.placement_group),
    Lookup("HostResourceGroupReady", "host_resource_group", placement.host_resource_group),
    Lookup("LicensesReady", "licenses", placement.licenses),
)
