"""Backs off from pods that cannot be planned, and from those that will not bind to what is launched for them."""

import time
from collections.abc import Iterable, Sequence

from joiner.api.digest import digest
from joiner.api.nodeclaim import NodeClaim
from joiner.api.pod import Pod
from joiner.api.records import Placement
from joiner.cluster.departure import Deadlines
from joiner.cluster.health import is_booting
from joiner.cluster.snapshot import Snapshot, Supply, is_leaving
from joiner.scheduling.plan import Plan
from joiner.store.backoff import Backoff, Misses


def workload_of(pod: Pod) -> str:
    return (pod.controller or pod.metadata).uid


def situation(pods: Iterable[Pod], claims: Sequence[NodeClaim], supply: Supply) -> str:
    """A digest of the things that could give a pass a different result and are cheap to read."""
    offered = (
        f"{name} {sum(offering.available for each in types for offering in each.offerings)}"
        for name, types in supply.types.items()
    )
    return digest(
        [
            *(pod.metadata.uid for pod in pods),
            *(f"{claim.name} {is_leaving(claim)} {claim.status.is_true('Initialized')}" for claim in claims),
            *(f"{claim.name} {Deadlines.of(claim)} {is_booting(claim)}" for claim in claims),
            *(f"{each.metadata.uid} {each.metadata.generation}" for each in supply.pools.values()),
            *(f"{each.metadata.uid} {each.metadata.generation}" for each in supply.classes.values()),
            *offered,
            *supply.idle,
        ]
    )


def after_pass(backoff: Backoff, seen: str, *, fruitful: bool) -> Backoff:
    if fruitful:
        return backoff
    now = time.time()
    since = backoff.since if backoff.fruitless == seen else now
    return backoff.model_copy(update={"fruitless": seen, "since": since, "checked": now})


def count_misses(backoff: Backoff, snapshot: Snapshot, plan: Plan) -> Backoff:
    """A miss is a pod that needs a new node although the one launched for it is ready and has no workload."""
    misses = {key: each for key, each in backoff.misses.items() if not each.forgotten(time.time())}
    again = {pod.metadata.uid: pod for node in plan.nodes for pod in node.pods if not pod.spec.node_name}
    for member in snapshot.members.values():
        created, ready = member.claim.metadata.creation_timestamp, member.initialized_at
        in_use = any(pod.is_workload for pod in member.pods)
        if not created or not ready or in_use or not (placement := Placement.if_readable(member.claim)):
            continue
        for workload in {workload_of(again[uid]) for uid in placement.pods if uid in again}:
            known = misses.get(workload, Misses(count=0, last=0))
            # The nodes of one plan count as one miss.
            if created.timestamp() >= known.last and ready.timestamp() > known.last:
                misses[workload] = Misses(count=known.count + 1, last=ready.timestamp())
    return backoff.model_copy(update={"misses": misses})


def paused(backoff: Backoff, pods: Sequence[Pod]) -> list[Pod]:
    workloads = {key for key, each in backoff.misses.items() if each.paused_until > time.time()}
    return [pod for pod in pods if workload_of(pod) in workloads]
