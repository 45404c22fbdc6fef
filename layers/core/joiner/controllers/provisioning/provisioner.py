"""Plans nodes for the pods that need room, creates their claims, and launches them for the first time."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache, partial

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.quantity import CPU, MEMORY, format_amount
from joiner.api.records import Placement
from joiner.api.reservation import Reservation
from joiner.catalog.offerings import asks_for_dedicated
from joiner.catalog.types import InstanceType
from joiner.cloudprovider import instances
from joiner.cloudprovider.instancetypes import last_instance_types
from joiner.controllers import adoption
from joiner.controllers.node.steering import would_be_refused
from joiner.controllers.nodeclaim.launch import fail_launch, record_instance
from joiner.controllers.nodeclaim.reservation import seat_pods
from joiner.controllers.nodepool import registrationhealth
from joiner.controllers.nodepool.status import read_supply, with_instance_types
from joiner.controllers.provisioning import backoff as provisioning_backoff
from joiner.controllers.provisioning import buffers
from joiner.controllers.provisioning.backoff import (
    after_partial_pass,
    after_pass,
    count_misses,
    inputs_digest,
    workload_of,
)
from joiner.controllers.provisioning.creation import judge_pools, plan_apart, try_to_create
from joiner.controllers.provisioning.static import publish_sizes, scale_down
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound, OutOfTime
from joiner.parallel import in_parallel
from joiner.provisioning import demand, planner, ramp
from joiner.provisioning.nodeclaims import in_turns, new_claims
from joiner.runtime import cluster
from joiner.runtime.context import Context
from joiner.runtime.queues import wake_lifecycle, wake_provision
from joiner.runtime.recorder import publish
from joiner.scheduling.problem import Plan, PlannedNode
from joiner.state.snapshot import Snapshot, is_marked_for_deletion
from joiner.state.static import may_grow
from joiner.state.supply import Supply
from joiner.store.provisioning import Backoff

LONGEST_SOLVE_SECONDS = 8
_MOST_EVENTS = 100
# To wake `lifecycle`, which records the rest of a launch. Without that the claims would wait for the sweep.
_SECONDS_TO_HAND_OVER = 4


@dataclass(frozen=True)
class Written:
    """What a holder of the lease did. Unless it is `complete`, there is more to do."""

    claims: Sequence[tuple[NodeClaim, PlannedNode]] = ()
    classes: Mapping[str, EC2NodeClass] = field(default_factory=dict)
    complete: bool = True
    # By class, the types that the plan had, if the launch need not read them again.
    offered: Mapping[str, Sequence[InstanceType]] = field(default_factory=dict)


def launch_new(ctx: Context, written: Written) -> None:
    batches: dict[str, list[NodeClaim]] = defaultdict(list)
    for claim, _ in written.claims:
        batches[claim.labels[labels.LAUNCH_ID]].append(claim)
    try:
        in_parallel(lambda batch: _launch(ctx, batch, written), [*batches.values()])
    finally:
        # Whatever is left undone, `lifecycle` picks up.
        wake_lifecycle(ctx, [claim.name for claim, _ in written.claims], delay=1)
    in_parallel(lambda pair: _explain_claim(ctx, *pair), written.claims)


def _launch(ctx: Context, batch: Sequence[NodeClaim], written: Written) -> None:
    node_class = written.classes[batch[0].node_class_name]
    record = instances.start(ctx, batch, node_class, written.offered.get(node_class.name, ()))
    if record is None or not record.settled:
        return
    types = last_instance_types(ctx, node_class) if record.instances else []

    def settle(claim: NodeClaim) -> None:
        if ctx.seconds_left() < _SECONDS_TO_HAND_OVER:
            return
        with suppress(Conflict, NotFound):
            if instance := record.instances.get(claim.name):
                record_instance(ctx, claim, instance, node_class, types)
            else:
                fail_launch(ctx, claim, record.failure)

    in_parallel(settle, batch)
    if len(record.instances) < len(batch):
        wake_provision(ctx)


def _explain_claim(ctx: Context, claim: NodeClaim, node: PlannedNode) -> None:
    names = ", ".join(pod.key for pod in node.pods[:3]) + (f" and {len(node.pods) - 3} more" if node.pods[3:] else "")
    needs = ", ".join(f"{format_amount(name, node.requests.get(name, 0))} {name}" for name in (CPU, MEMORY))
    choice = f"{node.offering.capacity_type} {node.instance_type.name} at {node.offering.quoted}"
    if node.pool.is_static:
        names = names or f"the size of NodePool {node.pool.name} (replicas: {node.pool.spec.replicas})"
    if node.expected:
        more = f"{len(node.expected)} {'pods' if node.expected[1:] else 'pod'} that rising demand is expected to bring"
        names = f"{names}{', and for ' if names else ''}{more} within {ramp.HORIZON.total_seconds():g} s"
    if node.spare:
        rooms = ", ".join(f"{count} of CapacityBuffer {key}" for key, count in list(node.spare.items())[:3])
        names = f"{names}{', and for ' if names else ''}spare pods ({rooms})"
    message = (
        f"For {names}, needing {needs} with DaemonSets: planned {choice}, of {len(node.alternatives)} types that fit"
    )
    publish(
        ctx,
        claim,
        "Planned",
        message,
        pool=node.pool.name,
        pods=len(node.pods),
        price_per_hour=node.offering.list_price,
        total_price_per_hour=node.offering.billed_price,
    )


def scale_up(ctx: Context, *, for_buffers: bool = False) -> Written:
    supply = read_supply(ctx, with_types=False)
    claims = scale_down(ctx, supply, adoption.finish_launches(ctx, reads.claims(ctx.kube), supply))
    settle = timedelta(seconds=ctx.settings.settle_seconds)
    pinned = demand.pins(claims, ctx.now(), settle)
    unplaced = [pod for pod in demand.provisionable(reads.unbound_pods(ctx.kube)) if pod.metadata.uid not in pinned]
    moving = (is_marked_for_deletion(claim) and claim.status.node_name for claim in claims)
    needed = unplaced or any(moving) or may_grow(supply, claims)
    refill = for_buffers or buffers.being_filled(claims, ctx.now())
    if needed or refill:
        supply = reads.with_buffers(ctx.kube, supply)
    if not (needed or supply.buffers):
        return Written()

    supply = registrationhealth.with_latest_failures(ctx, with_instance_types(ctx, supply))
    backoff = ctx.table.get(Backoff) or Backoff()
    # A pass that launches seldom needs it.
    inputs = cache(partial(inputs_digest, unplaced, claims, supply, backoff, ctx.clock.time()))
    # The digest leaves out the bound pods, which take a buffer's room.
    if ctx.clock.time() < backoff.rests_until and inputs() == backoff.fruitless and not (refill and supply.buffers):
        return Written()

    snapshot = cluster.take_snapshot_to_plan(ctx, supply, claims)
    results = _plan(ctx, backoff, snapshot, first=True)
    counted = count_misses(backoff, snapshot, results.plan, settle)
    if (counted := buffers.count_buffer_misses(counted, snapshot, results.buffers)) != backoff:
        results = _plan(ctx, counted, snapshot, first=True)
    plan = results.plan
    if plan.nodes and ctx.seconds_left() <= 0:
        # Or the pass would count as fruitless, and its pods be left to rest.
        raise OutOfTime(0, "the time ran out before any claim was made")
    nodes = in_turns(results.launches)[: ctx.settings.max_claims_per_pass]
    # A static node opens to all. The next pass places the pods, once it is known what EC2 has chosen.
    nodes = [replace(node, pods=[]) if node.pool.is_static else node for node in nodes]
    if nodes:
        ctx.confirm_lease()
    created, refusals = try_to_create(ctx, nodes, ramp.with_demand(new_claims(nodes, supply, ctx.ids), nodes, snapshot))
    done = len(created) == len(plan.nodes)
    created += plan_apart(ctx, snapshot, plan, created, refusals, partial(_plan, ctx, counted))
    judge_pools(ctx, created, refusals)
    _record_placements(ctx, snapshot, plan, pinned)
    _explain(ctx, results)
    buffers.publish_status(ctx, results.buffers.rooms)
    publish_sizes(ctx, supply, [*claims, *(claim for claim, _ in created)], results.short)
    # A pass that could create nothing is not repeated at once, or a refusal would make it spin.
    complete = done or not created
    if results.partial:
        # It goes on to the next pods once these have all that they can get, until each has had a turn.
        updated = after_partial_pass(counted, plan.resume_at if complete else counted.resume_at)
        complete = not (created or plan.resume_at)
    else:
        updated = after_pass(counted, ctx.clock.time(), fruitless=None if created else inputs())
    if updated != backoff:
        ctx.table.put(updated)
    return Written(created, supply.classes, complete, _still_offered(supply) if len(created) == 1 else {})


def _still_offered(supply: Supply) -> Mapping[str, Sequence[InstanceType]]:
    """For a lone claim, which launches at once. Of several, one may find a shortage that the next should avoid."""
    dedicated = any(asks_for_dedicated(pool.requirements) for pool in supply.pools.values())
    return {} if dedicated else supply.types


def _plan(
    ctx: Context, backoff: Backoff, snapshot: Snapshot, without: Collection[str] = (), *, first: bool = False
) -> planner.Results:
    """Only a pass's `first` plans tell of paused pods and buy ahead; the others replace claims that were refused."""
    pending, settings = demand.provisionable(snapshot.pods), ctx.settings
    paused = provisioning_backoff.paused(backoff, pending, ctx.clock.time())
    for pod in paused[:_MOST_EVENTS] if first else ():
        message = "Pausing launches: kube-scheduler did not bind this workload to the nodes that were launched for it"
        publish(ctx, pod, "LaunchesPaused", message, warning=True)
    ignoring = {*without, *(pod.metadata.uid for pod in paused), *buffers.paused_ids(backoff, ctx.clock.time())}
    if settings.steering and would_be_refused(ctx, [pod for pod in pending if pod.metadata.uid not in ignoring]):
        settings = settings.model_copy(update={"steering": False})
    deadline = ctx.deadline.within(min(ctx.seconds_left() / 2, LONGEST_SOLVE_SECONDS))
    # Not ahead while any workload's nodes go unused.
    return planner.plan(snapshot, settings, ignoring, deadline, ahead=first and not paused, resume_at=backoff.resume_at)


