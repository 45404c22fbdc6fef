"""Moves the pods off the node of a deleted claim."""

from datetime import timedelta

from joiner.api import labels
from joiner.api.base import condition
from joiner.api.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.pod import Pod
from joiner.cluster.protection import protecting_annotation
from joiner.controllers import reads
from joiner.controllers.conditions import set_conditions
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.hints import wake_provision
from joiner.controllers.lifecycle.outcome import Outcome, Wait
from joiner.controllers.lifecycle.taints import set_closed
from joiner.controllers.parallel import in_parallel
from joiner.disruption.drain import next_wave
from joiner.kube.eviction import evict


def drain(ctx: Context, claim: NodeClaim, node: Node) -> Outcome:
    node = set_closed(ctx, node, True)
    if labels.EXCLUDE_FROM_LOAD_BALANCERS not in node.labels:
        ctx.kube.patch(node, {"metadata": {"labels": {labels.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"}}})
    pods = reads.pods_on(ctx, node)
    if claim.status.condition("Drained") is None:
        claim = set_conditions(ctx, claim, condition("Drained", None, "Draining"))
        if any(pod.is_workload for pod in pods):
            wake_provision(ctx)
    begun = claim.status.condition("Drained")
    since, now = begun.last_transition_time if begun else None, ctx.now()

    if wave := next_wave(pods, now):
        refusals = in_parallel(lambda pod: _evict(ctx, pod), [pod for pod in wave if not pod.deleting])
        if blocker := next(filter(None, refusals), None):
            tell(ctx, claim, "DrainBlocked", blocker, warning=True)
        set_conditions(ctx, claim, condition("Drained", None, "Blocked" if blocker else "Draining", blocker or ""))
        return Wait.growing(since, now, longest=120 if blocker else 10)
    # Gives a pod that was bound just before the taint time to show, and load balancers time to let go.
    if since and (left := since + timedelta(seconds=ctx.settings.min_drain_seconds) - now) > timedelta(0):
        return Wait(left.total_seconds())
    return set_conditions(ctx, claim, condition("Drained", True))


def _evict(ctx: Context, pod: Pod) -> str | None:
    if annotation := protecting_annotation(pod, ctx.now()):
        return f"Pod {pod.key} is annotated {annotation}"
    refusal = evict(ctx.kube, pod)
    return refusal and f"Pod {pod.key} cannot be evicted: {refusal}"
