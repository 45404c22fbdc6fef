"""Acts on AWS's notices. They cover the whole account, so most are about instances that are not ours."""

from datetime import timedelta

from joiner.api import labels
from joiner.api.notices import Notice, NoticeKind
from joiner.catalog.types import OfferingKey
from joiner.controllers import reads
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.hints import wake_lifecycle, wake_provision
from joiner.store.offerings import mark_unavailable


def handle(ctx: Context, notice: Notice) -> None:
    claim = reads.claim_of_instance(ctx, notice.instance_id)
    if claim is None:
        return
    if notice.kind is NoticeKind.REBALANCE:
        tell(ctx, claim, notice.kind, f"EC2 expects to interrupt {notice.instance_id} soon", warning=True)
        return
    if notice.kind is NoticeKind.SPOT_INTERRUPTION:
        # Before the replacement is asked for, or it could be bought where capacity is running out.
        offering = OfferingKey(claim.labels[labels.INSTANCE_TYPE], claim.labels[labels.ZONE], labels.SPOT)
        until = ctx.now() + timedelta(seconds=ctx.settings.unavailable_seconds)
        mark_unavailable(ctx.table, [offering], until, notice.kind)
    if not claim.deleting:
        tell(ctx, claim, notice.kind, f"Replacing {notice.instance_id} after a notice from AWS", warning=True)
        ctx.kube.delete(claim)
        ctx.metric("Interruptions", 1)
        wake_provision(ctx)
    wake_lifecycle(ctx, [claim.name])
