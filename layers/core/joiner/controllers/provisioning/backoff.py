"""Backs off from passes and launches that help no pod, and ends the back-offs whose cause has gone."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from joiner.api import labels
from joiner.api.base import digest
from joiner.api.k8s.pod import Pod
from joiner.api.moves import Steering
from joiner.api.nodeclaim import Interruption, NodeClaim
from joiner.api.nodepool import NodePool
from joiner.api.records import Disruption, Placement
from joiner.controllers.nodepool import registrationhealth
from joiner.disruption.sleep import sleep_mark
from joiner.runtime.context import Context
from joiner.scheduling.problem import Plan
from joiner.scheduling.residents import Residents
from joiner.state.health import REGISTRATION_HEALTHY, by_pool
from joiner.state.snapshot import Snapshot
from joiner.state.supply import Supply
from joiner.store.provisioning import Backoff, Misses

# A claim's mark, its steering and its deadlines.
_TELLING = (Disruption.ANNOTATION, Steering.ANNOTATION, Interruption.ANNOTATION, labels.TERMINATION_TIMESTAMP)


def workload_of(pod: Pod) -> str:
    return (pod.controller or pod.metadata).uid


def inputs_digest(
    pods: Iterable[Pod], claims: Sequence[NodeClaim], supply: Supply, backoff: Backoff, now: float
) -> str:
    """A digest of the things that could give a pass a different result and are cheap to read."""
    offered = (
        f"{name} {sum(offering.available for each in types for offering in each.offerings)}"
        for name, types in supply.types.items()
    )
    return digest(
        [
            *(pod.metadata.uid for pod in pods),
            *map(_state_of, claims),
            *(f"{each.metadata.uid} {each.metadata.generation}" for each in supply.pools.values()),
            *(f"{each.metadata.uid} {each.metadata.generation}" for each in supply.classes.values()),
            *offered,
            *supply.overlays.versions,
            *supply.cannot_launch,
            *(each.zone_id for each in supply.shifts.active),
            *(f"paused {key}" for key, each in backoff.misses.items() if each.paused_until > now),
        ]
    )


def _state_of(claim: NodeClaim) -> str:
    """By the texts of its records, which are quicker to read than what they say."""
    metadata, initialized = claim.metadata, claim.status.condition("Initialized")
    records = [*map(metadata.annotations.get, _TELLING)]
    return f"{metadata.name} {metadata.deletion_timestamp} {initialized and initialized.status} {records}"


def after_pass(backoff: Backoff, now: float, *, fruitless: str | None) -> Backoff:
    """`fruitless` is the digest of the inputs, if the pass created no claim."""
    backoff = backoff.model_copy(update={"resume_at": ""})
    if fruitless is None:
        return backoff
    since = backoff.since if backoff.fruitless == fruitless else now
    return backoff.model_copy(update={"fruitless": fruitless, "since": since, "checked": now})


def after_partial_pass(backoff: Backoff, resume_at: str) -> Backoff:
    """What it did not reach may need nodes, so there is no rest."""
    return backoff.model_copy(update={"fruitless": "", "resume_at": resume_at})


def count_misses(backoff: Backoff, snapshot: Snapshot, plan: Plan, settle: timedelta) -> Backoff:
    """A miss is a pod that is still unbound although the node launched for it is ready and has no workload."""
    known_misses = after_bindings(backoff, snapshot.pods).misses
    misses = {key: each for key, each in known_misses.items() if not each.forgotten(snapshot.now.timestamp())}
    again = {pod.metadata.uid: pod for node in plan.nodes for pod in node.pods if not pod.spec.node_name}
    # These fit by Joiner's rules. If kube-scheduler disagrees, the node goes as empty and they ask for another.
    housed = {pod.metadata.uid: pod for pods in plan.existing.values() for pod in pods if not pod.spec.node_name}
    for state_node in snapshot.state_nodes.values():
        if Residents.of(state_node.pods).derived(_has_workload):
            continue
        created, ready = state_node.claim.metadata.creation_timestamp, state_node.initialized_at
        if not created or not ready or not (placement := Placement.if_readable(state_node.claim)):
            continue
        if sleep_mark(state_node.claim) or snapshot.shifted(state_node):
            # A cordon has kept the pods off it.
            continue
        missed = [again[uid] for uid in placement.pods if uid in again]
        if snapshot.now >= ready + settle:
            missed += (housed[uid] for uid in placement.pods if uid in housed)
        for workload in set(map(workload_of, missed)):
            known = misses.get(workload, Misses(count=0, last=0))
            # The nodes of one plan count as one miss.
            if created.timestamp() >= known.last and ready.timestamp() > known.last:
                misses[workload] = Misses(count=known.count + 1, last=ready.timestamp())
    return after_bindings(backoff.model_copy(update={"misses": misses}), snapshot.pods)


def _has_workload(pods: Sequence[Pod]) -> bool:
    return any(pod.is_workload for pod in pods)


def after_bindings(backoff: Backoff, pods: Iterable[Pod]) -> Backoff:
    """A pod that has bound since its workload's last miss ends the run of misses, and so the pause."""
    misses = dict(backoff.misses)
    for pod in pods if misses else ():
        known = misses.get(workload_of(pod)) if pod.spec.node_name else None
        scheduled = pod.status.condition("PodScheduled") if known and known.count else None
        bound = scheduled.last_transition_time if scheduled and scheduled.status == "True" else None
        if known and bound and bound.timestamp() >= known.last:
            # The time stays on record, or the nodes that were missed before it would be counted again.
            misses[workload_of(pod)] = Misses(count=0, last=bound.timestamp())
    return backoff.model_copy(update={"misses": misses})


def end_launch_pauses(ctx: Context, snapshot: Snapshot) -> None:
    """For the sweep, as a pod may bind and be gone again before any pass has reason to look."""
    if (backoff := ctx.table.get(Backoff)) and (updated := after_bindings(backoff, snapshot.pods)) != backoff:
        ctx.table.swap(updated)


def paused(backoff: Backoff, pods: Sequence[Pod], now: float) -> list[Pod]:
    workloads = {key for key, each in backoff.misses.items() if each.paused_until > now}
    return [pod for pod in pods if workload_of(pod) in workloads]


def end_back_offs(ctx: Context, snapshot: Snapshot) -> None:
    state_nodes = by_pool(snapshot)
    for name, pool in snapshot.supply.pools.items():
        claims = [state_node.claim for state_node in state_nodes.get(name, ())]
        if _made_since(pool, registrationhealth.CLAIMS_ACCEPTED, claims):
            registrationhealth.accepted(ctx, pool)
        joined = [each for each in claims if each.status.is_true("Initialized")]
        if claim := _made_since(pool, REGISTRATION_HEALTHY, joined):
            registrationhealth.joined(ctx, claim)
    end_launch_pauses(ctx, snapshot)


def _made_since(pool: NodePool, kind: str, claims: list[NodeClaim]) -> NodeClaim | None:
    """A claim that was created after the pool's condition stopped being True."""
    said = pool.status.condition(kind)
    if said is None or said.status == "True" or (since := said.last_transition_time) is None:
        return None
    return next((each for each in claims if (each.metadata.creation_timestamp or since) > since), None)
