"""Tells a ramp from a batch, a lone pod or pods that only replace others, and says which pods it will bring next."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from joiner.api.base import Json
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.quantity import CPU, MEMORY, Resources, subtract, total
from joiner.api.records import Demand
from joiner.provisioning.workloads import wanted, wanting_nodes, wanting_nodes_since
from joiner.scheduling.ahead import Expected
from joiner.scheduling.pods import pod_requests
from joiner.scheduling.problem import PlannedNode
from joiner.state.snapshot import Snapshot


class _Rhythm(NamedTuple):
    """Pods have arrived in each of so many periods, up to now."""

    period: timedelta
    periods: int

    @property
    def window(self) -> timedelta:
        return self.period * self.periods


# A HorizontalPodAutoscaler acts every 15 s, and many other autoscalers once a minute.
_FAST, _SLOW = _Rhythm(timedelta(seconds=20), 3), _Rhythm(timedelta(seconds=70), 3)
_BEGINNING = _Rhythm(timedelta(seconds=12), 2)
_FEWEST_PODS = 6
# A ramp has ended when its last period brought so many times fewer pods than the mean.
_ENDED_BELOW = 3
# Faster than this, a controller is still working through one batch. Such pods fill good nodes by themselves anyway.
_MOST_PODS_A_SECOND = 3
HORIZON = timedelta(seconds=60)
# Room that is there when a pod comes spares it a boot. But the room is paid for meanwhile, and the ramp may end first.
_WORTH_NOW, _WORTH_AT_HORIZON = 1.3, 1.15
# Some of the pods that are due so soon get a node now, as long as they are a small share of all demand.
_IMMINENT, _MOST_IMMINENT = timedelta(seconds=20), 0.1
# The others mostly find room that is there already. Nodes for all of them would stand idle once the ramp ends.
_ONE_IMMINENT_IN = 2
# The horizon, and time for the node to boot.
_KEPT_FOR = timedelta(minutes=2)
_REMEMBERED = timedelta(minutes=5)


def expected_pods(snapshot: Snapshot, unschedulable: Collection[str] = ()) -> list[Expected]:
    """The recent arrivals over again, in their order, thinned to the rate at which demand is still growing.

    `unschedulable` has the UIDs of the pods that get no node. However much they ask for, no more is bought ahead.
    """
    now = snapshot.now
    recent = wanting_nodes_since(snapshot, now - _SLOW.window)
    if sum(_age(pod, now) < _FAST.period for pod in recent) == 1:
        # A lone pod, whatever came before it.
        return []
    recent.sort(key=lambda pod: (-_age(pod, now), pod.key))
    for rhythm in (_FAST, _BEGINNING, _SLOW):
        arrivals = [pod for pod in recent if _age(pod, now) < rhythm.window]
        if len(arrivals) > _MOST_PODS_A_SECOND * rhythm.window.total_seconds():
            return []
        if share := _steadiness(snapshot, rhythm, arrivals):
            share = min(share, _growth(snapshot, rhythm, _requested(arrivals), _cpu_and_memory(wanted(snapshot))))
            served = (pod for pod in wanting_nodes(snapshot) if pod.metadata.uid not in unschedulable)
            return list(_replayed(_thinned(list(filter(_can_recur, arrivals)), share), rhythm.window, now, served))
    return []


def is_rising(snapshot: Snapshot) -> bool:
    return bool(expected_pods(snapshot))


def with_demand(manifests: Sequence[Json], nodes: Sequence[PlannedNode], snapshot: Snapshot) -> Sequence[Json]:
    """Adds the record of demand to the claims for these nodes."""
    requested = _cpu_and_memory(wanted(snapshot)) if nodes else {}
    for manifest, node in zip(manifests, nodes, strict=True):
        # It is owed to no demand, and with the record its launch would be cancelled for want of pods.
        if node.pool.is_static:
            continue
        record = Demand(requested=requested, room_until=snapshot.now + _KEPT_FOR if node.expected else None)
        manifest["metadata"]["annotations"] |= record.annotation()
    return manifests


def kept_until(claim: NodeClaim, now: datetime) -> datetime | None:
    """While the pods that its node has room for may still come."""
    record = Demand.if_readable(claim)
    return record.room_until if record and record.room_until and now < record.room_until else None


def has_stopped(snapshot: Snapshot) -> bool:
    """Whether even a slow autoscaler would have added a pod by now."""
    return not any(_age(pod, snapshot.now) < _SLOW.period for pod in wanting_nodes(snapshot))


def _age(pod: Pod, now: datetime) -> timedelta:
    created = pod.metadata.creation_timestamp
    return max(now - created, timedelta()) if created else timedelta.max


def _requested(pods: Iterable[Pod]) -> Resources:
    return _cpu_and_memory(total(pod_requests(pod.spec) for pod in pods))


def _cpu_and_memory(everything: Resources) -> Resources:
    return {name: everything.get(name, 0) for name in (CPU, MEMORY)}


def _steadiness(snapshot: Snapshot, rhythm: _Rhythm, arrivals: Sequence[Pod]) -> float:
    """The share of the arrivals that make a rate. A batch among stragglers makes none, nor does a ramp that ends."""
    periods: list[list[Pod]] = [[] for _ in range(rhythm.periods)]
    for pod in arrivals:
        periods[_age(pod, snapshot.now) // rhythm.period].append(pod)
    ending = len(periods[0]) * rhythm.periods * _ENDED_BELOW < len(arrivals)
    if len(arrivals) < _FEWEST_PODS or ending or (rhythm is _BEGINNING and not _is_being_scaled(snapshot, periods)):
        return 0
    return min(1, 2 * rhythm.periods * min(map(len, periods)) / len(arrivals))


def _is_being_scaled(snapshot: Snapshot, periods: Sequence[Sequence[Pod]]) -> bool:
    """Two steps are a ramp only if both add to a workload that was there before. Else they may be two batches."""
    growing = set.intersection(*map(_workloads, periods))
    older = (pod for pod in snapshot.pods if _age(pod, snapshot.now) >= _BEGINNING.window)
    return bool(growing and growing & _workloads(older))


def _workloads(pods: Iterable[Pod]) -> set[tuple[str, str, str]]:
    return {(pod.namespace, owner.kind, owner.name) for pod in pods if (owner := pod.controller)}


def _growth(snapshot: Snapshot, rhythm: _Rhythm, arrived: Resources, now: Resources) -> float:
    """The share of the arrivals that add to demand, judged by what that was when earlier nodes were launched.

    The others take the place of pods that have ended, or were evicted.
    """
    earlier = [
        (age, record.requested)
        for claim in snapshot.claims
        if (created := claim.metadata.creation_timestamp)
        and rhythm.period <= (age := snapshot.now - created) <= _REMEMBERED
        and (record := Demand.if_readable(claim))
    ]
    if not earlier:
        return 0
    age, then = min(earlier, key=lambda each: abs(each[0] - rhythm.window))
    scale = rhythm.window / age
    return max([0, *((now[name] - then.get(name, 0)) * scale / amount for name, amount in arrived.items() if amount)])


def _can_recur(pod: Pod) -> bool:
    """Nothing is known of the volumes and devices that the next such pod will claim."""
    claims = any(each.persistent_volume_claim or each.ephemeral for each in pod.spec.volumes)
    return not (claims or pod.spec.resource_claims or pod.metadata.unreadable)


def _thinned(pods: Sequence[Pod], share: float) -> list[Pod]:
    return [pod for index, pod in enumerate(pods) if math.floor((index + 1) * share) > math.floor(index * share)]


def _replayed(pods: Sequence[Pod], window: timedelta, now: datetime, served: Iterable[Pod]) -> Iterator[Expected]:
    asked = {CPU: 0, MEMORY: 0} | total(pod_requests(pod.spec) for pod in served) if pods else {}
    # Devices too, as a pod that asks for little else may need the dearest of nodes.
    limited = (name for name in asked if name in (CPU, MEMORY) or "/" in name)
    allowed = {name: int(asked[name] * _MOST_IMMINENT) for name in limited}
    for turn in range(1, math.ceil(HORIZON / window) + 1):
        for index, pod in enumerate(pods):
            if (due_in := window * turn - _age(pod, now)) <= HORIZON:
                if imminent := due_in <= _IMMINENT and index % _ONE_IMMINENT_IN == 0:
                    allowed = subtract(allowed, pod_requests(pod.spec))
                weight = _WORTH_NOW + (_WORTH_AT_HORIZON - _WORTH_NOW) * (due_in / HORIZON)
                yield Expected(_again(pod, turn), weight, imminent and min(allowed.values()) >= 0)


def _again(pod: Pod, turn: int) -> Pod:
    metadata = pod.metadata.model_copy(update={"name": f"{pod.name} {turn}", "uid": f"{pod.metadata.uid} {turn}"})
    return pod.model_copy(update={"metadata": metadata, "spec": pod.spec.model_copy(update={"node_name": ""})})
