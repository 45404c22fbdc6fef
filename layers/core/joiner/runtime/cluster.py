"""The reads of the cluster that take more than its client: the clock, the cache or the recorder."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from joiner.api.base import KubeObject
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.kube.reads import pool_of, read_snapshot
from joiner.kube.watch import PodWatch
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.runtime.recorder import publish
from joiner.state.sleep import Sleep, sleep_of
from joiner.state.snapshot import Snapshot
from joiner.state.supply import Supply

_MOST_EVENTS = 100
_STATE_NODES = "state-nodes"


def search_for_node(ctx: Context, claim: NodeClaim) -> Node | None:
    """Among all nodes, before acting on an absence: a claim restored from a backup no longer names its node."""
    nodes = ctx.cache.fetch("all-nodes", 1, lambda: ctx.kube.list(Node))
    found = next((node for node in nodes if node.instance_id == claim.instance_id), None)
    current = ctx.kube.get(Node, found.name) if found else None
    return current if current and current.instance_id == claim.instance_id else None


def sleep_of_pool(ctx: Context, claim: NodeClaim) -> Sleep | None:
    pool = pool_of(ctx.kube, claim)
    return sleep_of(pool, ctx.pauses, ctx.now()) if pool else None


def take_snapshot(ctx: Context, supply: Supply, known_claims: Sequence[NodeClaim]) -> Snapshot:
    """Raises OutOfTime at the context's deadline."""
    return _snapshot(ctx, supply, known_claims, only_to_plan=False)


def take_snapshot_to_plan(ctx: Context, supply: Supply, known_claims: Sequence[NodeClaim]) -> Snapshot:
    """Cheaper, and only for planning launches: it may lack the disruption budgets."""
    found = _snapshot(ctx, supply, known_claims, only_to_plan=True)
    ctx.cache.put(_STATE_NODES, found.state_nodes, math.inf)
    return found


def _snapshot(ctx: Context, supply: Supply, known_claims: Sequence[NodeClaim], *, only_to_plan: bool) -> Snapshot:
    # The watch's barrier is a patch of a pod.
    watching = (ctx.settings.steering or ctx.settings.surge) and not (ctx.read_only or ctx.observing)
    read_pods = partial(_watched_pods, ctx) if watching else None
    found = read_snapshot(ctx.kube, ctx.now(), supply, known_claims, ctx.deadline, read_pods, only_to_plan=only_to_plan)
    found = replace(found, earlier=ctx.cache.get(_STATE_NODES) or {})
    if supply.shifts.stale:
        found = replace(found, supply=supply.with_shifts(supply.shifts.and_shown_by(found.nodes)))
    in_parallel(lambda each: _report(ctx, each), found.set_aside[:_MOST_EVENTS])
    return found


def _watched_pods(ctx: Context) -> Sequence[Pod]:
    pods, why_listed = ctx.cache.fetch("pods", math.inf, lambda: PodWatch(ctx.clock)).read(ctx.kube, ctx.deadline)
    if why_listed:
        ctx.log.info("Listed the pods", pods=len(pods), cause=why_listed)
    else:
        ctx.log.info("Watched the pods", pods=len(pods))
    return pods


def _report(ctx: Context, obj: KubeObject) -> None:
    if ctx.seconds_left() > 0:
        publish(ctx, obj, "SetAside", f"Joiner cannot read all of this {obj.KIND}: {obj.unreadable}", warning=True)
