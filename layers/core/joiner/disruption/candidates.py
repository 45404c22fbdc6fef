"""Whether a node may be disrupted voluntarily or consolidated, and if not, why. Budgets and room are judged apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from joiner.api import labels
from joiner.api.base import digest, timestamp
from joiner.api.capacitybuffer import VirtualPod
from joiner.api.duration import parse_duration
from joiner.api.k8s.pod import Pod
from joiner.api.messages import Reason
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodepool import NodePool
from joiner.api.records import SeenPods
from joiner.api.surge import TEMPLATE_HASH
from joiner.disruption import surge
from joiner.disruption.expiration import expires_soon
from joiner.disruption.repair import brakes
from joiner.provisioning import demand
from joiner.provisioning.ramp import has_stopped, kept_until
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.prices import Prices
from joiner.state.snapshot import Snapshot, StateNode

# kube-scheduler tries a pod again within seconds of a change in the cluster, and after five minutes in any case.
LONGEST_WAIT = timedelta(minutes=5)
# A workload that cannot start will not mend in minutes, and each attempt may launch a node.
_REST_AFTER_FAILED_SURGE = timedelta(hours=1)
# The label with a pod's revision, by the kind of its controller. The second is that of Argo Rollouts.
_REVISIONS = {"ReplicaSet": (TEMPLATE_HASH, "rollouts-pod-template-hash"), "StatefulSet": ("controller-revision-hash",)}
# A rollout that has made no pod for this long is stuck or partitioned, and must not keep its nodes for ever.
_STALLED_AFTER = timedelta(minutes=30)


def expected_pods(snapshot: Snapshot, settle: timedelta) -> Iterator[tuple[StateNode, Pod]]:
    """Each pod that is nominated to one of our nodes, or needs room and would find it there."""
    state_nodes = snapshot.state_nodes
    for state_node in state_nodes.values():
        yield from ((state_node, pod) for pod in snapshot.nominated_to(state_node.node))
    if demand.provisionable(snapshot.pods) or any(
        each.marked_for_deletion and each.workloads for each in state_nodes.values()
    ):
        # Only the room that exists matters here, and without pools there is no packing to wait for.
        plan = solve(replace(demand.problem(snapshot, settle), pools=()))
        yield from (
            (state_nodes[name], pod) for name, pods in plan.existing.items() if name in state_nodes for pod in pods
        )


def is_overdue(pod: Pod, state_node: StateNode, now: datetime) -> bool:
    """Whether kube-scheduler has had its time to bind the pod to the node."""
    if pod.spec.node_name or state_node.initialized_at is None:
        return False
    if pod.status.nominated_node_name and any(each.is_stopping(now) for each in state_node.pods):
        return False
    return now >= max(state_node.initialized_at, waiting_since(pod, now)) + LONGEST_WAIT


def waiting_since(pod: Pod, now: datetime) -> datetime:
    scheduled = pod.status.condition("PodScheduled")
    since = scheduled.last_transition_time if scheduled else None
    return since if since and since <= now else pod.metadata.creation_timestamp or now


def pods_digest(state_node: StateNode) -> str:
    return digest(pod.metadata.uid for pod in state_node.workloads if not isinstance(pod, VirtualPod))


def overrides_pods(state_node: StateNode, reason: str) -> bool:
    """With a `terminationGracePeriod`, no pod can keep a drifted node for ever."""
    return reason == "Drifted" and state_node.claim.spec.termination_grace_period is not None


def goes_anyway(claim: NodeClaim, now: datetime) -> bool:
    """Whatever consolidation decides. A pod that went there would be evicted again."""
    return claim.status.is_true("Drifted") or expires_soon(claim, now)


class Candidates:
    def __init__(self, snapshot: Snapshot, tuning: Tuning) -> None:
        self.snapshot, self.tuning = snapshot, tuning

    def blocked_by(self, state_node: StateNode, reason: Reason) -> str | None:
        supply = self.snapshot.supply
        pool = supply.pools.get(state_node.claim.pool_name or "")
        if pool is None:
            return "it belongs to no NodePool that Joiner can read"
        if paused := supply.pauses.disruption(pool.name) or self.snapshot.shifted(state_node):
            return paused
        if pool.is_static and reason in ("Empty", "Underutilized"):
            return f"NodePool {pool.name} is static, with replicas: {pool.spec.replicas}, and is never consolidated"
        if why := supply.cannot_disrupt(pool.name) or (reason != "Empty" and supply.cannot_launch.get(pool.name)):
            return f"NodePool {pool.name} is left as it is: {why}"
        return (
            self._unsettled(state_node)
            or self.snapshot.doubt_about(state_node.node, state_node.claim)
            or self._cut_off(state_node)
            or (self._not_yet_consolidatable(state_node, pool) if reason in ("Empty", "Underutilized") else None)
            or self._protected(state_node, reason)
            or ("pods are on their way to it" if state_node.name in self._awaited else None)
        )

    def _unsettled(self, state_node: StateNode) -> str | None:
        now, since = self.snapshot.now, state_node.initialized_at
        if state_node.marked_for_deletion:
            return "it is leaving already"
        if since is None or state_node.node is None:
            return "it has no initialized node"
        if now < since + timedelta(seconds=self.tuning.nomination_seconds):
            return "it has only just become ready"
        undone = state_node.claim.status.condition("DisruptionReason")
        rest = timedelta(seconds=self.tuning.disruption_retry_seconds)
        if surge.has_failed(state_node.claim):
            rest = max(rest, _REST_AFTER_FAILED_SURGE)
        if undone and undone.status != "True" and (at := undone.last_transition_time) and now < at + rest:
            return f"it is left alone until {timestamp(at + rest)}, after an attempt was undone: {undone.message}"
        return None

    def _cut_off(self, state_node: StateNode) -> str | None:
        """Kubernetes evicts the pods of a node that it cannot reach. They go on running, but the node looks empty."""
        if state_node.node is None or state_node.node.ready:
            return None
        evicted = any(pod.deleting and not (pod.is_daemon or pod.is_static) for pod in state_node.pods)
        brake = self._brakes[state_node.claim.pool_name] if evicted else None
        return f"it is not Ready and its pods may still be running, and {brake}" if brake else None

    @cached_property
    def _brakes(self) -> dict[str | None, str | None]:
        return brakes(self.snapshot, {})

    @cached_property
    def _ramp_has_stopped(self) -> bool:
        return has_stopped(self.snapshot)

    def _not_yet_consolidatable(self, state_node: StateNode, pool: NodePool) -> str | None:
        if why := self.snapshot.supply.buffers_unread:
            return f"it may hold room for CapacityBuffers, which cannot all be read: {why}"
        if (until := kept_until(state_node.claim, self.snapshot.now)) and not self._ramp_has_stopped:
            return f"it has room for the pods that rising demand is expected to bring by {timestamp(until)}"
        written = pool.spec.disruption.consolidate_after
        quiet_for = parse_duration(written)
        if quiet_for is None:
            return f"NodePool {pool.name} has consolidateAfter: Never"
        if not quiet_for:
            return None
        seen, since = SeenPods.if_readable(state_node.claim), state_node.claim.status.last_pod_event_time
        if seen and seen.digest == pods_digest(state_node) and since and self.snapshot.now >= since + quiet_for:
            return None
        return f"its pods have not yet been unchanged for {written}"

    def _protected(self, state_node: StateNode, reason: Reason) -> str | None:
        if state_node.protected:
            return f"the node is annotated {labels.DO_NOT_DISRUPT}"
        if overrides_pods(state_node, reason):
            return None
        return next(filter(None, map(self.snapshot.protections.blocked_by, state_node.pods)), None)

    @cached_property
    def _awaited(self) -> set[str]:
        snapshot = self.snapshot
        awaited = {name for mark in snapshot.disruptions.values() for name in (*mark.replacements, *mark.relies_on)}
        expected = expected_pods(snapshot, timedelta(seconds=self.tuning.settle_seconds))
        return awaited | {
            state_node.name for state_node, pod in expected if not is_overdue(pod, state_node, snapshot.now)
        }


def workload_of(pod: Pod) -> tuple[str, str] | None:
    """`<namespace>/<name>` of the pod's Deployment or StatefulSet, and the pod's revision."""
    if owner := pod.controller:
        for label in _REVISIONS.get(owner.kind, ()):
            if revision := pod.labels.get(label):
                return f"{pod.namespace}/{owner.name.removesuffix(f'-{revision}')}", revision
    return None


def rolling_out(pods: Sequence[Pod], now: datetime) -> set[str]:
    """Those with pods of two revisions, or with none that is Ready yet, which is how `Recreate` looks."""
    since = now - _STALLED_AFTER
    new = (pod for pod in pods if (created := pod.metadata.creation_timestamp) and created > since)
    active = {found[0] for pod in new if not pod.finished and (found := workload_of(pod))}
    revisions: dict[str, set[str]] = defaultdict(set)
    serving = set()
    for pod in pods if active else ():
        if not pod.finished and (found := workload_of(pod)) and found[0] in active:
            name, revision = found
            revisions[name].add(revision)
            if name not in serving and pod.ready:
                serving.add(name)
    return {name for name in active if len(revisions[name]) > 1 or name not in serving}


def irreplaceable(pods: Sequence[Pod]) -> str | None:
    bare = min((pod.key for pod in pods if not pod.controller), default=None)
    return bare and f"pod {bare} has no controller, and would be lost"


class Eligibility:
    def __init__(self, candidates: Candidates, prices: Prices) -> None:
        self._candidates, self._prices = candidates, prices

    def blocked_by(self, state_node: StateNode) -> str | None:
        pool = self._candidates.snapshot.supply.pools.get(state_node.claim.pool_name or "")
        if pool and not pool.is_static and pool.spec.disruption.consolidation_policy == "WhenEmpty":
            return f"NodePool {pool.name} has consolidationPolicy: WhenEmpty"
        if why := self._candidates.blocked_by(state_node, "Underutilized"):
            return why
        if not (state_node.node and state_node.node.ready):
            return "it is not Ready"
        offering, supply = self._prices.offering(state_node), self._candidates.snapshot.supply
        if offering is None or (offering.capacity_type == labels.SPOT and supply.lacks_spot_prices):
            return "its price is unknown"
        if not offering.instance_price:
            return "it runs on a reservation, which is paid for anyway"
        if not offering.billed_price:
            return "a NodeOverlay says that it costs nothing"
        pods = state_node.workloads
        return irreplaceable(pods) or self._rollout(pods)

    def _rollout(self, pods: Sequence[Pod]) -> str | None:
        if not self._rolling:
            return None
        name = min((found[0] for pod in pods if (found := workload_of(pod)) and found[0] in self._rolling), default="")
        return f"{name} is in mid-rollout" if name else None

    @cached_property
    def _rolling(self) -> set[str]:
        snapshot = self._candidates.snapshot
        return rolling_out(snapshot.pods, snapshot.now)
