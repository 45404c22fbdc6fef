"""Gives a claim its instance, holds it back for now, or deletes a claim that will never have one."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import compress

from joiner.api import labels, metrics
from joiner.api.base import condition
from joiner.api.capacitybuffer import BufferRoom
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.quantity import format_resources
from joiner.api.records import Demand, Placement
from joiner.api.reservation import Reservation
from joiner.catalog.resolve import efa_only_count
from joiner.catalog.resources import EFA
from joiner.catalog.types import PLACE_LABELS, InstanceType
from joiner.cloudprovider import instances, retries
from joiner.cloudprovider.instancetypes import instance_types_for
from joiner.cloudprovider.overlays import overlaid
from joiner.controllers.node.steering import waiting_pod
from joiner.controllers.nodepool import registrationhealth
from joiner.kube import reads
from joiner.kube.errors import KubeError
from joiner.launch.request import LaunchedInstance
from joiner.parallel import in_parallel
from joiner.provisioning.adoption import left_unlaunched
from joiner.provisioning.nodeclaims import labels_of
from joiner.provisioning.ramp import kept_until
from joiner.runtime import milestones
from joiner.runtime.cluster import sleep_of_pool
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, wake_provision
from joiner.runtime.recorder import count_once, publish, set_conditions
from joiner.store.nodeclaims import Launch

# The `provision` function's timeout. Until then it may still be creating the rest of the claim's batch.
_CREATOR_LIVES = timedelta(seconds=30)


def is_held(ctx: Context, claim: NodeClaim) -> bool:
    if claim.deleting:
        return False
    if left_unlaunched(claim):
        # `provision` finds out, under its lease, whether Karpenter launched something.
        return True
    why = ctx.pauses.launches(claim.pool_name) or (sleep_of_pool(ctx, claim) and "its pool is asleep")
    if not why:
        return False
    launch_id = claim.labels.get(labels.LAUNCH_ID)
    record = ctx.table.get(Launch, launch_id) if launch_id else None
    # A call that EC2 may have served is seen through, or its instances would run with no claim.
    if record and (record.settled or record.in_doubt_since):
        return False
    publish(ctx, claim, "LaunchDelayed", f"Not launching while {why}")
    return True


def launch(ctx: Context, claim: NodeClaim) -> Outcome:
    launch_id = claim.labels.get(labels.LAUNCH_ID)
    if launch_id is None:
        return _take_on(ctx, claim)
    record = ctx.table.get(Launch, launch_id)
    created = claim.metadata.creation_timestamp
    if (
        record is None
        and created
        and Placement.ANNOTATION in claim.annotations
        and ctx.now() < created + _CREATOR_LIVES
    ):
        return RequeueAfter(3)
    if record and not (record.settled or record.in_doubt_since) and _cancel_if_unneeded(ctx, claim):
        return ctx.kube.get(NodeClaim, claim.name)
    record = instances.resume(ctx, launch_id, record, partial(_cancel_unneeded, ctx))
    if record and record.settled:
        if instance := record.instances.get(claim.name):
            return record_instance(ctx, claim, instance, reads.class_named(ctx.kube, claim.node_class_name))
        # Another claim's retry may have cancelled it since it was read.
        if (current := ctx.kube.get(NodeClaim, claim.name)) and not current.deleting:
            if _timed_out(ctx, record):
                registrationhealth.failed(ctx, claim, f"it could not be launched: {record.failure}")
            fail_launch(ctx, claim, record.failure)
            wake_provision(ctx)
        release(ctx, claim.name)
        return None
    if record and record.failure:
        set_conditions(ctx, claim, retries.retrying(record.failure))
        publish(ctx, claim, "LaunchDelayed", f"Will try the launch again: {record.failure}", warning=True)
    return RequeueAfter(instances.retry_delay(ctx, record))


def record_instance(
    ctx: Context,
    claim: NodeClaim,
    instance: LaunchedInstance,
    node_class: EC2NodeClass | None,
    types: Sequence[InstanceType] | None = None,
) -> NodeClaim:
    """Giving the class's `types` saves a read of the table for each claim."""
    if types is None:
        types = instance_types_for(ctx, node_class) if node_class else []
    kind = next((each for each in overlaid(ctx, claim, types) if each.name == instance.instance_type), None)
    found = labels_of(kind, instance.instance_type, instance.zone, instance.capacity_type, claim.requirements)
    # From the launch, since the class may have another group or reservation by now.
    found = {key: value for key, value in found.items() if key not in PLACE_LABELS} | instance.place
    # After a hand-back, Karpenter deletes a profile that no class and no claim names.
    profile = {"annotations": {labels.INSTANCE_PROFILE: instance.instance_profile}} if instance.instance_profile else {}
    claim = ctx.kube.patch(claim, {"metadata": {"labels": found | {labels.INSTANCE_ID: instance.id}, **profile}})
    if claim.status.provider_id:
        return claim
    capacity, allocatable = (dict(kind.capacity), dict(kind.allocatable)) if kind else ({}, {})
    if not claim.spec.resources.requests.get(EFA) and not (node_class and efa_only_count(node_class.spec)):
        # The type could have had them, but they are attached only at launch.
        capacity.pop(EFA, None)
        allocatable.pop(EFA, None)
    claim = set_conditions(
        ctx,
        claim,
        condition("Launched", True),
        providerID=f"aws:///{instance.zone}/{instance.id}",
        imageID=instance.image_id,
        capacity=format_resources(capacity),
        allocatable=format_resources(allocatable),
    )
    # Only one invocation gets past the locked write above.
    milestones.launched(ctx, claim, instance)
    return claim


