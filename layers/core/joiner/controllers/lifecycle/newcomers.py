"""Finds the node of a claim that has yet to name it, without a list of nodes for each claim of a burst."""

from joiner.api.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.controllers import reads
from joiner.controllers.context import Context

_REMEMBERED_SECONDS = 60
# A list is used again for a second for each so many nodes in it, so a short one never is.
_NODES_A_SECOND = 50
_LONGEST_REUSE_SECONDS = 10
_LIST = "newcomers"


def remember(ctx: Context, node: Node) -> None:
    ctx.cache.put((_LIST, node.instance_id), node.name, _REMEMBERED_SECONDS)


def node_of(ctx: Context, claim: NodeClaim) -> Node | None:
    """It can miss a node that is seconds old, so None is a reason to wait and no more."""
    if claim.status.node_name:
        return reads.node_of(ctx, claim)
    if node := _recall(ctx, claim):
        return node
    if ctx.cache.get(_LIST):
        return None
    joining = reads.joining_nodes(ctx)
    for each in joining:
        remember(ctx, each)
    ctx.cache.put(_LIST, True, min(len(joining) // _NODES_A_SECOND, _LONGEST_REUSE_SECONDS))
    return next((each for each in joining if each.instance_id == claim.instance_id), None)


def _recall(ctx: Context, claim: NodeClaim) -> Node | None:
    name = ctx.cache.get((_LIST, claim.instance_id))
    node = ctx.kube.get(Node, name) if name else None
    return node if node and node.instance_id == claim.instance_id else None
