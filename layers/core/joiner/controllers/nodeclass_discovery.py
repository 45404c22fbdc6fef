"""The look-ups behind a node class's status, one for each condition."""

import hashlib
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, NamedTuple

from joiner.api import labels
from joiner.api.nodeclass import EC2NodeClass
from joiner.aws import discovery, profiles
from joiner.aws.images import images
from joiner.controllers.context import Context
from joiner.launch.images import ALIASES, best_images
from joiner.launch.subnets import FreeAddresses
from joiner.launch.tags import profile_tags
from joiner.store.subnets import SubnetAddresses

# The VPC CNI takes about this many for the first interface of a small node.
_FEW_ADDRESSES = 16
_KEEP_ADDRESSES = timedelta(days=7)


class Unresolved(Exception):
    """AWS answered, and what the class asks for is not there."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Found(NamedTuple):
    value: Any
    note: str = ""


class Lookup(NamedTuple):
    condition: str
    status_field: str
    find: Callable[[Context, EC2NodeClass], Found]


def free_addresses(ctx: Context, node_class: EC2NodeClass) -> FreeAddresses:
    """The counts as of the last look-up, by any function. Empty if there are none."""

    def load() -> FreeAddresses:
        stored = ctx.table.get(SubnetAddresses, node_class.name)
        return stored.free if stored else {}

    key = ("addresses", node_class.metadata.uid, node_class.status.subnets)
    return ctx.cache.fetch(key, ctx.settings.discovery_cache_seconds, load)


def _subnets(ctx: Context, node_class: EC2NodeClass) -> Found:
    terms = node_class.spec.subnet_selector_terms
    found = discovery.subnets(ctx.aws, terms)
    free = {subnet.id: count for subnet, count in found}
    _require("SubnetsNotFound", "subnetSelectorTerms", terms, free)
    stored = ctx.table.get(SubnetAddresses, node_class.name)
    if stored is None or stored.free != free:
        ctx.table.put(SubnetAddresses(key=node_class.name, free=free, expires=ctx.now() + _KEEP_ADDRESSES))
    subnets = tuple(subnet for subnet, _ in found)
    ctx.cache.drop(("addresses", node_class.metadata.uid, subnets))
    # Without the counts, which would rewrite the status every minute.
    low = [f"{subnet.id} ({subnet.zone})" for subnet, count in found if count < _FEW_ADDRESSES]
    return Found(subnets, f"fewer than {_FEW_ADDRESSES} free addresses in {', '.join(low)}" if low else "")


def _security_groups(ctx: Context, node_class: EC2NodeClass) -> Found:
    terms = node_class.spec.security_group_selector_terms
    groups = discovery.security_groups(ctx.aws, terms)
    _require("SecurityGroupsNotFound", "securityGroupSelectorTerms", terms, [group.id for group in groups])
    return Found(tuple(groups))


def _images(ctx: Context, node_class: EC2NodeClass) -> Found:
    if node_class.alias and node_class.alias.family not in ALIASES:
        raise Unresolved("Unsupported", f"Joiner does not yet resolve {node_class.alias.family} aliases")
    terms, version = node_class.spec.ami_selector_terms, ctx.cluster.version
    found = images(ctx.aws, node_class, version, ctx.now())
    if node_class.alias and not found:
        raise Unresolved("AMINotFound", f"the alias {terms[0].alias} has no image for Kubernetes {version}")
    _require("AMINotFound", "amiSelectorTerms", terms, [ami.id for ami, _ in found])
    if not (best := best_images(found)):
        raise Unresolved("AMINotFound", "spec.amiSelectorTerms match no x86_64 or arm64 image")
    return Found(best)


def _require(reason: str, field: str, terms: Iterable[discovery.Term], found: Iterable[str]) -> None:
    ids = set(found)
    if absent := sorted({term.id for term in terms if term.id} - ids):
        raise Unresolved(reason, f"spec.{field} name {', '.join(absent)}, which EC2 does not have")
    if not ids:
        raise Unresolved(reason, f"spec.{field} match nothing")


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
        if profile and profile.role == role and ours.items() <= profile.tags.items():
            return Found(inherited)
    path = f"/karpenter/{cluster.region}/{cluster.name}/{node_class.metadata.uid}/"
    profiles.ensure(ctx.aws, name, path=path, role=role, tags=profile_tags(node_class, cluster))
    return Found(name)


LOOKUPS = (
    Lookup("SubnetsReady", "subnets", _subnets),
    Lookup("SecurityGroupsReady", "security_groups", _security_groups),
    Lookup("AMIsReady", "amis", _images),
    Lookup("InstanceProfileReady", "instance_profile", _instance_profile),
)
