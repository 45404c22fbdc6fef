"""A function in a new interpreter of its own, with the role and environment that the stack gives it."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.scale.rig import Rig
from joiner_sandbox.aws.calls import Call
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.processes import tail

_MEGABYTES_FOR_A_CORE = 1769


@dataclass(frozen=True)
class Run:
    """One invocation. `cpu` is Joiner's own; the rest of `wall` went on the simulated services, or on other work."""

    cpu: float
    wall: float
    megabytes: float
    # For each duty of a sweep, the seconds that it was given and those that it took.
    turns: dict[str, tuple[float, float]]
    calls: list[Call]
    # To the API server, by method and kind.
    requests: Counter[str]
    bytes_read: int
    bytes_logged: int

    @property
    def waited(self) -> float:
        return max(self.wall - self.cpu, 0)

    def count(self, service: str) -> int:
        return sum(call.service == service for call in self.calls)


class Function:
    def __init__(self, rig: Rig, name: str, *, released: bool = False) -> None:
        """If `released`, it runs the first release's code, on the same cluster and table."""
        self._rig, self.shape = rig, rig.sandbox.lambdas.find(name)
        self.log = rig.sandbox.directory / f"measured-{name}{'-released' * released}.log"
        env = child_environment(self.shape.variables) | rig.sandbox.cloud.credentials(self.shape.role)
        if released:
            env["PYTHONPATH"] = os.pathsep.join(str(rig.release / each) for each in ("layers/core", "functions"))
        ours, theirs = os.pipe()
        with self.log.open("w") as log:
            # -P, or the modules beside the worker would shadow others.
            command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), name, str(theirs)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, pass_fds=[theirs], text=True
            )
        os.close(theirs)
        self._reports = os.fdopen(ours)
        # Of the interpreter's start and the handler's imports.
        self.start_cpu: float = self._report()["cpu"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._reports.close()

    @property
    def share(self) -> float:
        """Of a core, on Lambda. Python uses no more than one."""
        return min(self.shape.memory / _MEGABYTES_FOR_A_CORE, 1)

    def on_lambda(self, run: Run) -> float:
        """The seconds that the run would take with that share."""
        return run.cpu / self.share + run.waited

    def invoke(self, event: Any, *, seconds: float | None = None, idle: float = 0, profile: str | None = None) -> Run:
        """As if `idle` seconds had passed since the last. The deadline is not enforced, so an overrun is measured."""
        cloud, api, folder = self._rig.sandbox.cloud, self._rig.api, self._rig.profiles
        cloud.calls.clear()
        api.forget_traffic()
        logged = self.log.stat().st_size
        path = str(folder / f"{profile}.prof") if profile and folder else None
        request = {"event": event, "seconds": seconds or self.shape.timeout, "idle": idle, "profile": path}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        report = self._report()
        if (report.pop("result") or {}).get("batchItemFailures"):
            raise SystemExit(f"{self.shape.name} failed:\n{tail(self.log)}")
        return Run(
            **report,
            calls=[call for call in cloud.calls if call.role == self.shape.role],
            requests=api.requests.copy(),
            bytes_read=api.bytes_sent,
            bytes_logged=self.log.stat().st_size - logged,
        )

    def profile(self, event: Any, name: str, idle: float = 0) -> None:
        """An invocation of its own, as profiling would spoil the figures. Only with --profile."""
        if self._rig.profiles:
            self.invoke(event, seconds=900, idle=idle, profile=name)

    def _report(self) -> dict[str, Any]:
        if not (line := self._reports.readline()):
            raise SystemExit(f"{self.shape.name} stopped:\n{tail(self.log)}")
        return dict(json.loads(line))
