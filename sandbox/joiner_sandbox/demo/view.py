"""Shows the demo: redrawn in place on a terminal, and as a line for each change anywhere else."""

import time
from typing import Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from joiner_sandbox.demo.observer import Snapshot

_STAGE_STYLES = {"Initialized": "green", "Terminating": "red"}


class View:
    """One step of the demo. Its last state stays on the screen."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False) if console.is_interactive else None
        self._started = time.monotonic()
        self._last: Snapshot | None = None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        elif self._last and self._last.machines:
            self._console.print(_machines(self._last), width=120)

    def show(self, snapshot: Snapshot) -> None:
        line = Text(f"{time.monotonic() - self._started:5.1f} s  {_totals(snapshot)}")
        if self._live:
            parts: list[RenderableType] = [line, _machines(snapshot)] if snapshot.machines else [line]
            self._live.update(Group(*parts), refresh=True)
        elif self._last is None or _totals(self._last) != _totals(snapshot):
            self._console.print(line, soft_wrap=True)
        self._last = snapshot


def _totals(snapshot: Snapshot) -> str:
    return (
        f"pods {snapshot.pending:2} pending {snapshot.running:2} running | claims {snapshot.claims} | "
        f"instances {len(snapshot.machines)} | ${snapshot.price:.3f}/hour"
    )


def _machines(snapshot: Snapshot) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=0)
    for heading in ("NodeClaim", "Type", "Zone", "Capacity", "State"):
        table.add_column(heading, no_wrap=True)
    for heading in ("Pods", "$/hour"):
        table.add_column(heading, justify="right")
    for each in snapshot.machines:
        stage = Text(each.stage, _STAGE_STYLES.get(each.stage, "yellow"))
        name = each.claim or each.instance
        table.add_row(
            name, each.instance_type, each.zone, each.capacity_type, stage, str(each.pods), f"{each.price:.4f}"
        )
    return table
