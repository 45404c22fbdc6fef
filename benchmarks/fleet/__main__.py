"""Measures the running fleet. Prints a line of JSON for each run, and one with the medians of several.

Exits with 1 if a median misses its target.
Usage: python -m benchmarks.fleet start|halving|tide WORKLOAD.yaml [--memory] [--runs 3]
"""

import argparse
import gc
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.fleet import scenarios, targets
from benchmarks.fleet.workload import Workload
from joiner.api.base import Json
from joiner_sandbox.isolation import isolate_this_process


def _in_memory(given: argparse.Namespace, workload: Workload, run: int) -> Json:
    from benchmarks.fleet.in_memory import InMemory

    cluster = InMemory(
        given.boot_seconds,
        given.settings | {"steering": given.steering != "off"},
        run,
        refuse_patches=given.steering == "refused",
    )
    # Nearly all that a run makes is freed by reference counts, so looking for cycles is wasted time.
    gc.set_threshold(200_000)
    began, plans = time.process_time(), []
    if given.scenario == "tide":
        each_minute = (lambda now: plans.append(round(now.fresh_price(), 2))) if given.plans else lambda _: None
        figures = scenarios.tide(cluster, workload, scenarios.CURVES[given.curve], given.seed, each_minute)
        figures |= {"successorsEvicted": cluster.successors_evicted} | ({"planAfterEachMinute": plans} if plans else {})
    else:
        figures = scenarios.halving(cluster, workload, given.seed, halve=given.scenario == "halving")
    if given.log:
        given.log.write_text("".join(f"{line}\n" for _, line in cluster.sandbox.lambdas.lines))
    return figures | {"errors": cluster.problems(), "cpuSeconds": round(time.process_time() - began)}


def _on_the_sandbox(given: argparse.Namespace, workload: Workload, _: int) -> Json:
    from benchmarks.fleet.on_the_sandbox import started

    with started(given.boot_seconds, given.settings, given.steering, given.log, release=given.release) as cluster:
        if given.scenario == "tide":
            return cluster.reference_tide(given.workload)
        return scenarios.halving(cluster, workload, given.seed, halve=given.scenario == "halving")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return round(value, 3) if isinstance(value, float) else value


def _medians(runs: list[Json]) -> Json:
    medians = {}
    for key, first in runs[0].items():
        values = [each[key] for each in runs]
        if isinstance(first, dict):
            medians[key] = _medians(values)
        elif isinstance(first, bool):
            medians[key] = all(values)
        elif isinstance(first, int | float):
            medians[key] = statistics.median(values)
    return medians


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("scenario", choices=["start", "halving", "tide"])
    parser.add_argument("workload", type=Path)
    parser.add_argument("--memory", action="store_true", help="on fakes, in seconds, and not on the sandbox")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--boot-seconds", type=float, default=40)
    parser.add_argument("--steering", choices=["on", "off", "refused"], default="on")
    parser.add_argument("--release", action="store_true", help="deploy the first release, which has no steering")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a tuning setting")
    parser.add_argument("--seed", type=int, default=1, help="which pods a halving takes, or how replicas are rounded")
    parser.add_argument("--curve", choices=scenarios.CURVES, default="tide", help="in memory")
    parser.add_argument("--plans", action="store_true", help="in memory: price a fresh plan for each minute of a curve")
    parser.add_argument("--log", type=Path, help="a file for the functions' log of the last run")
    given = parser.parse_args()
    if not given.memory and given.scenario == "tide" and (given.curve != "tide" or given.plans or given.seed != 1):
        parser.error("--curve, --plans and --seed need --memory, as the reference script has none of them")
    if given.release and (given.memory or given.steering != "on"):
        parser.error("--release goes with neither --memory nor --steering")
    given.settings = dict(each.split("=", 1) for each in given.set)
    return given


def main() -> int:
    isolate_this_process()
    given, runs = _arguments(), []
    workload = Workload.read(given.workload)
    about = {"scenario": given.scenario, "workload": given.workload.stem, "steering": given.steering}
    about |= {"steering": "none", "release": True} if given.release else {}
    about["on"] = "memory" if given.memory else "sandbox"
    for run in range(1, given.runs + 1):
        runs.append((_in_memory if given.memory else _on_the_sandbox)(given, workload, run))
        print(json.dumps(about | {"run": run} | _rounded(runs[-1])), flush=True)
    if runs[1:]:
        print(json.dumps(about | {"run": "median"} | _rounded(_medians(runs))))
    usual = about["steering"] == "on" and given.curve == "tide"
    for line in (missed := list(targets.missed(_medians(runs), given.workload.stem, steered=usual))):
        print(f"Missed: {line}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
