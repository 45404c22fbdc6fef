"""Acts on AWS's notices. They cover the whole account, so most are about instances that are not ours."""

from datetime import timedelta

from joiner.api import labels
from joiner.api.nodeclaim import NodeClaim
from joiner.api.notices import Notice, NoticeKind
from joiner.api.retirement import Interruption
from joiner.catalog.types import OfferingKey
from joiner.cluster.snapshot import Member
from joiner.controllers import reads
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.hints import wake_lifecycle, wake_provision
from joiner.controllers.pool_health import pool_of
from joiner.controllers.retiring import retire
from joiner.store.offerings import mark_unavailable

_CAUSES = {
    NoticeKind.SPOT_INTERRUPTION: "EC2 is taking back its spot capacity",
    NoticeKind.RESERVATION_INTERRUPTION: "EC2 is taking back its capacity reservation",
    NoticeKind.REBALANCE: "EC2 expects to interrupt it soon",
    NoticeKind.MAINTENANCE: "AWS has scheduled maintenance for it",
    NoticeKind.STOPPED: "it was stopped or terminated",
}


def handle(ctx: Context, notice: Notice) -> None:
    claim = reads.claim_of_instance(ctx, notice.instance_id)
    if claim is None:
        return
    if notice.kind is NoticeKind.STOPPED and claim.status.is_true("Drained"):
        # The echo of Joiner's own call.
        wake_lifecycle(ctx, [claim.name])
        return
    interruption = None
    if notice.kind is not NoticeKind.REBALANCE:
        interruption = Interruption(reason=notice.kind, deadline=notice.deadline(ctx.now()), final=notice.reclaims)
    elif not _heeds_rebalance(ctx, claim):
        tell(ctx, claim, notice.kind, f"EC2 expects to interrupt {notice.instance_id} soon", warning=True)
        return
    try:
        # Before the replacement is asked for, or it could be bought where capacity is running out.
        _avoid_offering(ctx, claim, notice)
    finally:
        # The drain cannot wait for the table.
        message = f"Replacing {notice.instance_id}: {_CAUSES[notice.kind]}"
        acted = retire(ctx, claim, notice.kind, message, interruption=interruption)
    if acted:
        ctx.metric("Interruptions", 1)
    else:
        # An earlier try at this notice may have died before it woke them.
        wake_provision(ctx)
        wake_lifecycle(ctx, [claim.name])


def _heeds_rebalance(ctx: Context, claim: NodeClaim) -> bool:
    pool = pool_of(ctx, claim)
    if pool is None or not pool.switches.replace_on_rebalance or ctx.pauses.disruption(pool.name):
        return False
    return not Member(claim, reads.node_of(ctx, claim), ()).protected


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
        until = ctx.now() + timedelta(seconds=ctx.settings.unavailable_seconds)
        mark_unavailable(ctx.table, [offering], until, notice.kind)
        ctx.cache.put(("avoided", offering), True, ctx.settings.unavailable_seconds / 10)
