"""The CPU time of the sandbox's processes, told apart by the log that each writes to."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN = ("provision", "lifecycle", "interruption", "sweep", "shim")
_last_seen: dict[Path, tuple[str, float]] = {}


def cpu_seconds() -> dict[str, float]:
    """`stand-ins` is this process, which plays AWS, Lambda and the kubelets. One that has ended counts as last seen."""
    for process in _descendants(Path("/proc/self")):
        with suppress(OSError):
            user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
            name = (process / "fd/1").readlink().stem
            seconds = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
            _last_seen[process] = name if name in OWN else "kubernetes", seconds
    spent = defaultdict(float, {"stand-ins": time.process_time()})
    for name, seconds in _last_seen.values():
        spent[name] += seconds
    return spent


def _descendants(process: Path) -> Iterator[Path]:
    with suppress(OSError):
        for thread in (process / "task").iterdir():
            with suppress(OSError):
                for pid in (thread / "children").read_text().split():
                    yield Path("/proc", pid)
                    yield from _descendants(Path("/proc", pid))
