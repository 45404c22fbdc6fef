"""Putting Joiner's objects in the cluster and taking them out. CRDs, pools, claims and instances always stay."""

import json
import time
from collections.abc import Callable
from contextlib import suppress

from joiner.api.base import Json
from joiner.api.installation import NAMESPACE
from joiner.api.manifests import Rights, Shim, controller_manifests, manifests, shim_manifests
from joiner.aws.errors import AwsError, OutcomeUnknown, Throttled
from joiner.controllers.context import Context
from joiner.kube.client import Kube
from joiner.kube.errors import KubeError, NotFound

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
# Other autoscalers define this kind too, in versions that ours would take away from them.
_SHARED_CRD = "capacitybuffers.autoscaling.x-k8s.io"
# The only kinds that this module can delete.
_REMOVABLE = {
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    "ConfigMap": f"/api/v1/namespaces/{NAMESPACE}/configmaps",
    "Deployment": f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments",
    "FlowSchema": "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "ServiceAccount": f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts",
}
_ADVICE = {
    0: "The function must be able to reach the cluster's endpoint.",
    401: "The cluster's authentication mode must be API or API_AND_CONFIG_MAP.",
    403: "The function's access entry needs AmazonEKSClusterAdminPolicy.",
}


class InstallFailed(Exception):
    """The message is for the operator, who reads it in CloudFormation's events."""


class _NotYet(Exception):
    pass


def install(ctx: Context, shim_source: str, rights: Rights, *, with_shim: bool) -> None:
    shim = _shim(ctx, shim_source)
    wanted = manifests(rights, shim if with_shim else None)
    for manifest in wanted:
        _persist(ctx, "apply", manifest, _apply)
    for manifest in wanted:
        if manifest["kind"] == "CustomResourceDefinition":
            _persist(ctx, "establish", manifest, _check_established)
    if not with_shim:
        _remove(ctx, shim_manifests(shim))
    ctx.log.info("installed", objects=len(wanted), shim=with_shim)


def uninstall(ctx: Context, shim_source: str) -> None:
    """Best effort: what is left behind is harmless without the stack's roles, and must not block their deletion."""
    try:
        _remove(ctx, controller_manifests(Rights()) + shim_manifests(_shim(ctx, shim_source)))
    except InstallFailed as error:
        ctx.log.warning("left the shim and RBAC behind, if the cluster still exists", cause=str(error))
    else:
        ctx.log.info("removed the shim and RBAC; kept the CRDs, pools, claims and instances")


def _shim(ctx: Context, source: str) -> Shim:
    return Shim(source, ctx.settings.region, ctx.settings.provisioning_queue_url, ctx.settings.lifecycle_queue_url)


def _remove(ctx: Context, applied: list[Json]) -> None:
    for manifest in reversed(applied):
        _persist(ctx, "delete", manifest, _delete)


def _apply(manifest: Json, kube: Kube) -> None:
    if manifest["metadata"]["name"] == _SHARED_CRD:
        with suppress(NotFound):
            present = json.loads(kube.request("GET", f"{_CRDS}/{_SHARED_CRD}"))["metadata"]
            if not manifest["metadata"]["labels"].items() <= present.get("labels", {}).items():
                return
    kube.apply(manifest)


def _delete(manifest: Json, kube: Kube) -> None:
    with suppress(NotFound):
        kube.request("DELETE", f"{_REMOVABLE[manifest['kind']]}/{manifest['metadata']['name']}")


def _check_established(manifest: Json, kube: Kube) -> None:
    status = json.loads(kube.request("GET", f"{_CRDS}/{manifest['metadata']['name']}")).get("status", {})
    conditions = status.get("conditions") or ()
    if not any(each["type"] == "Established" and each["status"] == "True" for each in conditions):
        raise _NotYet("; ".join(each.get("message", "") for each in conditions) or "the API server has not served it")


def _persist(ctx: Context, verb: str, manifest: Json, action: Callable[[Json, Kube], None]) -> None:
    """Repeat until the deadline: new roles and access entries are refused for a while before they take effect."""
    step = f"{verb} {manifest['kind']} {manifest['metadata']['name']}"
    pause, cause = 0.25, "time ran out"
    while ctx.seconds_left() > 0:
        try:
            return action(manifest, ctx.kube)
        except (AwsError, KubeError, _NotYet) as error:
            cause = f"{error}. {_ADVICE.get(error.status, '')}".strip() if isinstance(error, KubeError) else str(error)
            if not _may_pass(error):
                break
        ctx.log.info("waiting", step=step, cause=cause)
        time.sleep(max(0, min(pause, ctx.seconds_left())))
        pause = min(pause * 2, 5)
    raise InstallFailed(f"Cannot {step} in cluster {ctx.settings.cluster_name}: {cause}")


def _may_pass(error: Exception) -> bool:
    if isinstance(error, AwsError):
        return isinstance(error, Throttled | OutcomeUnknown) or error.code == "AccessDeniedException"
    if isinstance(error, KubeError):
        return error.status in (0, 401, 403, 409, 429) or error.status >= 500
    return True
