"""Closing a node to new pods, and opening it again."""

from joiner.api.node import Node
from joiner.api.taints import DISRUPTED
from joiner.controllers.context import Context


def is_closed(node: Node) -> bool:
    return any(taint.same_as(DISRUPTED) for taint in node.spec.taints)


def set_closed(ctx: Context, node: Node, closed: bool) -> Node:
    if is_closed(node) == closed:
        return node
    taints = [taint for taint in node.spec.taints if not taint.same_as(DISRUPTED)] + ([DISRUPTED] if closed else [])
    return ctx.kube.patch(node, {"spec": {"taints": [taint.wire() for taint in taints]}}, locked=True)
