"""Putting Joiner's objects in the cluster and taking them out. CRDs, pools, claims and instances stay."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic import Json as JsonText
from pydantic.alias_generators import to_pascal

from joiner.api import admission
from joiner.api.base import Json
from joiner.api.installation import LAST_APPLIED, MANAGED_BY, NAMESPACE
from joiner.api.manifests import (
    CLUSTER_ROLE,
    SHIM_IMAGE,
    Rights,
    Shim,
    controller_manifests,
    manifests,
    policy_manifests,
    shim_manifests,
)
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.aws.eks import cluster_network
from joiner.aws.errors import AwsError, OutcomeUnknown, Throttled
from joiner.kube.client import FIELD_MANAGER, Kube
from joiner.kube.errors import Conflict, KubeError, NotFound, Unreachable
from joiner.runtime.context import Context

T = TypeVar("T")

_STACK = "joiner-stack"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# The only kinds that this module can delete.
_REMOVABLE = {
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "ConfigMap": f"/api/v1/namespaces/{NAMESPACE}/configmaps",
    "Deployment": f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments",
    "FlowSchema": "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "Service": f"/api/v1/namespaces/{NAMESPACE}/services",
    "ServiceAccount": f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts",
    "ValidatingAdmissionPolicy": admission.POLICIES,
    "ValidatingAdmissionPolicyBinding": admission.BINDINGS,
}
# Each API server compiles the policies that have changed once a second, and does not say when it has.
_POLICY_TAKES_SECONDS = 2
_ADVICE = {
    401: "The cluster's authentication mode must be API or API_AND_CONFIG_MAP.",
    403: "The function's access entry needs AmazonEKSClusterAdminPolicy.",
}


class InstallFailed(Exception):
    """The message is for the operator, who reads it in CloudFormation's events."""


class _NoRoute(InstallFailed):
    pass


class _NotYet(Exception):
    pass


class Wanted(BaseModel):
    """The custom resource's properties. A rollback sends an earlier release's, so a new one needs a default."""

    model_config = ConfigDict(frozen=True, alias_generator=to_pascal)

    mode: Literal["active", "observe"] = "active"
    surge: bool = False
    # A release that sends no such property does not steer.
    steering: bool = False
    shim: bool
    shim_image: str = SHIM_IMAGE
    shim_role_arn: str | None = None
    vpc_id: str | None = None
    bootstrap: JsonText[list[Json]] = Field(default_factory=list)


def install(ctx: Context, shim_sources: dict[str, str], wanted: Wanted, bootstrapped: Sequence[Json]) -> list[str]:
    """Returns the CRDs that another tool owns. `bootstrapped` is what the previous deployment was to create."""
    try:
        return _install(ctx, shim_sources, wanted, bootstrapped)
    except _NoRoute as error:
        raise InstallFailed(f"{error} {_routing_advice(ctx, wanted.vpc_id)}") from error


def _install(ctx: Context, shim_sources: dict[str, str], wanted: Wanted, bootstrapped: Sequence[Json]) -> list[str]:
    queues = ctx.settings.provisioning_queue_url, ctx.settings.lifecycle_queue_url
    shim = Shim(shim_sources, ctx.settings.region, *queues, wanted.shim_image, wanted.shim_role_arn)
    rights = _grantable(ctx, Rights(wanted.mode == "observe", wanted.surge, wanted.steering))
    objects = manifests(rights, shim if wanted.shim else None, _STACK)
    definitions = [each for each in objects if each["kind"] == "CustomResourceDefinition"]
    foreign = [each for each in definitions if _persist(ctx, "use", each, _is_foreign)]
    for manifest in objects:
        if manifest not in foreign:
            _persist(ctx, "apply", manifest, _apply)
        if manifest["kind"] == "ValidatingAdmissionPolicyBinding" and not _persist(ctx, "use", manifest, _is_granted):
            ctx.clock.sleep(_POLICY_TAKES_SECONDS)
    if not rights.patch_pods:
        _remove_policy(ctx)
    for manifest in definitions:
        _persist(ctx, "establish", manifest, _check_established)
    if not wanted.shim:
        _remove(ctx, shim_manifests(shim))
    # An object that its owner has since deleted must not come back with an upgrade.
    done = {(each["kind"], each["metadata"]["name"]) for each in bootstrapped}
    for manifest in wanted.bootstrap:
        if (manifest["kind"], manifest["metadata"]["name"]) not in done:
            _persist(ctx, "create", manifest, _create)
    left = [each["metadata"]["name"] for each in foreign]
    ctx.log.info("installed", objects=len(objects) - len(left), shim=wanted.shim, foreign_crds=left)
    return left


def _grantable(ctx: Context, rights: Rights) -> Rights:
    """Pods may be patched only where a policy can limit it. Without the right, new nodes open to every pod."""
    if not rights.patch_pods or _persist(ctx, "use", policy_manifests(rights)[0], _is_served):
        return rights
    if rights.surge:
        # It was asked for to keep workloads available, so going on without it would be a silent loss.
        raise InstallFailed(
            f"Cluster {ctx.settings.cluster_name} has no ValidatingAdmissionPolicy, which surge needs. "
            "Upgrade it to Kubernetes 1.30, or set surge to false."
        )
    ctx.log.warning("withheld the right to patch pods, so none is steered: that needs Kubernetes 1.30")
    return replace(rights, steering=False)