def _record_placements(ctx: Context, snapshot: Snapshot, plan: Plan, pinned: dict[str, str]) -> None:
    """Record the pods that this pass has added to nodes that are still booting or reserved."""

    def add(claim: NodeClaim, pods: Sequence[Pod]) -> None:
        claim = seat_pods(ctx, claim, pods, unbound)
        placement = Placement.if_readable(claim)
        added = tuple(pod.metadata.uid for pod in pods if pinned.get(pod.metadata.uid) != claim.name)
        if placement and not set(added).issubset(placement.pods) and ctx.seconds_left() > 0:
            extended = placement.model_copy(update={"pods": tuple(dict.fromkeys(placement.pods + added))})
            with suppress(NotFound):
                ctx.kube.patch(claim, {"metadata": {"annotations": extended.annotation()}})

    state_nodes = (snapshot.state_nodes.get(name) for name in plan.existing)
    new = [
        each.claim
        for each in state_nodes
        if each and (not each.initialized_at or Reservation.ANNOTATION in each.claim.annotations)
    ]
    unbound = {pod.metadata.uid for pod in snapshot.cluster_pods.nodeless if not pod.spec.node_name} if new else set()
    in_parallel(lambda claim: add(claim, plan.existing[claim.name]), new)


def _explain(ctx: Context, results: planner.Results) -> None:
    plan = results.plan
    # A pod of every workload is told before the second of any.
    one_each = {workload_of(each.pod): each for each in plan.unschedulable}
    told = list({each.pod.key: each for each in [*one_each.values(), *plan.unschedulable]}.values())[:_MOST_EVENTS]
    in_parallel(lambda each: publish(ctx, each.pod, "NoNodeFits", "; ".join(results.reasons(each)), warning=True), told)
