"""Retires a node that cannot wait for a budget or a replacement."""

from contextlib import suppress
from datetime import datetime

from joiner.api import labels
from joiner.api.base import timestamp
from joiner.api.nodeclaim import NodeClaim
from joiner.api.retirement import Interruption, termination_time
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.hints import wake_lifecycle, wake_provision
from joiner.kube.errors import NotFound


def retire(
    ctx: Context,
    claim: NodeClaim,
    reason: str,
    message: str,
    *,
    interruption: Interruption | None = None,
    terminate_at: datetime | None = None,
) -> bool:
    """Deletes the claim, or brings its deadlines forward, and asks for room for its pods. Returns whether it did."""
    annotations: dict[str, str] = {}
    known = Interruption.if_readable(claim)
    if interruption and (interruption.outranks(known) if known else Interruption.ANNOTATION not in claim.annotations):
        annotations |= interruption.annotation()
    if terminate_at and ((planned := termination_time(claim)) is None or terminate_at < planned):
        annotations[labels.TERMINATION_TIMESTAMP] = timestamp(terminate_at)
    if claim.deleting and not annotations:
        return False
    tell(ctx, claim, reason, message, warning=True)
    # Deleted first: a deadline that a crash left on a live claim would cut short some later drain.
    ctx.kube.delete(claim)
    if annotations:
        with suppress(NotFound):
            ctx.kube.patch(claim, {"metadata": {"annotations": annotations}})
    wake_provision(ctx)
    wake_lifecycle(ctx, [claim.name])
    return True
