"""Closes a node to new pods, moves its pods off, and waits for their volumes."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain

from joiner.api import labels, metrics
from joiner.api.base import Condition, condition, merge_conditions, timestamp
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.storage import PersistentVolumeClaim, VolumeAttachment
from joiner.api.k8s.taints import DISRUPTED
from joiner.api.k8s.workloads import PodDisruptionBudget
from joiner.api.moves import DISRUPTING, has_taint
from joiner.api.nodeclaim import NodeClaim, stamped_termination
from joiner.api.records import Disruption
from joiner.controllers.node.sleep import end_blocked_drain
from joiner.controllers.node.successors import steer_away
from joiner.controllers.node.taints import set_taints
from joiner.disruption.drain import DrainStep, first_unsteered, next_step
from joiner.kube import reads
from joiner.kube.errors import KubeError, Refused
from joiner.kube.writes import evict
from joiner.parallel import in_parallel
from joiner.runtime import milestones
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, wake_provision
from joiner.runtime.recorder import NOT_ADMITTED, count_once, publish, report_refusal, set_conditions
from joiner.state.eviction import Deadlines
from joiner.state.protection import Protections, protecting_annotation

_SECONDS_TO_WRAP_UP = 3
_HURRY_WITHIN = timedelta(minutes=2)
# To be made and bound.
_FOR_SUCCESSORS = RequeueAfter(1)


def has_disrupted_taint(node: Node) -> bool:
    return has_taint(node, DISRUPTED)


def close(ctx: Context, node: Node) -> Node:
    """To new pods and to load balancers."""
    node = set_taints(ctx, node, add=[DISRUPTED], lift=[DISRUPTING])
    if labels.EXCLUDE_FROM_LOAD_BALANCERS in node.labels:
        return node
    return ctx.kube.patch(node, {"metadata": {"labels": {labels.EXCLUDE_FROM_LOAD_BALANCERS: "karpenter"}}})


def evict_wave(ctx: Context, claim: NodeClaim | None, pods: Sequence[Pod]) -> list[str]:
    """Returns why each pod that stays does so."""
    with milestones.evicting(ctx, claim, [pod for pod in pods if not protecting_annotation(pod, ctx.now())]) as gone:
        refusals = in_parallel(lambda pod: _evict(ctx, pod, gone), pods)
    return [refusal for refusal in refusals if refusal]


def delete_overdue(ctx: Context, claim: NodeClaim, step: DrainStep) -> None:
    with milestones.evicting(ctx, claim, [pod for pod, _ in step.delete if not pod.deleting]) as gone:
        in_parallel(lambda overdue: _delete(ctx, *overdue, gone), step.delete)


def lingering_volumes(ctx: Context, node: Node, pods: Sequence[Pod], step: DrainStep) -> list[str]:
    """The volumes that departed pods have left attached, if `step` would end the means of unmounting them.

    That is the machine, or the CSI driver, which may be any DaemonSet's pod. A volume that is cut off while mounted
    keeps its pod waiting for six minutes on the next node.
    """
    # Without a kubelet nothing is unmounted, and terminating is what frees the volumes.
    if not node.ready or (step.wave and not any(pod.is_daemon for pod in step.evict)):
        return []
    # They cannot be selected by node, so the drains that run side by side share one list.
    listed = ctx.cache.fetch("attachments", 1, lambda: ctx.kube.list(VolumeAttachment))
    attached = {each.spec.source.persistent_volume_name for each in listed if each.spec.node_name == node.name} - {""}
    if not attached:
        return []
    return sorted(attached - {name for pod in pods if not pod.finished for name in _volumes_of(ctx, pod)})


def _evict(ctx: Context, pod: Pod, gone: list[Pod]) -> str | None:
    if annotation := protecting_annotation(pod, ctx.now()):
        return f"Pod {pod.key} is annotated {annotation}"
    if ctx.seconds_left() < _SECONDS_TO_WRAP_UP:
        return None
    if (refusal := evict(ctx.kube, pod)) is None:
        gone.append(pod)
    return refusal and f"Pod {pod.key} cannot be evicted: {refusal}"


def _delete(ctx: Context, pod: Pod, seconds: int, gone: list[Pod]) -> None:
    try:
        ctx.kube.delete(pod, grace_seconds=seconds)
    except KubeError as error:
        # Whatever keeps the pod must not keep the node past its deadline.
        publish(ctx, pod, "DrainBlocked", f"Could not delete the pod: {error.message}", warning=True)
    else:
        if not pod.deleting:
            gone.append(pod)
        message = f"Deleting the pod, whatever protects it: node {pod.spec.node_name} is near its deadline"
        publish(ctx, pod, "DrainForced", message, warning=True)


def _volumes_of(ctx: Context, pod: Pod) -> list[str]:
    names = [each.persistent_volume_claim.claim_name for each in pod.spec.volumes if each.persistent_volume_claim]
    names += [f"{pod.name}-{each.name}" for each in pod.spec.volumes if each.ephemeral]
    claims = (ctx.kube.get(PersistentVolumeClaim, name, pod.namespace) for name in names)
    return [claim.spec.volume_name for claim in claims if claim]


def drain(ctx: Context, claim: NodeClaim, node: Node) -> Outcome:
    still_open, deadlines = _close(ctx, claim, node), Deadlines.of(claim)
    claim = _stamp(ctx, claim, deadlines.termination)
    pods = reads.pods_on(ctx.kube, node)
    if claim.status.condition("Drained") is None:
        claim = _record(ctx, claim, condition("Drained", None, "Draining"))
        if any(pod.is_workload for pod in pods):
            wake_provision(ctx)
    now = ctx.now()
    # On a node that is still open, agents would come back as often as they were removed.
    draining = [pod for pod in pods if not still_open or pod.is_workload or (pod.deleting and not pod.is_daemon)]
    since, step = _since(claim, "Drained") or now, next_step(draining, deadlines, now)
    delete_overdue(ctx, claim, step)
    if deadlines.termination and now >= deadlines.termination:
        return _cut_short(ctx, claim, step)

    claim, detaching = _await_volumes(ctx, claim, lingering_volumes(ctx, node, pods, step))
    if detaching:
        return _before(step, now, RequeueAfter.growing(_since(claim, "VolumesDetached"), now, longest=10))
    if step.wave and still_open:
        _report(ctx, claim, [f"No pod is evicted while the node cannot be tainted, as {still_open}"])
        return _before(step, now, RequeueAfter.growing(since, now, longest=15))
    if wait := _evict_as_planned(ctx, claim, node, step):
        return wait
    if step.wave:
        refusals = evict_wave(ctx, claim, step.evict)
        if refusals and end_blocked_drain(ctx, claim, node):
            refusals = []
        _report(ctx, claim, refusals)
        longest = 120 if len(refusals) == len(step.wave) else 10
        hurried = deadlines.interrupted_by(now + _HURRY_WITHIN) and not deadlines.interrupted_by(now - _HURRY_WITHIN)
        return _before(step, now, RequeueAfter.growing(since, now, longest=3 if hurried else longest))
    # Gives a pod that was bound just before the taint time to show, and load balancers time to let go.
    if (left := since + timedelta(seconds=ctx.settings.min_drain_seconds) - now) > timedelta(0):
        return _before(step, now, RequeueAfter(left.total_seconds()))
    detached = [] if claim.status.condition("VolumesDetached") else [condition("VolumesDetached", True)]
    return _record(ctx, claim, condition("Drained", True), *detached)


def _evict_as_planned(ctx: Context, claim: NodeClaim, node: Node, step: DrainStep) -> RequeueAfter | None:
    """No node is reserved for a pod that a budget or an annotation holds."""
    if Disruption.ANNOTATION not in claim.annotations or not any(pod.is_workload for pod in step.evict):
        return None
    namespaces = sorted({pod.namespace for pod in step.evict})
    budgets = in_parallel(lambda namespace: ctx.kube.list(PodDisruptionBudget, namespace), namespaces)
    protections = Protections(chain.from_iterable(budgets), ctx.now())
    free = [pod for pod in step.evict if not protections.blocked_by(pod)]
    if wait := steer_away(ctx, claim, node, free, lambda pods: evict_wave(ctx, claim, pods)):
        return wait
    mark, hurried = Disruption.if_readable(claim), step.next_deadline and step.next_deadline < ctx.now() + _HURRY_WITHIN
    if mark is None or mark.reason != "Underutilized" or hurried:
        return None
    first = first_unsteered(free, mark)
    # If all of these are refused, the others do not wait for them.
    return _FOR_SUCCESSORS if len(first) < len(free) and len(evict_wave(ctx, claim, first)) < len(first) else None


def _close(ctx: Context, claim: NodeClaim, node: Node) -> str | None:
    """Returns why the node is still open to pods, if it is."""
    try:
        close(ctx, node)
    except NOT_ADMITTED as error:
        why, current = report_refusal(ctx, claim, error), ctx.kube.get(Node, node.name)
        return None if current and has_disrupted_taint(current) else why
    return None


def _record(ctx: Context, claim: NodeClaim, *changes: Condition) -> NodeClaim:
    """A claim that takes no writes must not keep its instance. Its drain is then timed from its deletion."""
    try:
        return set_conditions(ctx, claim, *changes)
    except Refused as error:
        report_refusal(ctx, claim, error)
    since = claim.metadata.deletion_timestamp or ctx.now()
    merged = merge_conditions(claim.status.conditions, changes, since, claim.metadata.generation)
    return claim.model_copy(update={"status": claim.status.model_copy(update={"conditions": merged})})


def _stamp(ctx: Context, claim: NodeClaim, termination: datetime | None) -> NodeClaim:
    """Shows the deadline where Karpenter does, so that either can finish a drain that the other began."""
    written = claim.annotations.get(labels.TERMINATION_TIMESTAMP)
    if written is not None and stamped_termination(claim) is None:
        message = f"Ignoring {labels.TERMINATION_TIMESTAMP}: {written!r} is not a time such as 2030-01-31T12:00:00Z"
        publish(ctx, claim, "Invalid", message, warning=True)
    if written is not None or termination is None:
        return claim
    stamp = {labels.TERMINATION_TIMESTAMP: timestamp(termination)}
    try:
        return ctx.kube.patch(claim, {"metadata": {"annotations": stamp}}, locked=True)
    except NOT_ADMITTED as error:
        report_refusal(ctx, claim, error)
        return claim


def _cut_short(ctx: Context, claim: NodeClaim, step: DrainStep) -> NodeClaim:
    if not step.wave:
        return _record(ctx, claim, condition("Drained", True))
    message = f"The deadline has passed; terminating the instance with pod {step.wave[0].key} still on it"
    publish(ctx, claim, "DrainForced", message, warning=True)
    count_once(ctx, metrics.DRAINS_FORCED, claim.metadata.uid)
    return _record(ctx, claim, condition("Drained", True, "DeadlinePassed", message))


def _await_volumes(ctx: Context, claim: NodeClaim, volumes: Sequence[str]) -> tuple[NodeClaim, bool]:
    """Also returns whether to go on waiting."""
    known = claim.status.condition("VolumesDetached")
    if (known is None and not volumes) or (known and known.status == "False"):
        return claim, False
    if not volumes:
        return _record(ctx, claim, condition("VolumesDetached", True)), False
    names, limit = ", ".join(volumes), ctx.settings.volume_detach_seconds
    claim = _record(ctx, claim, condition("VolumesDetached", None, "AwaitingVolumeDetachment", names))
    since = _since(claim, "VolumesDetached")
    if since and ctx.now() < since + timedelta(seconds=limit):
        return claim, True
    message = f"Going on without waiting for {names}, still attached after {limit:g} s"
    publish(ctx, claim, "VolumesStuck", message, warning=True)
    return _record(ctx, claim, condition("VolumesDetached", False, "TimedOut", message)), False


def _report(ctx: Context, claim: NodeClaim, refusals: Sequence[str]) -> None:
    if not refusals:
        _record(ctx, claim, condition("Drained", None, "Draining"))
        return
    message = refusals[0] + (f" ({len(refusals)} pods are held in all)" if refusals[1:] else "")
    publish(ctx, claim, "DrainBlocked", message, warning=True)
    _record(ctx, claim, condition("Drained", None, "Blocked", message))


def _since(claim: NodeClaim, type_: str) -> datetime | None:
    found = claim.status.condition(type_)
    return found.last_transition_time if found else None


def _before(step: DrainStep, now: datetime, wait: RequeueAfter) -> RequeueAfter:
    if step.next_deadline is None:
        return wait
    return RequeueAfter(min(wait.seconds, (step.next_deadline - now).total_seconds()))
