"""The sweep on clusters of 100, 1,000 and 5,000 nodes."""

import json
from collections.abc import Iterator
from statistics import median

from benchmarks.scale.figures import Figure, listed
from benchmarks.scale.function import Function, Run
from benchmarks.scale.provisioning import launch_one
from benchmarks.scale.rig import Rig
from joiner.dispatch.sweep import _DUTIES
from joiner.store.provisioning import Lease

_STEADY_RUNS = 3
_MOST_SETTLING = 10
_MOST_TRIES = 3
# `provision` stops writing 10 s before its deadline.
_PASS_SECONDS = 20
# Added to the time that the reads take, for the sweep that is short of time.
_SHORT_SECONDS = 20


def sweep_once(rig: Rig, sweep: Function, seconds: float | None = None) -> Run:
    """Its deadline is cut to its share of a core, since here it has a whole one."""
    rig.api.report_nodes(60)
    return sweep.invoke({}, seconds=seconds or sweep.shape.timeout * sweep.share, idle=60)


def growth(rig: Rig) -> Iterator[Figure]:
    cpu = {}
    for nodes in (100, 1000):
        generated = rig.populate(nodes, 30)
        large, size = nodes == 1000, f"{nodes:,} nodes"
        with Function(rig, "sweep") as sweep:
            first = sweep_once(rig, sweep)
            rig.api.age_pod_events()
            searching = sweep_once(rig, sweep)
            later = _settle(rig, sweep)
            steady = [sweep_once(rig, sweep) for _ in range(_STEADY_RUNS)]
            sweep.profile({}, f"sweep-{nodes}", idle=60)
        cpu[nodes] = searching.cpu, median(run.cpu for run in steady)
        yield Figure(f"{size}: JSON of a pod", rig.api.pod_bytes / len(generated.nodes) / 30, "B")
        for name, run in (("cold, every claim written", first), ("searching", searching), ("steady", steady[-1])):
            split = f"{run.cpu:.2f} s of CPU, {run.waited:.2f} s of waiting"
            yield Figure(f"{size}: {name}, on Lambda", sweep.on_lambda(run), "s", 60 if large else None, split)
        yield Figure(f"{size}: further sweeps to end the search", later)
        yield Figure(f"{size}: steady, requests", steady[-1].requests.total(), note=listed(steady[-1].requests))
        yield Figure(f"{size}: peak memory", steady[-1].megabytes, "MB", 1024 if large else None)
    for index, name in enumerate(("searching", "steady")):
        yield Figure(f"CPU of 1,000 nodes / 100 nodes, {name}", cpu[1000][index] / cpu[100][index], most=12)


def _settle(rig: Rig, sweep: Function) -> int:
    """Sweeps until one has had nothing to search, and returns how many had."""
    for count in range(_MOST_SETTLING):
        written = {call.params["Item"]["pk"]["S"] for call in sweep_once(rig, sweep).calls if call.action == "PutItem"}
        if written <= {Lease.KIND}:
            return count
    raise SystemExit("The search for consolidations does not end.")


def turns(rig: Rig) -> Iterator[Figure]:
    generated = rig.populate(5000, 20)
    # Work for the last duty, which is the first to starve.
    rig.api.show_pods(generated.pods(empty_nodes=1))
    with Function(rig, "sweep") as sweep:
        runs = {"cold, every claim written": sweep_once(rig, sweep)}
        rig.api.age_pod_events()
        runs["searching"] = last = sweep_once(rig, sweep)
        proposed = {"searching": _proposes_removal(rig)}
        reading = last.wall - sum(took for _, took in last.turns.values())
        runs["short of time"] = sweep_once(rig, sweep, reading + _SHORT_SECONDS)
        proposed["short of time"] = _proposes_removal(rig)
        sweep.profile({}, "sweep-5000", idle=60)
    yield Figure("Reading the cluster", reading, "s", note=f"{rig.api.pod_bytes / 1e6:.0f} MB of pods")
    for name, run in runs.items():
        split = f"{run.cpu:.1f} s of CPU, {run.waited:.1f} s of waiting"
        yield Figure(f"Sweep, {name}, on Lambda", sweep.on_lambda(run), "s", sweep.shape.timeout, split)
        slow = ", ".join(f"{duty} {took:.0f} of {given:.0f} s" for duty, (given, took) in run.turns.items() if took > 1)
        starved = len(_DUTIES) - sum(given > 0 for given, _ in run.turns.values())
        yield Figure("  duties left no time", starved, most=0, note=slow)
        if name in proposed:
            yield Figure("  empty nodes not proposed for removal", int(not proposed[name]), most=0)
    yield Figure("Sweep, peak memory", runs["short of time"].megabytes, "MB", sweep.shape.memory)
    rig.api.show_pods(generated.pods())
    yield from _pass(rig)


def _proposes_removal(rig: Rig) -> bool:
    bodies = (json.loads(event["Records"][0]["body"]) for event in rig.take_messages("provisioning"))
    return any(move["reason"] == "Empty" for body in bodies for move in body.get("moves", ()))


def _pass(rig: Rig) -> Iterator[Figure]:
    with Function(rig, "provision") as provision:
        event, before, tries = rig.hint_for_a_new_pod(), len(rig.sandbox.cloud.instances()), []
        # A cold function that runs out of time keeps what it has parsed, and sends the message again.
        while len(rig.sandbox.cloud.instances()) == before and len(tries) <= _MOST_TRIES:
            tries.append(provision.invoke(event))
        warm = launch_one(rig, provision)
        provision.profile(rig.hint_for_a_new_pod(), "provision-5000")
    timeout, took = provision.shape.timeout, ", ".join(f"{run.wall:.1f} s" for run in tries)
    yield Figure("Pass for one pod, cold: invocations", len(tries), most=_MOST_TRIES, note=took)
    yield Figure("  the longest", max(map(provision.on_lambda, tries)), "s", timeout)
    split = f"{warm.cpu:.1f} s of CPU, {warm.waited:.1f} s of waiting"
    yield Figure("Pass for one pod, warm", provision.on_lambda(warm), "s", _PASS_SECONDS, split)
    yield Figure("Pass, peak memory", warm.megabytes, "MB", provision.shape.memory)
