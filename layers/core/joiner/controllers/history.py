"""Keeps the history in step with the claims. No launch waits for it, since a claim says all about its launch."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from joiner.api.base import digest
from joiner.api.clock import until
from joiner.api.records import Placement
from joiner.aws.errors import AwsError
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.state.history import UNKNOWN, NodeLife, life_of
from joiner.state.prices import INSTANCE_ALONE, Prices
from joiner.state.snapshot import Snapshot
from joiner.store import history
from joiner.store.history import OpenRecord
from joiner.store.table import UnknownVersion

_RECORDED = "history"
_LOOK_AGAIN_SECONDS = 86_400


def keep_history(ctx: Context, snapshot: Snapshot) -> None:
    """It makes no call while the fleet stays the same. A failure is left to the next sweep."""
    fleet = digest(f"{each.instance_id} {each.status.node_name} {each.deleting}" for each in snapshot.claims)
    if ctx.cache.get(_RECORDED) == fleet:
        return
    ctx.cache.drop(_RECORDED)
    try:
        if _catch_up(ctx, snapshot):
            ctx.cache.put(_RECORDED, fleet, _LOOK_AGAIN_SECONDS)
    except (AwsError, UnknownVersion) as error:
        ctx.log.warning("Could not bring the history up to date", cause=str(error))


def _catch_up(ctx: Context, snapshot: Snapshot) -> bool:
    """Returns whether nothing is left to do."""

    def add(life: NodeLife) -> OpenRecord | None:
        with until(ctx.deadline):
            return history.add(ctx.table, life, now)

    def file(record: OpenRecord) -> None:
        with until(ctx.deadline):
            history.file(ctx.table, record)

    with until(ctx.deadline):
        known, now = {each.key: each for each in ctx.table.all(OpenRecord)}, ctx.now()
    lives = {life.instance_id: life for life in _lives(snapshot)}
    added = in_parallel(add, [life for key, life in lives.items() if history.revised(known.get(key), life, now)])
    unclaimed = [each for key, each in known.items() if key not in lives]
    ended = [each for each in unclaimed if each.life.terminated_at]
    with until(ctx.deadline):
        missed = list(_missed_endings(ctx, [each.life for each in unclaimed if not each.life.terminated_at]))
    ended += filter(None, in_parallel(add, missed))
    in_parallel(file, ended)
    return all(added) and len(ended) == len(unclaimed)


def _lives(snapshot: Snapshot) -> Iterator[NodeLife]:
    billed, alone = Prices(snapshot.supply), Prices(snapshot.supply, INSTANCE_ALONE)
    for state_node in snapshot.state_nodes.values():
        if (life := life_of(state_node.claim)) is None:
            continue
        # Later passes plan more pods onto a booting node, and an earlier release's claim has only UIDs.
        planned = Placement.if_readable(state_node.claim)
        uids, total = set(planned.pods if planned else ()), billed.of(state_node)
        seen = NodeLife(
            instance_id=life.instance_id,
            name=state_node.node.name if state_node.node else None,
            price_per_hour=alone.of(state_node),
            total_price_per_hour=total and round(total, 6),
            pods=tuple(pod.key for pod in state_node.pods if pod.metadata.uid in uids),
        )
        yield seen.adding(life)


def _missed_endings(ctx: Context, lives: Sequence[NodeLife]) -> Iterator[NodeLife]:
    """The table was down, someone forced a finalizer off, or Karpenter ran for a while."""
    found = {each.id: each for each in ctx.instances.by_ids(each.instance_id for each in lives)} if lives else {}
    visible_if_before = ctx.now() - timedelta(seconds=ctx.settings.consistency_seconds)
    for life in lives:
        instance = found.get(life.instance_id)
        if instance.ending if instance else not life.launched_at or life.launched_at < visible_if_before:
            said = f". EC2 says: {instance.state_reason}" if instance and instance.state_reason else ""
            message = life.termination_message or f"It went unrecorded, at or before this time{said}"
            yield life.leaving(life.termination_reason or UNKNOWN, message, ctx.now())
