"""Plans workloads and prints price and time. Exits with 1 if a target is missed."""

import argparse
import gc
import json
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import yaml

from benchmarks.packing import deadline, pools, workloads
from benchmarks.packing.baselines import karpenter_model, resource_bound
from benchmarks.packing.release import Release
from joiner.provisioning import demand, planner
from joiner.scheduling.options import table_of
from joiner.settings import Tuning
from joiner_cli.inputs import read
from joiner_cli.offline.snapshot import snapshot_of
from joiner_cli.supply import catalog_of
from joiner_sandbox.isolation import isolate_this_process

_MEAN, _WORST, _GROWTH, _TO_RELEASE = 1.025, 1.045, 6, 0.5
_ROWS = ("workloads", "pools", "deadline")
# A plan that is quicker than this is made several times, and the median counts.
_BRIEF_SECONDS, _REPEATS = 0.2, 5
# For the reference workloads of these names, in dollars an hour.
_PRICES = {"scale-10k": 327, "scale-50k": 1235}
# The model takes minutes beyond this.
_MOST_MODELLED = 2000


class Result(NamedTuple):
    price: float
    seconds: float
    to_release: float
    # Only against a bound that came with the workload.
    to_bound: float | None


def main() -> int:
    isolate_this_process()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(_ROWS)}; all by default")
    parser.add_argument("--workloads", type=Path, help="a folder of manifests, in place of the generated ones")
    parser.add_argument("--prices", type=Path, help="a price file, as for `joiner plan`")
    parser.add_argument("--seed", type=int, default=0, help="of the generated workloads")
    options = parser.parse_args()
    if unknown := sorted({*options.rows} - {*_ROWS}):
        parser.error(f"there is no row {unknown[0]}")
    if options.workloads and not any(options.workloads.glob("*.yaml")):
        parser.error(f"there is no .yaml file in {options.workloads}")
    rows, figures = options.rows or _ROWS, list[tuple[str, float, float]]()
    with tempfile.TemporaryDirectory() as scratch:
        if "workloads" in rows:
            figures += _workloads(options, Path(scratch))
        if "pools" in rows:
            figures += pools.measure(Path(scratch))
        if "deadline" in rows:
            figures += deadline.measure()
    for name, value, target in figures:
        print(f"{name}: {value:.3f}, target {target:g}{'' if value <= target else ' MISSED'}")
    return int(any(value > target for _, value, target in figures))


def _workloads(options: argparse.Namespace, scratch: Path) -> list[tuple[str, float, float]]:
    paths = sorted(options.workloads.glob("*.yaml")) if options.workloads else _generated(scratch, options.seed)
    release, own = Release(scratch), f"{'$/h':>10}{'/ bound':>9}{'/ model':>9}{'CPU s':>8}"
    print(f"{'workload':16}{'pods':>7}{'nodes':>7}{own}{f'{release.name}: $/h':>15}{'CPU s':>8}")
    results = {path.stem: _measure(path, options.prices, release) for path in paths}
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    return list(_figures(results, priced=bool(options.workloads)))


def _generated(folder: Path, seed: int) -> list[Path]:
    paths = [folder / f"{name}.yaml" for name in workloads.NAMES]
    for path in paths:
        path.write_text(yaml.safe_dump_all(workloads.generate(path.stem, seed)))
    return paths


def _measure(path: Path, prices: Path | None, release: Release) -> Result:
    times: list[float] = []
    while not times or (times[0] < _BRIEF_SECONDS and len(times) < _REPEATS):
        snapshot = snapshot_of(read([str(path)]), catalog_of(prices), datetime.now(UTC))
        problem = demand.problem(snapshot, timedelta())
        # As in a cold function.
        table_of.cache_clear()
        gc.collect()
        started = time.process_time()
        plan = planner.plan(snapshot, Tuning.model_construct()).plan
        times.append(time.process_time() - started)
    seconds, (old_price, old_seconds) = median(times), release.solve(path, prices, len(times))
    if plan.unschedulable:
        sys.exit(f"{path.name}: {plan.unschedulable[0].pod.key} has no node: {plan.unschedulable[0].reason}")
    listing = path.with_name("reference.json")
    known = json.loads(listing.read_text()).get(path.name, {}) if listing.exists() else {}
    to_bound = plan.list_price / (known.get("lowerBound") or resource_bound(problem))
    modelled = len(problem.pods) <= _MOST_MODELLED
    to_model = f"{plan.list_price / (known.get('karpenterModel') or karpenter_model(problem)):.3f}" if modelled else "-"
    sizes = f"{len(problem.pods):7}{len(plan.nodes):7}"
    own = f"{plan.list_price:10.3f}{to_bound:9.3f}{to_model:>9}{seconds:8.3f}"
    print(f"{path.stem:16}{sizes}{own}{old_price:15.3f}{old_seconds:8.3f}", flush=True)
    return Result(plan.list_price, seconds, seconds / old_seconds, to_bound if known else None)


def _figures(results: dict[str, Result], *, priced: bool) -> Iterator[tuple[str, float, float]]:
    for name in (each for each in results if each not in _PRICES):
        yield f"CPU of {name} / the release's", results[name].to_release, _TO_RELEASE
    if ratios := [each.to_bound for each in results.values() if each.to_bound]:
        yield "mean price / bound", fmean(ratios), _MEAN
        yield "worst price / bound", max(ratios), _WORST
    if _PRICES.keys() <= results.keys():
        yield "time of scale-50k / scale-10k", results["scale-50k"].seconds / results["scale-10k"].seconds, _GROWTH
        for name, target in _PRICES.items() if priced else ():
            yield f"price of {name}", results[name].price, target


if __name__ == "__main__":
    sys.exit(main())
