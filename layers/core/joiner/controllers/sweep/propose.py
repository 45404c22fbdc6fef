"""Proposes disruptions. The delay lets a passing lull pass before `provision` checks them again."""

import time
from datetime import timedelta

from joiner.api.messages import DisruptionProposal, Move
from joiner.aws import queues
from joiner.cluster.snapshot import Snapshot
from joiner.controllers.context import Context
from joiner.controllers.instance_types import catalog_published
from joiner.disruption.empty import empty_nodes


def propose_disruptions(ctx: Context, snapshot: Snapshot) -> None:
    settings = ctx.settings
    nomination, settle = timedelta(seconds=settings.nomination_seconds), timedelta(seconds=settings.settle_seconds)
    empty = empty_nodes(snapshot, nomination=nomination, settle=settle)
    if not empty:
        return
    if not catalog_published(ctx):
        ctx.log.warning("Voluntary disruption is suspended until `refresh` has published a catalogue")
        return
    moves = tuple(Move(reason="Empty", claims=(member.name,)) for member in empty)
    proposal = DisruptionProposal(version=1, kind="disrupt", first_sent=time.time(), moves=moves)
    queues.send(ctx.aws, settings.provisioning_queue_url, proposal, settings.disruption_delay_seconds)
