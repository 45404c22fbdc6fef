"""Removes the nodes that static pools have beyond their size. This needs the writer's lease."""

from collections.abc import Sequence

from joiner.api import metrics
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodepool import NodePool
from joiner.controllers.node.termination import delete_claim
from joiner.disruption.static import SCALED_DOWN, ScaleDown, scale_downs
from joiner.kube.errors import Refused
from joiner.parallel import in_parallel
from joiner.runtime import cluster
from joiner.runtime.context import Context
from joiner.runtime.recorder import publish, report_refusal
from joiner.state.snapshot import StateNode
from joiner.state.supply import Supply


def remove_surplus(ctx: Context, supply: Supply, claims: Sequence[NodeClaim]) -> bool:
    """Returns whether any node is going."""
    decided = scale_downs(cluster.take_snapshot(ctx, supply, claims))
    for each in decided.values():
        _carry_out(ctx, each)
    return any(each.going for each in decided.values())


def _carry_out(ctx: Context, decided: ScaleDown) -> None:
    pool = decided.static.pool

    def remove(state_node: StateNode) -> None:
        try:
            message = f"Removing the node: {decided.message}"
            if ctx.seconds_left() > 0 and delete_claim(ctx, state_node.claim, SCALED_DOWN, message, warning=False):
                ctx.metric(metrics.NODES_DISRUPTED, 1)
        except Refused as error:
            # Other pools and pending pods must still be served.
            report_refusal(ctx, state_node.claim, error)

    if decided.obstacle:
        publish(ctx, pool, "ScaleDownBlocked", f"{decided.message}. {decided.obstacle}", warning=True)
    if decided.going and _is_current(ctx, pool):
        ctx.confirm_lease()
        in_parallel(remove, decided.going)


def _is_current(ctx: Context, pool: NodePool) -> bool:
    """Reading a large cluster takes seconds, in which a mistaken size may have been put right."""
    found = ctx.kube.list(NodePool, fields=f"metadata.name={pool.name}", on_unreadable=lambda *_: None)
    return any((each.metadata.uid, each.spec.replicas) == (pool.metadata.uid, pool.spec.replicas) for each in found)
