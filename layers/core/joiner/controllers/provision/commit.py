"""Checks the sweep's proposals against a fresh snapshot, and writes down those that still hold."""

from contextlib import suppress
from datetime import timedelta

from joiner.api.messages import DisruptionProposal
from joiner.api.records import Disruption
from joiner.controllers import reads
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.hints import wake_lifecycle
from joiner.controllers.provision.claims import Written
from joiner.controllers.supply import read_supply
from joiner.disruption.empty import empty_nodes
from joiner.kube.errors import Conflict, NotFound

_TIME_TO_FINISH = timedelta(minutes=10)


def commit(ctx: Context, proposal: DisruptionProposal) -> Written:
    snapshot = reads.snapshot(ctx, read_supply(ctx), reads.claims(ctx))
    proposed = {name for move in proposal.moves if move.reason == "Empty" for name in move.claims}
    nomination, settle = (
        timedelta(seconds=each) for each in (ctx.settings.nomination_seconds, ctx.settings.settle_seconds)
    )
    marked = []
    for member in empty_nodes(snapshot, nomination=nomination, settle=settle):
        if member.name not in proposed or ctx.seconds_left() <= 0:
            continue
        mark = Disruption(reason="Empty", message="it runs no workload", deadline=ctx.now() + _TIME_TO_FINISH)
        with suppress(Conflict, NotFound):
            ctx.kube.patch(member.claim, {"metadata": {"annotations": mark.annotation()}}, locked=True)
            tell(ctx, member.claim, "Disrupting", f"Removing the node: {mark.message}", why=mark.reason)
            marked.append(member.name)
    wake_lifecycle(ctx, marked)
    return Written()
