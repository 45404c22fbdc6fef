"""Times the search for consolidations on a large imaginary cluster. Exits with 1 if a target is missed.

Usage: python -m benchmarks.consolidation_search [--nodes 1000] [--seconds 30] [--skip-full]
"""

import argparse
import json
import random
import resource
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import joiner_functions  # noqa: F401 (it sets the garbage collector's pace, as in a function)
from joiner.api import labels
from joiner.api.base import condition
from joiner.api.clock import Deadline, SystemClock
from joiner.api.k8s.pod import Pod
from joiner.api.messages import Move
from joiner.api.nodeclaim import NodeClaim
from joiner.disruption.decisions import Decisions
from joiner.disruption.methods import compute_commands
from joiner.disruption.search_state import SearchState
from joiner.kube.replicas import Replicas
from joiner.state.snapshot import Snapshot
from tests.disruption.consolidation.clusters import TUNING, cluster, machine, pod, pool
from tests.scheduling.manifests import apart, spread, term
from tests.support.builders import ZONES, daemon_set, expression, real_types

T = TypeVar("T")

# The sweep gives the search half of its minute, and `provision` gives the second look 8 s.
_SEARCH_SECONDS = 30
_COMMIT_SECONDS = 8
_MEMORY_MB = 1024
_PODS_PER_NODE = 30
_PODS_PER_WORKLOAD = 60
# The most that one sweep proposes.
_DRIFTED = 50


class _CpuClock(SystemClock):
    """So that other work on the machine takes no time from a deadline."""

    def time(self) -> float:
        return time.process_time()


def _cluster(nodes: int, share: float) -> Snapshot:
    """Pods ask for `share` of each node. A third of the workloads are spread over zones, and a sixth over nodes."""
    rng, types = random.Random(1), real_types()
    size = next(each for each in types if each.name == "m5a.4xlarge")
    cpu, memory = (int(size.allocatable[name] * 0.98 * share / _PODS_PER_NODE) for name in ("cpu", "memory"))
    workloads = max(nodes * _PODS_PER_NODE // _PODS_PER_WORKLOAD, _PODS_PER_NODE)

    replicas = [Replicas() for _ in range(workloads)]

    def replica(workload: int, node: int) -> Pod:
        app, rules = f"app{workload}", {}
        if workload % 3 == 0:
            rules = {"topologySpreadConstraints": [spread(app=app) | {"maxSkew": 10}]}
        elif workload % 6 == 1:
            rules = {"affinity": apart(term(labels.HOSTNAME, app))}
        made = pod(f"{app}-{node}", f"{cpu - workload % 7}m", str(memory), revision="1", **rules)
        # So that replicas share their parts, as in a function's list.
        return replicas[workload].parse(json.dumps(made.wire()).encode(), Pod.model_validate_json)

    machines = [
        machine(
            f"node-{n}", size, *(replica(w, n) for w in rng.sample(range(workloads), _PODS_PER_NODE)), zone=ZONES[n % 3]
        )
        for n in range(nodes)
    ]
    requirements = [
        expression(labels.CAPACITY_TYPE, "In", labels.ON_DEMAND),
        expression(labels.ARCH, "In", "amd64"),
        expression(labels.INSTANCE_CATEGORY, "In", "c", "m", "r"),
    ]
    pools = [pool(budget="10%", requirements=requirements)]
    return cluster(*machines, pools=pools, types=types, daemon_sets=[daemon_set()])


def _timed(work: Callable[[], T]) -> tuple[T, float, float]:
    cpu, wall = time.process_time(), time.monotonic()
    return work(), time.process_time() - cpu, time.monotonic() - wall


def _report(what: str, cpu: float, wall: float, note: str) -> None:
    print(f"{what:<34}{cpu:6.2f} s of CPU, {wall:6.2f} s in all; {note}", flush=True)


def _search(snapshot: Snapshot, memory: SearchState, seconds: float | None) -> Decisions:
    # A copy, as each sweep reads a snapshot of its own and has none of the last one's indexes.
    return compute_commands(
        replace(snapshot),
        TUNING,
        deadline=Deadline.after(seconds, _CpuClock()) if seconds else None,
        search_state=memory,
    )


def _half_empty(nodes: int, seconds: float | None) -> bool:
    snapshot = _cluster(nodes, 0.5)
    found, searching, wall = _timed(partial(_search, snapshot, SearchState(), seconds))
    _report("half empty: search", searching, wall, f"{len(found.steps)} steps")
    drifted, names = _with_drift(snapshot, {name for step in found.steps for name in step.claims})
    replacing = [Move(reason="Drifted", claims=(name,)) for name in names]
    in_time = [
        _check("half empty: second look", snapshot, found.steps, _COMMIT_SECONDS),
        _check("  with half of the time", snapshot, found.steps, _COMMIT_SECONDS / 2),
        _check("  of drifted nodes", drifted, replacing, _COMMIT_SECONDS),
        _check("  of both", drifted, [*replacing, *found.steps], _COMMIT_SECONDS),
    ]
    return all(in_time) and searching <= _SEARCH_SECONDS


def _check(what: str, snapshot: Snapshot, moves: Sequence[Move], seconds: float) -> bool:
    deadline = Deadline.after(seconds, _CpuClock())
    found, cpu, wall = _timed(partial(compute_commands, replace(snapshot), TUNING, moves, deadline))
    going = sum(len(each.state_nodes) for each in found.approved)
    _report(what, cpu, wall, f"{going} nodes go, {len(found.unchecked)} moves unchecked")
    return bool(going) and cpu <= seconds


def _with_drift(snapshot: Snapshot, but: Collection[str]) -> tuple[Snapshot, list[str]]:
    def drifted(claim: NodeClaim) -> NodeClaim:
        conditions = (*claim.status.conditions, condition("Drifted", True))
        return claim.model_copy(update={"status": claim.status.model_copy(update={"conditions": conditions})})

    names = [claim.name for claim in snapshot.claims if claim.name not in but][:_DRIFTED]
    return replace(snapshot, claims=[drifted(each) if each.name in names else each for each in snapshot.claims]), names


def _full(nodes: int, seconds: float | None) -> bool:
    """The worst case, as every node is considered and none can go."""
    snapshot, memory, spent = _cluster(nodes, 1), SearchState(), []
    while not memory.progress.exhausted:
        found, cpu, wall = _timed(partial(_search, snapshot, memory, seconds))
        if found.approved:
            raise SystemExit(f"The full cluster has a move: {found.approved[0].message}")
        memory, spent = found.search_state, [*spent, cpu]
        progress = "finished" if memory.progress.exhausted else f"{len(memory.progress.tried)} nodes so far"
        _report(f"full: sweep {len(spent)}", cpu, wall, f"{len(found.refused)} nodes judged, {progress}")
    _report("full: unchanged", *_timed(partial(_search, snapshot, memory, seconds))[1:], "search skipped")
    return max(spent) <= _SEARCH_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--seconds", type=float, help="stop each search after so long; by default it runs to its end")
    parser.add_argument("--skip-full", action="store_true", help="leave out the full cluster, which takes longest")
    given = parser.parse_args()
    print(f"{given.nodes:,} nodes, {given.nodes * _PODS_PER_NODE:,} pods")
    in_time = [case(given.nodes, given.seconds) for case in (_half_empty, _full)[: 2 - given.skip_full]]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"peak memory {peak:.0f} MB")
    return int(not all(in_time) or peak > _MEMORY_MB)


if __name__ == "__main__":
    sys.exit(main())
