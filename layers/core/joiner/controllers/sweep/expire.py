"""Deletes the claims of nodes that have lived out their `expireAfter`."""

from joiner.cluster.snapshot import Snapshot
from joiner.controllers.context import Context
from joiner.controllers.parallel import in_parallel
from joiner.controllers.retiring import retire
from joiner.disruption.expiry import Overdue, overdue


def expire(ctx: Context, snapshot: Snapshot) -> None:
    def drain(each: Overdue) -> None:
        if ctx.seconds_left() > 0 and not ctx.pauses.disruption(each.claim.pool_name):
            message = f"Draining the node: it is older than its expireAfter of {each.claim.spec.expire_after}"
            retire(ctx, each.claim, "Expired", message, terminate_at=each.terminate_at)

    in_parallel(drain, overdue(snapshot))
