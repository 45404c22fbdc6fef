"""One round of the sweep: the gate, work whose event was lost, each duty within a budget, and a heartbeat."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice

from joiner.api import metrics
from joiner.api.clock import until
from joiner.api.leases import Heartbeat
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodepool import NodePool
from joiner.api.reservation import is_reserved_by
from joiner.aws.errors import AwsError
from joiner.cloudprovider.instances import owned_instances
from joiner.controllers import adoption, handback, publication
from joiner.controllers.disruption.candidates import unmark_stale
from joiner.controllers.disruption.controller import explain_unbound, propose_disruptions
from joiner.controllers.disruption.sleep import put_to_sleep
from joiner.controllers.disruption.surge import give_back_strays
from joiner.controllers.history import keep_history
from joiner.controllers.metrics import report_metrics
from joiner.controllers.node.health import repair_nodes
from joiner.controllers.node.reservations import lift_strays
from joiner.controllers.node.zonalshift import follow_shifts
from joiner.controllers.nodeclaim import disruption
from joiner.controllers.nodeclaim.disruption import note_pod_events
from joiner.controllers.nodeclaim.expiration import expire, follow_reservations
from joiner.controllers.nodeclaim.garbagecollection import collect_garbage
from joiner.controllers.nodeclaim.instanceprofile import annotate_profiles
from joiner.controllers.nodeclaim.tagging import name_instances
from joiner.controllers.nodeclass.status import resolve
from joiner.controllers.nodeclass.termination import release_classes, remove_unused
from joiner.controllers.nodeoverlay import publish_overlays
from joiner.controllers.nodepool.status import publish_support, publish_usage, read_supply
from joiner.controllers.prometheus import export_metrics
from joiner.controllers.provisioning.backoff import end_back_offs
from joiner.controllers.provisioning.buffers import keep_buffers
from joiner.controllers.shim import restart_shim
from joiner.dispatch import observe
from joiner.dispatch.deadletters import clear_dead_letters
from joiner.dispatch.lifecycle import is_unfinished
from joiner.kube import reads
from joiner.kube.errors import KubeError
from joiner.runtime import cluster, gate, leader
from joiner.runtime.context import Context
from joiner.runtime.queues import wake_lifecycle, wake_provision
from joiner.runtime.recorder import publish
from joiner.state.prices import INSTANCE_ALONE, Prices, price_key_of
from joiner.state.snapshot import Snapshot
from joiner.state.supply import is_ours

# For the heartbeat, and for letting the lease go.
_CLOSING_SECONDS = 5
_SECONDS_FOR_THE_LEASE = 1
# For Prometheus's metrics and the history, which also get what the duties leave.
_KEPT_FOR_EXPORT = 20
# So much of its share is left for each duty, however long the calls of those before it hang.
_ASSURED = 0.5
_SECONDS_BETWEEN_GATES = 1
# About 50 kB, of the 256 that annotations may take.
_MOST_PRICES = 1000
_SECONDS_FOR_DEAD_LETTERS = 5
_SECONDS_FOR_METRICS = 60
_SECONDS_FOR_HISTORY = 15


class SweepIncomplete(Exception):
    """Some duties failed; the rest were done."""

    def __init__(self, failed: list[str], snapshot: Snapshot) -> None:
        super().__init__(", ".join(failed))
        self.failed, self.snapshot = failed, snapshot


def _wake_for_nodes(ctx: Context, snapshot: Snapshot) -> None:
    """The claims that do not show that there is work: their node was deleted, or is closed with no reservation."""
    woken = []
    for each in snapshot.state_nodes.values():
        closed = each.node and is_reserved_by(each.node, each.name) and not is_unfinished(each.claim)
        if closed or (each.deleting and not each.claim.deleting):
            woken.append(each.name)
    wake_lifecycle(ctx, woken)


def _clear_dead_letters(ctx: Context, _: Snapshot) -> None:
    clear_dead_letters(ctx, acting=True)


def _describe_pools(ctx: Context, snapshot: Snapshot) -> None:
    publish_support(ctx, snapshot.supply)
    publish_usage(ctx, snapshot.supply, snapshot.claims)
    publish_overlays(ctx, snapshot.supply)


def _note_drift(ctx: Context, snapshot: Snapshot) -> Snapshot:
    judged = disruption.judge(ctx, snapshot, owned_instances(ctx, snapshot))
    disruption.record(ctx, snapshot, judged)
    return judged


# Each with the name that the heartbeat stores, and its budget in seconds.
# The names stay when a function is renamed, since `joiner status` shows them.
# One that returns a snapshot hands it on to the rest.
_DUTIES: tuple[tuple[str, Callable[[Context, Snapshot], Snapshot | None], float], ...] = (
    ("report_vitals", report_metrics, 5),
    ("_wake_deleted_nodes", _wake_for_nodes, 5),
    ("put_to_sleep", put_to_sleep, 10),
    ("reopen_nodes", adoption.reopen_nodes, 5),
    ("lift_strays", lift_strays, 7),
    ("follow_shifts", follow_shifts, 2),
    ("unmark_candidates", unmark_stale, 3),
    ("give_back_strays", give_back_strays, 5),
    ("_clear_dead_letters", _clear_dead_letters, 5),
    ("restart_shim", restart_shim, 2),
    ("_describe_pools", _describe_pools, 10),
    ("end_back_offs", end_back_offs, 5),
    ("keep_buffers", keep_buffers, 5),
    ("collect_garbage", collect_garbage, 30),
    ("repair_nodes", repair_nodes, 15),
    ("follow_reservations", follow_reservations, 10),
    ("annotate_profiles", annotate_profiles, 5),
    ("name_instances", name_instances, 3),
    ("release_classes", release_classes, 10),
    ("remove_leftovers", remove_unused, 10),
    ("expire", expire, 10),
    ("_note_drift", _note_drift, 25),
    ("note_pod_events", note_pod_events, 18),
    ("explain_unbound", explain_unbound, 5),
    ("propose_disruptions", propose_disruptions, 60),
)


def wake_work(ctx: Context) -> list[NodeClaim]:
    """Returns the claims. It needs neither the table nor the lease."""
    wake_provision(ctx)
    claims = reads.claims(ctx.kube)
    wake_lifecycle(ctx, [claim.name for claim in claims if is_unfinished(claim)])
    return claims


def sweep(ctx: Context) -> Snapshot:
    with until(ctx.deadline.earlier_by(_CLOSING_SECONDS)):
        claims = wake_work(ctx)
        claims = adoption.label_claims(ctx.within(30), claims)
        supply = reads.with_buffers(ctx.kube, read_supply(ctx, resolve))
        snapshot = cluster.take_snapshot(ctx.within(ctx.seconds_left() - 2 * _CLOSING_SECONDS), supply, claims)
    return take_turns(ctx, snapshot)


def take_turns(ctx: Context, snapshot: Snapshot) -> Snapshot:
    """A duty stops by itself at the end of its budget. Its calls are cut short only where later duties would suffer."""
    failed: list[str] = []
    budgets = [seconds for *_, seconds in _DUTIES]
    # When time runs short every budget shrinks alike, or the last duties would never have a turn.
    scale = max(min((ctx.seconds_left() - _CLOSING_SECONDS) / (sum(budgets) + _KEPT_FOR_EXPORT), 1), 0)
    end = ctx.deadline.earlier_by(_CLOSING_SECONDS + _KEPT_FOR_EXPORT * scale)
    active, entered = None, 0.0
    for index, (name, duty, seconds) in enumerate(_DUTIES):
        if not ctx.is_leader():
            raise SweepIncomplete([*failed, "lease"], snapshot)
        if end.passed():
            ctx.log.warning("The sweep had no time for its last duties", duty=name)
            raise SweepIncomplete([*failed, *(each for each, *_ in _DUTIES[index:])], snapshot)
        own = ctx.deadline.within(seconds * min(end.seconds_left() / sum(budgets[index:]), 1))
        latest = end.earlier_by(sum(budgets[index + 1 :]) * scale * _ASSURED)
        try:
            # Its own time ends later if an earlier duty has overrun in computing, which nothing cuts short.
            with until(own if own.at > latest.at else latest):
                # A sweep can run for minutes, during which Karpenter may start or the brake be pulled.
                if active is None or ctx.clock.time() >= entered + _SECONDS_BETWEEN_GATES:
                    if (active := gate.enter(ctx)) is None:
                        break
                    entered = ctx.clock.time()
                snapshot = duty(replace(active, deadline=own), snapshot) or snapshot
        except Exception:
            ctx.log.exception("A duty of the sweep failed", duty=name)
            failed.append(name)
    if failed:
        raise SweepIncomplete(failed, snapshot)
    ctx.metric(metrics.SWEEPS, 1)
    return snapshot


def run(ctx: Context) -> None:
    with ExitStack() as stack:
        try:
            leading = stack.enter_context(leader.leading(ctx, leader.SWEEP))
        except AwsError:
            # Drains go on without the table, and need their hints.
            if active := gate.enter(ctx):
                _beat(active, failed=["all"])
                wake_work(active)
            raise
        if leading:
            with until(ctx.deadline.earlier_by(_SECONDS_FOR_THE_LEASE)):
                _round(leading)


def _round(ctx: Context) -> None:
    if ctx.observing:
        observe.fleet(ctx)
        clear_dead_letters(ctx.within(_SECONDS_FOR_DEAD_LETTERS), acting=False)
        ctx.metric(metrics.SWEEPS, 1)
    elif active := gate.enter(ctx):
        _sweep(active)
    else:
        _stand_down(ctx)


def _sweep(ctx: Context) -> None:
    try:
        snapshot = sweep(ctx)
    except SweepIncomplete as error:
        _beat(ctx, error.snapshot, failed=[name.lstrip("_") for name in error.failed])
        _export(ctx, error.snapshot)
        raise
    except Exception:
        _beat(ctx, failed=["all"])
        raise
    _beat(ctx, snapshot)
    _export(ctx, snapshot)


def _export(ctx: Context, snapshot: Snapshot) -> None:
    """The history has a fifth of the time at least."""
    if (seconds := ctx.seconds_left() - _CLOSING_SECONDS) > 0 and ctx.is_leader():
        export_metrics(ctx.within(min(seconds * 0.8, _SECONDS_FOR_METRICS)), snapshot)
    if (seconds := ctx.seconds_left() - _CLOSING_SECONDS) > 0 and ctx.is_leader():
        keep_history(ctx.within(min(seconds, _SECONDS_FOR_HISTORY)), snapshot)


def _stand_down(ctx: Context) -> None:
    if lease := gate.running_karpenter(ctx):
        for pool in filter(is_ours, ctx.kube.list(NodePool, on_unreadable=lambda *_: None)):
            publish(ctx, pool, "StandingDown", gate.standing_down(lease), warning=True)
    try:
        claims = reads.claims(ctx.kube)
        handback.lift_all(ctx, claims, handback.KARPENTER_IS_BACK)
        handback.give_back_pods(ctx, claims)
        clear_dead_letters(ctx.within(_SECONDS_FOR_DEAD_LETTERS), acting=False)
    except Exception:
        _beat(ctx, standing_down=True, failed=["hand_back"])
        raise
    _beat(ctx, standing_down=True)
    ctx.metric(metrics.STANDING_DOWN, 1)
    ctx.metric(metrics.SWEEPS, 1)


def _prices(snapshot: Snapshot) -> dict[str, float]:
    known = Prices(snapshot.supply, INSTANCE_ALONE)
    prices = {
        price_key_of(state_node): price
        for state_node in snapshot.state_nodes.values()
        if (price := known.of(state_node)) is not None
    }
    return dict(islice(prices.items(), _MOST_PRICES))


def _beat(ctx: Context, snapshot: Snapshot | None = None, **news: object) -> None:
    # A table that hangs must leave time for the heartbeat.
    with until(ctx.deadline.within(ctx.seconds_left() / 2)):
        findings = publication.publish(ctx, snapshot.supply) if snapshot else None
    news["prices"] = _prices(snapshot) if snapshot else {}
    if snapshot:
        news |= {"zonal_shifts": snapshot.supply.shifts.active, "zonal_shifts_stale": snapshot.supply.shifts.stale}
    where = {"cluster": ctx.settings.cluster_name, "region": ctx.settings.region}
    tuning = ctx.settings.model_dump(include=set(Heartbeat.TUNING))
    try:
        reads.write_heartbeat(
            ctx.kube, Heartbeat.model_validate({"time": ctx.now(), **where, **tuning, **news}), findings
        )
    except KubeError as error:
        ctx.log.warning("Could not leave a heartbeat", cause=str(error))
