"""Measures the peak memory and CPU of `joiner plan` on a cluster's dump. Exits with 1 if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.dumps import cluster
from benchmarks.scale.figures import Figure
from joiner_sandbox.isolation import child_environment

# The file's suffix, and whether it is piped in.
_ROWS = {"yaml": (".yaml", False), "json": (".json", False), "stdin": (".yaml", True)}
_COMMAND = [sys.executable, "-c", "from joiner_cli.main import main; main()", "plan", "-o", "json", "-f"]
# The targets are for this many.
_NODES = 1000


class Run(NamedTuple):
    cpu: float
    megabytes: float


def plan(dump: Path, piped: bool) -> Run:
    report = dump.with_name("plan.json")
    cat = subprocess.Popen(["cat", dump], stdout=subprocess.PIPE) if piped else None
    with report.open("w") as output:
        command = [*_COMMAND, "-" if cat else str(dump)]
        joiner = subprocess.Popen(command, stdin=cat.stdout if cat else None, stdout=output, env=child_environment({}))
    _, status, used = os.wait4(joiner.pid, 0)
    joiner.returncode = os.waitstatus_to_exitcode(status)
    if cat:
        cat.communicate()
    if joiner.returncode:
        raise SystemExit(f"joiner plan failed on {dump.name}")
    planned = json.loads(report.read_text())
    placed = sum(len(each["pods"]) for each in planned["nodes"] + planned["existingNodes"])
    if placed != cluster.WAITING_PODS:
        raise SystemExit(f"joiner plan placed {placed} of {cluster.WAITING_PODS} waiting pods")
    return Run(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)


def figures(folder: Path, nodes: int, suffix: str, piped: bool) -> Iterator[Figure]:
    runs = []
    for count in (nodes // 10, nodes):
        dump = folder / f"{count}{suffix}"
        if not dump.exists():
            cluster.write(dump, count)
        runs.append(run := plan(dump, piped))
        what = f"{count:,} nodes, {count * cluster.PODS_PER_NODE:,} pods, {dump.stat().st_size / 1e6:,.0f} MB"
        yield Figure(f"{what}: CPU", run.cpu, "s")
        yield Figure(f"{what}: peak memory", run.megabytes, "MB", 600 if count <= _NODES else None)
    yield Figure("CPU / that for a tenth of the nodes", runs[1].cpu / runs[0].cpu, most=11)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dumps", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(_ROWS)}; by default all")
    parser.add_argument("--nodes", type=int, default=_NODES, help="in the larger dump")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(_ROWS):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(_ROWS)}")
    missed = False
    with TemporaryDirectory() as folder:
        for name in options.rows or _ROWS:
            print(name, flush=True)
            for figure in figures(Path(folder), options.nodes, *_ROWS[name]):
                print(figure, flush=True)
                missed |= figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
