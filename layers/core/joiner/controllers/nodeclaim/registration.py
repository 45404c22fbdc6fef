"""Finds a claim's new node, joins the two, and swaps the unregistered taint for a cordon if it is reserved."""

from collections.abc import Mapping

from joiner.api import labels
from joiner.api.base import condition
from joiner.api.k8s.node import Node
from joiner.api.k8s.taints import UNREGISTERED
from joiner.api.nodeclaim import NodeClaim
from joiner.controllers.nodeclaim.cordon import prepare_cordon
from joiner.controllers.nodeclaim.initialization import held_up
from joiner.controllers.nodeclaim.liveness import Liveness
from joiner.kube import reads
from joiner.kube.errors import Refused
from joiner.runtime.cluster import search_for_node
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome
from joiner.runtime.recorder import NOT_ADMITTED, WRITE_REFUSED, report_refusal, set_conditions

_REMEMBERED_SECONDS = 60
_LIST = "newcomers"


def remember(ctx: Context, node: Node) -> None:
    ctx.cache.put((_LIST, node.instance_id), node.name, _REMEMBERED_SECONDS)


def node_of(ctx: Context, claim: NodeClaim) -> Node | None:
    """It can miss a node that is seconds old, so None is a reason to wait and no more."""
    if claim.status.node_name:
        return reads.node_of(ctx.kube, claim)
    if node := _recall(ctx, claim):
        return node
    ctx.cache.fetch_list(_LIST, lambda: _remember_joining(ctx))
    return _recall(ctx, claim)


def _remember_joining(ctx: Context) -> list[Node]:
    joining = reads.joining_nodes(ctx.kube)
    for each in joining:
        remember(ctx, each)
    return joining


def _recall(ctx: Context, claim: NodeClaim) -> Node | None:
    name = ctx.cache.get((_LIST, claim.instance_id))
    node = ctx.kube.get(Node, name) if name else None
    return node if node and node.instance_id == claim.instance_id else None


def register(ctx: Context, claim: NodeClaim) -> Outcome:
    if node := node_of(ctx, claim):
        return _registered(ctx, claim, node)
    liveness = Liveness(ctx, claim)
    if not liveness.overdue:
        return liveness.wait(longest=15)
    if node := reads.node_of(ctx.kube, claim) or search_for_node(ctx, claim):
        return _registered(ctx, claim, node)
    advice = "check the node role's access entry, the route to the cluster's endpoint, and the user data"
    return liveness.give_up("RegistrationTimedOut", "did not join the cluster", advice)


def _registered(ctx: Context, claim: NodeClaim, node: Node) -> Outcome:
    try:
        # Once is enough, and a second time would put back startup taints that have since been lifted.
        if labels.REGISTERED not in node.labels:
            claim, reserved = prepare_cordon(ctx, claim)
            _adopt(ctx, claim, node, cordon=reserved and not node.spec.unschedulable)
        return set_conditions(ctx, claim, condition("Registered", True), nodeName=node.name)
    except NOT_ADMITTED as error:
        return held_up(ctx, claim, node, WRITE_REFUSED, report_refusal(ctx, claim, error))


def _adopt(ctx: Context, claim: NodeClaim, node: Node, *, cordon: bool) -> None:
    taints = [taint for taint in node.spec.taints if not taint.same_as(UNREGISTERED)]
    if node.labels.get(labels.DO_NOT_SYNC_TAINTS) != "true":
        wanted = (*claim.spec.taints, *claim.spec.startup_taints)
        taints += [each for each in wanted if not any(each.same_as(taint) for taint in taints)]
    owners = [owner for owner in node.metadata.owner_references if owner.kind != NodeClaim.KIND]
    metadata = {
        "labels": _for_node(claim.labels) | {labels.REGISTERED: "true"},
        "annotations": _for_node(claim.annotations) | ({labels.CORDONED: "true"} if cordon else {}),
        "finalizers": sorted({*node.metadata.finalizers, labels.TERMINATION_FINALIZER}),
        "ownerReferences": [owner.wire() for owner in (*owners, claim.as_owner())],
    }
    spec = {"taints": [each.wire() for each in taints], **({"unschedulable": True} if cordon else {})}
    try:
        ctx.kube.patch(node, {"metadata": metadata, "spec": spec}, locked=True)
    except Refused:
        if not cordon:
            raise
        # A policy may forbid the cordon alone.
        _adopt(ctx, claim, node, cordon=False)


def _for_node(entries: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if not key.startswith(("joiner/", "kubectl.kubernetes.io/"))}
