"""Measures Joiner's speed, memory, calls and cost in the sandbox. Exits with 1 if a target is missed."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.scale import burst, cost, joining, latency, provisioning, sweeps
from benchmarks.scale.rig import started
from joiner_sandbox.isolation import isolate_this_process

# The bursts are last, because clearing their nodes away takes longer than stopping the sandbox.
_ROWS = {
    "warm": provisioning.warm,
    "cold": provisioning.cold,
    "sweep": sweeps.growth,
    "huge": sweeps.turns,
    "cost": cost.month,
    "latency": latency.latency,
    "burst": burst.burst,
    "joining": joining.joining,
}
_SIZED = {"burst": burst.burst, "joining": joining.joining}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(_ROWS)}; by default all")
    parser.add_argument("--profile", type=Path, metavar="DIR", help="also write profiles there, for `python -m pstats`")
    parser.add_argument("--nodes", type=int, default=burst.NODES, help=f"the size of {' and '.join(_SIZED)}")
    options = parser.parse_args()
    if options.nodes < 1:
        parser.error("--nodes must be at least 1")
    if unknown := set(options.rows) - set(_ROWS):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(_ROWS)}")
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)
    isolate_this_process()
    missed = False
    with started(options.profile and options.profile.resolve()) as rig:
        for name in (name for name in _ROWS if name in (options.rows or _ROWS)):
            print(name, flush=True)
            for figure in _SIZED[name](rig, options.nodes) if name in _SIZED else _ROWS[name](rig):
                print(figure, flush=True)
                missed |= figure.missed
            print(f"  (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