def uninstall(ctx: Context) -> None:
    """Best effort: what is left behind is harmless without the stack's roles, and must not block their deletion."""
    try:
        _remove(ctx, controller_manifests(Rights()) + shim_manifests(Shim({}, "", "", "")))
        _remove_policy(ctx)
    except InstallFailed as error:
        ctx.log.warning("left the shim and RBAC behind, if the cluster still exists", cause=str(error))
    else:
        ctx.log.info("removed the shim and RBAC; kept the CRDs, pools, claims and instances")


def _remove(ctx: Context, applied: list[Json]) -> None:
    for manifest in reversed(applied):
        _persist(ctx, "delete", manifest, _delete)


def _remove_policy(ctx: Context) -> None:
    """It stays for as long as the right does, which GitOps may have taken over."""
    policy = policy_manifests(Rights())
    if not _persist(ctx, "delete", policy[0], _is_granted):
        _remove(ctx, policy)


def _is_served(_: Json, kube: Kube) -> bool:
    try:
        kube.request("GET", admission.POLICIES, query={"limit": "1"})
    except NotFound:
        return False
    return True


def _is_granted(_: Json, kube: Kube) -> bool:
    try:
        return admission.grants_pod_patches(json.loads(kube.request("GET", CLUSTER_ROLE)))
    except NotFound:
        return False


def _is_foreign(manifest: Json, kube: Kube) -> bool:
    try:
        found = json.loads(kube.request("GET", f"{_CRDS}/{manifest['metadata']['name']}"))
    except NotFound:
        return False
    meta = found["metadata"]
    schema_owners = {
        each["manager"]
        for each in meta.get("managedFields", ())
        if "f:versions" in each.get("fieldsV1", {}).get("f:spec", {})
    }
    # A tool that applied the very same schema owns no field of it, but leaves its mark.
    marked = MANAGED_BY in meta.get("labels", {}) or LAST_APPLIED in meta.get("annotations", {})
    if schema_owners == {FIELD_MANAGER} and not marked:
        return False
    # Pools, classes and claims are the v1 kinds. Joiner runs without the others.
    essential = manifest["spec"]["versions"][0]["name"] == "v1"
    if essential and not any(each["name"] == "v1" and each["served"] for each in found["spec"]["versions"]):
        raise InstallFailed(f"Another tool owns the CRD {meta['name']}, and it does not serve v1. Upgrade it first.")
    return True


def _apply(manifest: Json, kube: Kube) -> None:
    kube.apply(manifest)


def _create(manifest: Json, kube: Kube) -> None:
    plural = NodePool.PLURAL if manifest["kind"] == NodePool.KIND else EC2NodeClass.PLURAL
    with suppress(Conflict):
        # Strict, or a foreign CRD would drop the fields that it lacks.
        kube.request(
            "POST", f"/apis/{manifest['apiVersion']}/{plural}", query={"fieldValidation": "Strict"}, body=manifest
        )


def _delete(manifest: Json, kube: Kube) -> None:
    path = f"{_REMOVABLE[manifest['kind']]}/{manifest['metadata']['name']}"
    with suppress(NotFound):
        # Switching `install` off deletes the custom resource, by when GitOps may have taken the object over.
        if json.loads(kube.request("GET", path))["metadata"].get("labels", {}).get(MANAGED_BY) == _STACK:
            kube.request("DELETE", path)


def _check_established(manifest: Json, kube: Kube) -> None:
    status = json.loads(kube.request("GET", f"{_CRDS}/{manifest['metadata']['name']}")).get("status", {})
    conditions = status.get("conditions") or ()
    if not any(each["type"] == "Established" and each["status"] == "True" for each in conditions):
        raise _NotYet("; ".join(each.get("message", "") for each in conditions) or "the API server has not served it")


def _persist(ctx: Context, verb: str, manifest: Json, action: Callable[[Json, Kube], T]) -> T:
    """Repeat until the deadline: new roles and access entries are refused for a while before they take effect."""
    step = f"{verb} {manifest['kind']} {manifest['metadata']['name']}"
    pause, cause, failure = 0.25, "time ran out", InstallFailed
    while ctx.seconds_left() > 0:
        try:
            return action(manifest, ctx.kube)
        except (AwsError, KubeError, _NotYet) as error:
            cause = f"{error}. {_ADVICE.get(error.status, '')}".strip() if isinstance(error, KubeError) else str(error)
            failure = _NoRoute if isinstance(error, Unreachable) else InstallFailed
            if not _may_pass(error):
                break
        ctx.log.info("waiting", step=step, cause=cause)
        ctx.clock.sleep(max(0, min(pause, ctx.seconds_left())))
        pause = min(pause * 2, 5)
    raise failure(f"Cannot {step} in cluster {ctx.settings.cluster_name}: {cause}")


def _may_pass(error: Exception) -> bool:
    if isinstance(error, AwsError):
        return isinstance(error, Throttled | OutcomeUnknown) or error.code == "AccessDeniedException"
    if isinstance(error, KubeError):
        return error.status in (0, 401, 403, 409, 429) or error.status >= 500
    return True


def _routing_advice(ctx: Context, vpc_id: str | None) -> str:
    try:
        network = cluster_network(ctx.aws, ctx.settings.cluster_name)
    except AwsError:
        return "The function must be able to reach the cluster's endpoint."
    if vpc_id is None:
        return f"Unless the cluster's endpoint is public and open to every address, set vpc to {network.vpc_id}."
    if vpc_id != network.vpc_id:
        return f"The functions are in {vpc_id}, which needs a route to the cluster's VPC, {network.vpc_id}."
    return f"The cluster's security group, {network.security_group_id}, must admit vpc.security_group_ids on port 443."
