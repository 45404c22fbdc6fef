"""Replaces the nodes that fail EC2's status checks and, in pools that ask for it, those that stay unhealthy."""

from joiner.api.node import Node
from joiner.api.retirement import Interruption
from joiner.aws import instances
from joiner.cluster.snapshot import Snapshot
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.parallel import in_parallel
from joiner.controllers.retiring import retire
from joiner.disruption.repair import Repair, repairs


def repair_nodes(ctx: Context, snapshot: Snapshot) -> None:
    launched = any(claim.instance_id for claim in snapshot.claims)
    # If this read fails nothing is repaired, since the brake would be judged on half of the evidence.
    due = repairs(snapshot, instances.impaired(ctx.aws) if launched else {})
    in_parallel(lambda repair: _carry_out(ctx, repair), due)


def _carry_out(ctx: Context, repair: Repair) -> None:
    claim = repair.member.claim
    if ctx.seconds_left() <= 0 or claim.status.is_true("Drained"):
        return
    if brake := ctx.pauses.disruption(claim.pool_name) or repair.brake:
        tell(ctx, claim, "RepairBlocked", f"Keeping the node although {repair.why}: {brake}", warning=True)
        ctx.metric("RepairsBlocked", 1)
        return
    if _has_changed(ctx, repair.member.node):
        return
    interruption = Interruption(reason=repair.reason, deadline=ctx.now())
    message = f"Replacing the node: {repair.why}"
    if retire(ctx, claim, repair.reason, message, interruption=interruption, terminate_at=repair.terminate_at):
        ctx.metric("Repairs", 1)


def _has_changed(ctx: Context, node: Node | None) -> bool:
    """The snapshot may be a minute old by now, and the node well again."""
    current = ctx.kube.get(Node, node.name) if node else None
    return node is not None and (current is None or current.status.conditions != node.status.conditions)
