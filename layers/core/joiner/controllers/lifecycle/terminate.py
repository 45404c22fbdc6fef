"""Drains a deleted claim's node and terminates its instance. The finalizers go only once EC2 says that it is gone."""

from datetime import timedelta

from joiner.api import labels
from joiner.api.base import condition
from joiner.api.nodeclaim import NodeClaim
from joiner.aws import instances
from joiner.controllers import reads
from joiner.controllers.conditions import set_conditions
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.lifecycle.drain import drain
from joiner.controllers.lifecycle.outcome import Outcome, Wait


def terminate(ctx: Context, claim: NodeClaim, instance_id: str) -> Outcome:
    if labels.TERMINATION_FINALIZER not in claim.metadata.finalizers:
        return None
    node = reads.node_of(ctx, claim)
    finishing = claim.status.is_true("Drained") or claim.status.is_true("InstanceTerminating")
    if node and not finishing and (node.ready or not _has_stopped(ctx, claim, instance_id)):
        return drain(ctx, claim, node)

    state = instances.terminate(ctx.aws, instance_id)
    if state != "terminated" and (state is not None or _too_new_to_be_missing(ctx, claim)):
        set_conditions(ctx, claim, condition("InstanceTerminating", True if state else None))
        return Wait.growing(claim.metadata.deletion_timestamp, ctx.now(), longest=15)
    if node:
        ctx.kube.remove_finalizer(node, labels.TERMINATION_FINALIZER)
        ctx.kube.delete(node)
    tell(ctx, claim, "Terminated", f"Terminated {instance_id}", instance_id=instance_id)
    ctx.kube.remove_finalizer(claim, labels.TERMINATION_FINALIZER)
    ctx.metric("InstancesTerminated", 1)
    return None


def _has_stopped(ctx: Context, claim: NodeClaim, instance_id: str) -> bool:
    """A machine that no longer runs has no pods to protect, and no kubelet to finish a drain."""
    if found := instances.by_ids(ctx.aws, [instance_id]):
        return found[0].state not in ("pending", "running")
    return not _too_new_to_be_missing(ctx, claim)


def _too_new_to_be_missing(ctx: Context, claim: NodeClaim) -> bool:
    launched = claim.status.condition("Launched")
    since = launched.last_transition_time if launched else claim.metadata.creation_timestamp
    return since is not None and ctx.now() < since + timedelta(seconds=ctx.settings.consistency_seconds)
