"""Adds what has happened to the totals, and leaves Prometheus's text where the shim finds it."""

import hashlib
import marshal
from collections.abc import Sequence

from joiner.api.clock import until
from joiner.api.prometheus import PART_BYTES, PARTS, Count
from joiner.aws.errors import AwsError
from joiner.kube import exposition
from joiner.kube.errors import KubeError
from joiner.kube.exposition import Index, Service
from joiner.monitoring.exposition import render
from joiner.monitoring.gauges import Gauge, gauges
from joiner.monitoring.totals import Totals, add_up
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.state.snapshot import Snapshot
from joiner.store.metrics import StoredTotals, Tally
from joiner.store.table import UnknownVersion

# Two sweeps may be missed.
_FRESH_SECONDS = 180
# Also when nothing has changed, in case someone has deleted a part.
_WRITE_AGAIN_SECONDS = 900
_MOST_COUNTS = 20_000
_WRITTEN = "prometheus-text"


def export_metrics(ctx: Context, snapshot: Snapshot) -> None:
    """A failure here is none of the sweep's: Prometheus sees the metrics go stale."""
    try:
        if service := exposition.read_service(ctx.kube):
            totals, added = _add_up(ctx, snapshot)
            try:
                _publish(ctx, snapshot, service, totals)
            finally:
                in_parallel(lambda tally: _forget(ctx, tally), added)
    except (AwsError, KubeError) as error:
        ctx.log.warning("Could not export the metrics", cause=str(error))


def _add_up(ctx: Context, snapshot: Snapshot) -> tuple[Totals | None, list[Tally]]:
    """Only totals that are stored may be shown, or a counter could fall, which Prometheus takes for a reset."""
    try:
        with until(ctx.deadline.within(ctx.seconds_left() / 2)):
            stored = ctx.table.get(StoredTotals) or StoredTotals(totals=Totals.first(snapshot.now))
            tallies, reported = _due(ctx.table.all(Tally), snapshot)
        totals = add_up(stored.totals, snapshot, reported)
        if totals == stored.totals and stored.revision:
            return totals, tallies
        # To a sweep that has been overtaken, the newest claims would seem to have gone.
        if ctx.is_leader() and ctx.table.swap(stored.model_copy(update={"totals": totals})):
            return totals, tallies
    except (AwsError, UnknownVersion) as error:
        ctx.log.warning("Exporting the metrics without their counters", cause=str(error))
    return None, []


def _due(tallies: Sequence[Tally], snapshot: Snapshot) -> tuple[list[Tally], list[Count]]:
    taken: list[Tally] = []
    reported: list[Count] = []
    unsure = any(each.unsure_until for each in tallies)
    staying = {pod.metadata.uid for pod in snapshot.pods if not pod.deleting} if unsure else set()
    for tally in tallies:
        if len(reported) < _MOST_COUNTS and (tally.unsure_until is None or tally.unsure_until < snapshot.now):
            taken.append(tally)
            reported += (each for each in tally.counts if not (tally.unsure_until and each.thing in staying))
    return taken, reported


def _forget(ctx: Context, tally: Tally) -> None:
    # One that is left is read again, and adds nothing.
    if ctx.seconds_left() > 0:
        with until(ctx.deadline):
            ctx.table.delete(Tally, tally.key)


def _publish(ctx: Context, snapshot: Snapshot, service: Service, totals: Totals | None) -> None:
    shown, pools = gauges(snapshot, ctx.settings), list(snapshot.supply.pools)
    content, index = _digest(totals, shown), exposition.read_index(ctx.kube)
    if index and ctx.cache.get(_WRITTEN) == (content, index.digest, service.metadata.uid):
        parts, digest = index.parts, index.digest
    else:
        text = render(totals, pools, shown, len(PARTS) * PART_BYTES, ctx.deadline)
        ctx.cache.drop(_WRITTEN)
        parts, digest = exposition.write_parts(ctx.kube, service, text.gzipped, index)
        if text.omitted:
            ctx.log.warning("Left out the metrics that there was no room or time for", metrics=text.omitted)
        else:
            ctx.cache.put(_WRITTEN, (content, digest, service.metadata.uid), _WRITE_AGAIN_SECONDS)
    read, now = snapshot.now.timestamp(), ctx.clock.time()
    # The next sweep may take as long as this one.
    fresh_until = now + _FRESH_SECONDS + (now - read)
    exposition.write_index(ctx.kube, service, Index(parts=parts, digest=digest, time=read, fresh_until=fresh_until))


def _digest(totals: Totals | None, shown: Sequence[Gauge]) -> str:
    """Far cheaper than the text, which a steady cluster then neither renders nor sends."""
    found = hashlib.sha256(totals.model_dump_json(include={"series"}).encode() if totals else b"")
    for gauge in shown:
        for start in range(0, len(gauge.rows), 1000):
            # Later versions of the format tell equal values apart by whether they are one object.
            found.update(marshal.dumps((gauge.name, list(gauge.rows[start : start + 1000])), 2))
    return found.hexdigest()
