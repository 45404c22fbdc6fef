"""Acts on AWS's notices. They cover the whole account, so most are about instances that are not ours."""

from datetime import timedelta

from joiner.api import labels, metrics
from joiner.api.base import condition
from joiner.api.clock import until
from joiner.api.messages import Move
from joiner.api.nodeclaim import Interruption, NodeClaim
from joiner.api.notices import Notice, NoticeKind
from joiner.aws.errors import AwsError
from joiner.aws.instances import Instance
from joiner.catalog.types import OfferingKey
from joiner.cloudprovider.instancetypes import catalog_published
from joiner.controllers.node.termination import delete_claim
from joiner.controllers.nodepool.registrationhealth import note_instance_ended, with_state_reason
from joiner.kube import reads
from joiner.kube.errors import Refused
from joiner.runtime import milestones
from joiner.runtime.context import Context
from joiner.runtime.queues import propose, wake_lifecycle, wake_provision
from joiner.runtime.recorder import count_once, publish, set_conditions
from joiner.state.health import is_new
from joiner.store.capacity import mark_unavailable

_SECONDS_FOR_THE_TABLE = 5
_CAUSES = {
    NoticeKind.SPOT_INTERRUPTION: "EC2 is taking back its spot capacity",
    NoticeKind.RESERVATION_INTERRUPTION: "EC2 is taking back its capacity reservation",
    NoticeKind.MAINTENANCE: "AWS has scheduled maintenance for it",
    NoticeKind.STOPPED: "it was stopped or terminated",
}


def handle(ctx: Context, notice: Notice) -> None:
    claim = reads.claim_of_instance(ctx.kube, notice.instance_id)
    if claim is None:
        return
    needs_no_drain = claim.status.is_true("Drained") or (claim.deleting and not claim.status.node_name)
    if notice.kind is NoticeKind.STOPPED and needs_no_drain:
        # The echo of Joiner's own call, or of an earlier notice.
        wake_lifecycle(ctx, [claim.name])
        return
    try:
        if notice.kind is NoticeKind.REBALANCE:
            _rebalance(ctx, claim, notice)
        else:
            _replace(ctx, claim, notice)
    finally:
        milestones.notified(ctx, claim, notice.kind)


def _replace(ctx: Context, claim: NodeClaim, notice: Notice) -> None:
    interruption = Interruption(reason=notice.kind, deadline=notice.deadline(ctx.now()), final=notice.reclaims)
    early = notice.kind is NoticeKind.STOPPED and is_new(claim, ctx.now())
    instance = _described(ctx, notice.instance_id) if early else None
    if early:
        note_instance_ended(ctx, claim, instance)
    try:
        # Before the replacement is asked for, or it could be bought where capacity is running out.
        with until(ctx.deadline.within(_SECONDS_FOR_THE_TABLE)):
            _avoid_offering(ctx, claim, notice)
    finally:
        # The drain cannot wait for the table.
        message = f"Replacing {notice.instance_id}: {with_state_reason(_CAUSES[notice.kind], instance)}"
        acted = _interrupt(ctx, claim, notice, message, interruption)
    if acted:
        count_once(ctx, metrics.INTERRUPTIONS, claim.metadata.uid)
    else:
        # An earlier try at this notice may have died before it woke them.
        wake_provision(ctx)
        wake_lifecycle(ctx, [claim.name])


def _interrupt(ctx: Context, claim: NodeClaim, notice: Notice, message: str, interruption: Interruption) -> bool:
    try:
        return delete_claim(ctx, claim, notice.kind, message, interruption=interruption)
    except Refused:
        # A claim that takes no writes cannot show that its drain has ended, so this may be the echo too. If it is not,
        # the node soon stops being Ready, and the claim's own steps find the instance stopped.
        if notice.kind is NoticeKind.STOPPED and claim.deleting:
            return False
        raise


def _described(ctx: Context, instance_id: str) -> Instance | None:
    try:
        return next(iter(ctx.instances.by_ids([instance_id])), None)
    except AwsError as error:
        ctx.log.warning("Could not ask EC2 why an instance ended", instance_id=instance_id, cause=str(error))
        return None


def _rebalance(ctx: Context, claim: NodeClaim, notice: Notice) -> None:
    """It has no deadline, so the node is replaced by a move. The condition lets a sweep propose that again."""
    publish(ctx, claim, notice.kind, f"EC2 expects to interrupt {notice.instance_id} soon", warning=True)
    pool = reads.pool_of(ctx.kube, claim)
    if pool is None or not pool.switches.replace_on_rebalance or claim.deleting:
        return
    _avoid_offering(ctx, claim, notice)
    set_conditions(ctx, claim, condition("RebalanceRecommended", True))
    # Each proposal holds the lease for a read of the cluster, so the rest of a storm is left to the sweep.
    if ctx.cache.get("proposed-rebalance") or not catalog_published(ctx):
        return
    ctx.cache.put("proposed-rebalance", True, 60)
    propose(ctx, [Move(reason="RebalanceRecommended", claims=(claim.name,))])


def _avoid_offering(ctx: Context, claim: NodeClaim, notice: Notice) -> None:
    offering = None
    if notice.kind is NoticeKind.RESERVATION_INTERRUPTION:
        if reservation := claim.labels.get(labels.RESERVATION_ID):
            offering = OfferingKey("*", "*", labels.RESERVED, reservation)
    elif notice.kind in (NoticeKind.SPOT_INTERRUPTION, NoticeKind.REBALANCE):
        instance_type, zone = claim.labels.get(labels.INSTANCE_TYPE), claim.labels.get(labels.ZONE)
        offering = OfferingKey(instance_type, zone, labels.SPOT) if instance_type and zone else None
    # Warnings come in storms, and all of one storm name the same few offerings.
    if offering and not ctx.cache.get(("avoided", offering)):
        ends = ctx.now() + timedelta(seconds=ctx.settings.unavailable_seconds)
        mark_unavailable(ctx.table, [offering], ends, notice.kind)
        ctx.cache.put(("avoided", offering), True, ctx.settings.unavailable_seconds / 10)
