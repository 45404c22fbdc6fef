"""When a claim that has no instance must not be launched yet. The sweep wakes it again each minute."""

from joiner.api import labels
from joiner.api.nodeclaim import NodeClaim
from joiner.cluster.inheritance import left_unlaunched
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.store.launches import Launch


def is_held(ctx: Context, claim: NodeClaim) -> bool:
    if claim.deleting:
        return False
    if left_unlaunched(claim):
        # `provision` finds out, under its lease, whether Karpenter launched something.
        return True
    if not (why := ctx.pauses.launches(claim.pool_name)):
        return False
    launch_id = claim.labels.get(labels.LAUNCH_ID)
    record = ctx.table.get(Launch, launch_id) if launch_id else None
    # A call that EC2 may have served is seen through, or its instances would run with no claim.
    if record and (record.settled or record.in_doubt_since):
        return False
    tell(ctx, claim, "LaunchDelayed", f"Not launching while {why}")
    return True
