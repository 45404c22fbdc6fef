"""Proposes disruptions. The delay lets a passing lull pass before `provision` checks them again."""

import time
from datetime import timedelta

from joiner.api.messages import DisruptionProposal
from joiner.aws import queues
from joiner.cluster.snapshot import Snapshot
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.instance_types import catalog_published
from joiner.controllers.parallel import in_parallel
from joiner.disruption.review import review


def propose_disruptions(ctx: Context, snapshot: Snapshot) -> None:
    if not catalog_published(ctx):
        ctx.log.warning("Voluntary disruption is suspended until `refresh` has published a catalogue")
        return
    settings = ctx.settings
    verdicts = review(snapshot, settings, deadline=time.monotonic() + ctx.seconds_left() / 2)
    if moves := tuple(move.proposal() for move in verdicts.approved):
        proposal = DisruptionProposal(version=1, kind="disrupt", first_sent=time.time(), moves=moves)
        queues.send(ctx.aws, settings.provisioning_queue_url, proposal, settings.disruption_delay_seconds)

    def explain(name: str) -> None:
        if ctx.seconds_left() > 0:
            tell(ctx, snapshot.members[name].claim, "DisruptionBlocked", f"Keeping the node: {verdicts.refused[name]}")

    # That a new node is not removed needs no saying.
    settled = snapshot.now - timedelta(seconds=settings.nomination_seconds)
    older = {name for name, each in snapshot.members.items() if each.initialized_at and each.initialized_at < settled}
    in_parallel(explain, [name for name in verdicts.refused if name in older])
