"""The scenarios, which run alike on the sandbox and in memory."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

from benchmarks.fleet.workload import Workload
from joiner.api.base import Json

# Pairs of a minute and the share of each Deployment's replicas, with straight lines between them.
Curve = Sequence[tuple[float, float]]
CURVES: dict[str, Curve] = {
    "tide": [(0, 0.4), (6, 1), (8, 1), (14, 0.4), (20, 0.4)],
    "rise": [(0, 0.4), (6, 1), (8, 1)],
    "slow": [(0, 0.4), (18, 1), (22, 1), (40, 0.4), (46, 0.4)],
    "steps": [(0, 0.3), (0.5, 0.6), (5, 0.6), (6.5, 1), (14, 1)],
    "waves": [(0, 0.5), (3, 0.9), (6, 0.6), (9, 1), (12, 0.5), (16, 0.5)],
}
# A HorizontalPodAutoscaler's period.
_STEP_SECONDS = 15
_LOOK_SECONDS = 2
# Several sweeps, and longer than any wait between two moves.
_QUIET_SECONDS = 240
_LONGEST_SECONDS = 2400


class Cluster(Protocol):
    def apply(self, manifests: Sequence[Json]) -> None: ...
    def time(self) -> float: ...
    def sleep(self, seconds: float) -> None: ...
    def evictions(self) -> int: ...

    def fleet(self) -> dict[str, float]:
        """The price of each instance that is pending or running, by its id."""

    def pods(self) -> dict[str, bool]:
        """Whether each replica is Ready, by its UID. Those that are terminating are left out."""

    def evictable(self) -> set[str]:
        """The UIDs of the pods whose eviction would be counted. The shim's is among them, though it is no replica."""


def halving(cluster: Cluster, workload: Workload, seed: int, *, halve: bool = True) -> Json:
    """Starts the workload and lets it settle. Then takes away half of its pods, and lets it settle again."""
    plan, rest = workload.fresh_price(), workload.halved(seed)
    _start(cluster, workload)
    bound = cluster.fleet()
    figures = {"pods": sum(workload.replicas), "plan": plan, "bound": _price(bound), "boundNodes": len(bound)}
    figures |= {"boundOverPlan": _price(bound) / plan, "afterwards": _settle(cluster, workload, plan)}
    if halve:
        fresh = rest.fresh_price()
        cluster.apply(rest.deployments)
        _wait(cluster, lambda: len(cluster.pods()) == sum(rest.replicas), "the Deployments to shrink")
        figures["halved"] = {"pods": sum(rest.replicas), "plan": fresh} | _settle(cluster, rest, fresh)
    return figures


def tide(
    cluster: Cluster, workload: Workload, curve: Curve, seed: int, each_minute: Callable[[Workload], None]
) -> Json:
    """Scales every Deployment along the curve."""
    current = workload.at_share(curve[0][1], seed)
    _start(cluster, current)
    first, evicted, start = set(cluster.fleet()), cluster.evictions(), cluster.time()
    seen, spent, waited, by_minute, seconds = set(first), 0.0, 0, [], round(curve[-1][0] * 60)
    for second in range(seconds):
        if second % _STEP_SECONDS == 0:
            before, current = current, workload.at_share(_share(curve, second / 60), seed)
            cluster.apply([each for each in current.deployments if each not in before.deployments])
        cluster.sleep(max(0, start + second + 1 - cluster.time()))
        fleet = cluster.fleet()
        seen |= set(fleet)
        spent += _price(fleet)
        waited += max(0, sum(current.replicas) - sum(cluster.pods().values()))
        if second % 60 == 59:
            by_minute.append(round(_price(fleet), 2))
            each_minute(current)
    return {
        "meanPricePerHour": spent / seconds,
        "evictions": cluster.evictions() - evicted,
        "launches": len(seen - first),
        "podMinutesWaiting": waited / 60,
        "priceAfterEachMinute": by_minute,
    }


def _share(curve: Curve, minute: float) -> float:
    (start, low), (end, high) = next(pair for pair in pairwise(curve) if minute <= pair[1][0])
    return low + (high - low) * (minute - start) / (end - start)


def _price(fleet: dict[str, float]) -> float:
    return sum(fleet.values())


def _start(cluster: Cluster, workload: Workload) -> None:
    """The pools come last, so that the pods are one batch, as they are to `joiner plan`."""
    cluster.apply([*workload.others, *workload.deployments])
    _wait(cluster, lambda: len(cluster.pods()) == sum(workload.replicas), "the pods to be created")
    cluster.sleep(15)
    cluster.apply(workload.pools)
    _wait(cluster, lambda: _all_run(cluster.pods(), workload), "the pods to start")


def _all_run(pods: dict[str, bool], workload: Workload) -> bool:
    return len(pods) == sum(workload.replicas) and all(pods.values())


def _wait(cluster: Cluster, done: Callable[[], bool], what: str) -> None:
    end = cluster.time() + _LONGEST_SECONDS
    while not done():
        if cluster.time() > end:
            raise TimeoutError(f"Waited {_LONGEST_SECONDS} s for {what}.")
        cluster.sleep(_LOOK_SECONDS)


def _settle(cluster: Cluster, workload: Workload, plan: float) -> Json:
    """Waits until every replica runs, and no pod or instance has come or gone for a while."""
    pods, fleet, evicted = cluster.pods(), cluster.fleet(), cluster.evictions()
    originals, first, seen = cluster.evictable(), set(fleet), set(fleet)
    start = changed = cluster.time()
    by_minute: dict[int, float] = {}
    while cluster.time() < min(changed + _QUIET_SECONDS, start + _LONGEST_SECONDS):
        cluster.sleep(_LOOK_SECONDS)
        before, pods, fleet = (pods, fleet), cluster.pods(), cluster.fleet()
        if before != (pods, fleet) or not _all_run(pods, workload):
            changed = cluster.time()
        seen |= set(fleet)
        by_minute[int((cluster.time() - start) // 60)] = round(_price(fleet), 2)
    evictions = cluster.evictions() - evicted
    return {
        "settled": cluster.time() >= changed + _QUIET_SECONDS,
        "seconds": round(changed - start),
        "price": _price(fleet),
        "overPlan": _price(fleet) / plan,
        "nodes": len(fleet),
        "evictions": evictions,
        # Nothing else takes pods away meanwhile, so every other eviction was of a successor.
        "successorsEvicted": max(0, evictions - len(originals - cluster.evictable())),
        "launches": len(seen - first),
        "priceAfterEachMinute": list(by_minute.values())[: int((changed - start) // 60) + 1],
    }
