"""The first release's scheduler, in a process of its own, for times to be held against."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.releases import FIRST_RELEASE, checkout

# In that release's own names.
_PROGRAM = """
import gc, json, statistics, sys, time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from joiner.cluster import demand
from joiner.scheduling.solver import solve
from joiner_cli.manifests.reader import read
from joiner_cli.offline.snapshot import snapshot_of
from joiner_cli.supply import catalog_of

path, prices, runs = sys.argv[1:]
times = []
for _ in range(int(runs)):
    snapshot = snapshot_of(read([path]), catalog_of(Path(prices) if prices else None), datetime.now(UTC))
    problem = demand.problem(snapshot, timedelta())
    gc.collect()
    started = time.process_time()
    plan = solve(problem)
    times.append(time.process_time() - started)
print(json.dumps([plan.price, statistics.median(times)]))
"""


class Release:
    name = FIRST_RELEASE

    def __init__(self, scratch: Path) -> None:
        self._root = checkout(FIRST_RELEASE, scratch / "release")

    def solve(self, workload: Path, prices: Path | None, runs: int) -> tuple[float, float]:
        """The plan's price, and the median of its CPU seconds."""
        path = os.pathsep.join(str(self._root / each) for each in ("layers/core", "cli"))
        command = [sys.executable, "-c", _PROGRAM, str(workload), str(prices or ""), str(runs)]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.PIPE, check=True)
        price, seconds = json.loads(done.stdout)
        return price, seconds