def fail_launch(ctx: Context, claim: NodeClaim, failure: str) -> None:
    """Deleting the claim frees its pods to be planned again."""
    publish(ctx, claim, "LaunchFailed", f"Could not launch: {failure}", warning=True)
    count_once(ctx, metrics.LAUNCHES_FAILED, claim.metadata.uid)
    milestones.note_termination(ctx, claim, "LaunchFailed", failure)
    ctx.kube.delete(claim)


def release(ctx: Context, name: str) -> None:
    """Let a deleted claim go. Only for one that is known to have no instance."""
    if (claim := ctx.kube.get(NodeClaim, name)) and claim.deleting:
        milestones.terminated(ctx, claim)
        ctx.kube.remove_finalizer(claim, labels.TERMINATION_FINALIZER)


def _cancel_unneeded(ctx: Context, batch: list[NodeClaim]) -> list[NodeClaim]:
    """Returns the rest. One claim's retry launches its whole batch, maybe before the others have had their turns."""
    if len(batch) < 2:
        return batch
    try:
        # It only saves a read of each pod, so it may be stale.
        pods = ctx.cache.fetch_list("unbound-pods", partial(reads.unbound_pods, ctx.kube))
    except KubeError:
        return batch
    unbound = {pod.metadata.uid for pod in pods}

    def stays(claim: NodeClaim) -> bool:
        if (placement := Placement.if_readable(claim)) and unbound.intersection(placement.pods):
            return True
        # One that cannot be deleted must not hold up the others.
        with suppress(KubeError):
            return not _cancel_if_unneeded(ctx, claim)
        return True

    return list(compress(batch, in_parallel(stays, batch)))


def _cancel_if_unneeded(ctx: Context, claim: NodeClaim) -> bool:
    """Raises Conflict unless `claim` is current, as its pods may be bound because it has launched meanwhile."""
    if claim.instance_id or not _is_unneeded(ctx, claim):
        return False
    claim = milestones.note_termination(ctx, claim, "LaunchCancelled", "No pod needed the node any more", locked=True)
    ctx.kube.delete(claim, locked=True)
    publish(ctx, claim, "LaunchCancelled", "Not launching: no pod needs this node any more")
    # For pods that a pass may be planning onto it just now.
    wake_provision(ctx)
    return True


def _is_unneeded(ctx: Context, claim: NodeClaim) -> bool:
    """It was made for pending pods alone, and each has gone or is bound. A pod that is about to move has no seat."""
    placement, reservation = Placement.if_readable(claim), Reservation.if_readable(claim) or Reservation()
    if claim.deleting or placement is None or Demand.if_readable(claim) is None or reservation.successors_of:
        return False
    if not placement.pods:
        return kept_until(claim, ctx.now()) is None and BufferRoom.ANNOTATION not in claim.annotations
    seated = {seat.uid for seat in reservation.pods}
    return seated.issuperset(placement.pods) and not any(waiting_pod(ctx, seat) for seat in reservation.pods)


def _timed_out(ctx: Context, record: Launch) -> bool:
    """Unlike a shortage, which other offerings may end, this would meet the pool's next claim too."""
    since = None if record.instances else record.failing_since
    return since is not None and ctx.now().timestamp() > since + ctx.settings.launch_timeout_seconds


def _take_on(ctx: Context, claim: NodeClaim) -> Outcome:
    """A claim that a person wrote has no launch id or finalizer yet."""
    if claim.deleting:
        release(ctx, claim.name)
        return None
    own = {labels.LAUNCH_ID: claim.metadata.uid, labels.NODE_CLASS: claim.node_class_name}
    finalizers = sorted({*claim.metadata.finalizers, labels.TERMINATION_FINALIZER})
    return ctx.kube.patch(claim, {"metadata": {"labels": own, "finalizers": finalizers}}, locked=True)
