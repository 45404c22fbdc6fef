"""Finishes a committed disruption by deleting the claim, or undoes it."""

from joiner.api.base import condition
from joiner.api.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner.cluster.snapshot import Member
from joiner.controllers import reads
from joiner.controllers.conditions import set_conditions
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.lifecycle.outcome import Outcome, Wait
from joiner.controllers.lifecycle.taints import is_closed, set_closed
from joiner.disruption.protection import protection


def disrupt(ctx: Context, claim: NodeClaim, mark: Disruption) -> Outcome:
    node = reads.node_of(ctx, claim)
    if node is None:
        return _undo(ctx, claim, node, "the node has left the cluster")
    if ctx.now() > mark.deadline:
        return _undo(ctx, claim, node, "it was not ready to go ahead in time")
    if not is_closed(node):
        set_closed(ctx, node, True)
        # A pod that kube-scheduler chose this node for just before the taint has yet to show on it.
        return Wait(1)
    claim = set_conditions(ctx, claim, condition("DisruptionReason", True, mark.reason, mark.message))
    member = Member(claim, node, reads.pods_on(ctx, node))
    if why := protection(member, ctx.now()):
        return _undo(ctx, claim, node, why)
    if mark.reason == "Empty" and member.workloads:
        return _undo(ctx, claim, node, f"pod {member.workloads[0].key} has arrived")
    # Locked, so that an undo by another invocation wins.
    ctx.kube.delete(claim, locked=True)
    return ctx.kube.get(NodeClaim, claim.name)


def _undo(ctx: Context, claim: NodeClaim, node: Node | None, why: str) -> Outcome:
    # This write comes first so that a rival's locked delete fails, and the mark goes last so that a crash repeats it.
    claim = set_conditions(ctx, claim, condition("DisruptionReason", False, "Undone", why))
    if node:
        set_closed(ctx, node, False)
    tell(ctx, claim, "DisruptionUndone", f"Keeping the node: {why}")
    return ctx.kube.patch(claim, {"metadata": {"annotations": {Disruption.ANNOTATION: None}}}, locked=True)
