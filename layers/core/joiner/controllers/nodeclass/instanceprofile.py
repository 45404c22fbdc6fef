"""Finds or makes a node class's instance profile, and checks that the stack may pass its role to EC2."""

import hashlib

from joiner.api import labels
from joiner.api.clock import Deadline, until
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.aws import profiles
from joiner.aws.errors import AwsError
from joiner.controllers.nodeclass.resolution import Found, Unresolved
from joiner.launch.request import profile_path, profile_tags
from joiner.runtime.context import Context

_NOT_PASSABLE = "RoleNotPassable"
_SECONDS_FOR_IAM = 2
_LEAVE_IAM_FOR_SECONDS = 600


def find_instance_profile(ctx: Context, node_class: EC2NodeClass) -> Found:
    spec, cluster = node_class.spec, ctx.cluster
    if not spec.role:
        _check_given(ctx, node_class)
        return Found(spec.instance_profile)
    role = spec.role.rpartition("/")[2]
    allowed = _passable(ctx)
    if allowed is not None and role.lower() not in {each.rpartition("/")[2] for each in allowed}:
        raise _not_passable(spec.role)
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
            _check_role(ctx, profile)
            return Found(inherited)
    path = profile_path(cluster, node_class.metadata.uid)
    _check_role(ctx, profiles.ensure(ctx.aws, name, path=path, role=role, tags=profile_tags(node_class, cluster)))
    return Found(name)


def _check_given(ctx: Context, node_class: EC2NodeClass) -> None:
    """Naming a profile is the choice of those whose functions cannot reach IAM, so silence is no fault."""
    name = node_class.spec.instance_profile
    if not name or _passable(ctx) is None:
        return
    wrong = _known_wrong(node_class)
    # A class that is known to be wrong is always asked about, so that mending it shows.
    if wrong or not ctx.cache.get("iam-is-silent"):
        try:
            with until(Deadline.after(_SECONDS_FOR_IAM, ctx.clock)):
                _check_role(ctx, profiles.get(ctx.aws, name))
        except AwsError as error:
            ctx.log.info("Could not check an instance profile's role", profile=name, cause=str(error))
            if wrong:
                raise Unresolved(_NOT_PASSABLE, wrong) from error
            ctx.cache.put("iam-is-silent", True, _LEAVE_IAM_FOR_SECONDS)


def _known_wrong(node_class: EC2NodeClass) -> str | None:
    known = node_class.status.condition("InstanceProfileReady")
    current = known and known.observed_generation == node_class.metadata.generation
    return known.message if known and current and known.reason == _NOT_PASSABLE else None


def _check_role(ctx: Context, profile: profiles.Profile | None) -> None:
    """Unlike the class, the profile gives the role's path, which the stack's policy must name too."""
    allowed = _passable(ctx)
    if allowed is not None and profile and profile.role_arn and _with_path(profile.role_arn).lower() not in allowed:
        raise _not_passable(_with_path(profile.role_arn))


def _passable(ctx: Context) -> set[str] | None:
    roles = ctx.settings.node_roles
    return None if roles is None else {_with_path(each).lower() for each in roles}


def _with_path(role: str) -> str:
    return role.partition(":role/")[2] or role


def _not_passable(role: str) -> Unresolved:
    return Unresolved(_NOT_PASSABLE, f"the stack grants no iam:PassRole on this role: add {role} to node_roles")
