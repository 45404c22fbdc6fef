"""The gauges behind the alarms."""

from joiner.api import metrics
from joiner.cluster.demand import waiting
from joiner.cluster.snapshot import Snapshot
from joiner.controllers.context import Context


def report_vitals(ctx: Context, snapshot: Snapshot) -> None:
    since = [pod.unschedulable_since for pod in waiting(snapshot.pods) if pod.unschedulable_since]
    ctx.metric(metrics.OLDEST_PENDING_POD, max((snapshot.now - min(since, default=snapshot.now)).total_seconds(), 0))
    ctx.metric(metrics.NODES, len(snapshot.claims))
    if not any(node.ready for node in snapshot.nodes):
        # The shim has nowhere to run. Its alarm counts samples, so a zero excuses it.
        ctx.metric(metrics.SHIM_HEARTBEATS, 0)
