"""One round of the sweep: through the gate, and then a heartbeat that says how it went."""

from joiner.api.leases import Heartbeat
from joiner.api.nodepool import NodePool
from joiner.controllers import gate, observe, reads
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.sweep.duties import SweepIncomplete, sweep
from joiner.kube import signals
from joiner.kube.errors import KubeError


def run(ctx: Context) -> None:
    if ctx.observing:
        observe.fleet(ctx)
        ctx.metric("Sweeps", 1)
    elif active := gate.enter(ctx):
        _sweep(active)
    else:
        _stand_down(ctx)


def _sweep(ctx: Context) -> None:
    try:
        sweep(ctx)
    except Exception as error:
        _beat(ctx, failed=tuple(str(error).split(", ")) if isinstance(error, SweepIncomplete) else ("all",))
        raise
    _beat(ctx)


def _stand_down(ctx: Context) -> None:
    if lease := gate.running_karpenter(ctx):
        for pool in filter(reads.is_ours, ctx.kube.list(NodePool, on_unreadable=lambda *_: None)):
            tell(ctx, pool, "StandingDown", gate.standing_down(lease), warning=True)
    _beat(ctx, standing_down=True)
    ctx.metric("StandingDown", 1)
    ctx.metric("Sweeps", 1)


def _beat(ctx: Context, *, standing_down: bool = False, failed: tuple[str, ...] = ()) -> None:
    cluster, region = ctx.settings.cluster_name, ctx.settings.region
    heartbeat = Heartbeat(time=ctx.now(), cluster=cluster, region=region, standing_down=standing_down, failed=failed)
    try:
        signals.write_heartbeat(ctx.kube, heartbeat)
    except KubeError as error:
        ctx.log.warning("Could not leave a heartbeat", cause=str(error))
