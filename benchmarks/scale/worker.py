"""One execution environment that measures itself: a request on each line of input, a report on each of descriptor N.

Usage: python worker.py FUNCTION N. Its standard output is the function's log.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

_turns: dict[str, tuple[float, float]] = {}


def main(function: str, descriptor: int) -> None:
    handler = importlib.import_module(f"joiner_functions.{function}").handler
    # The first release keeps its duties elsewhere.
    if function == "sweep" and "joiner.dispatch.sweep" in sys.modules:
        duties: Any = importlib.import_module("joiner.dispatch.sweep")
        duties._DUTIES = tuple((name, _timed(name, duty), seconds) for name, duty, seconds in duties._DUTIES)
    with os.fdopen(descriptor, "w", buffering=1) as reports:
        print(json.dumps({"cpu": time.process_time()}), file=reports)
        for line in sys.stdin:
            print(json.dumps(_invoke(handler, **json.loads(line))), file=reports)


def _timed(name: str, duty: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(duty)
    def run(ctx: Any, snapshot: Any) -> Any:
        given, began = ctx.seconds_left(), time.monotonic()
        try:
            return duty(ctx, snapshot)
        finally:
            _turns[name.lstrip("_")] = given, time.monotonic() - began

    return run


def _invoke(
    handler: Callable[..., Any], event: Any, seconds: float, idle: float, profile: str | None
) -> dict[str, Any]:
    if idle:
        _age_cache(idle)
    deadline = time.time() + seconds
    context = SimpleNamespace(
        function_name="measured",
        memory_limit_in_mb=0,
        invoked_function_arn="",
        aws_request_id="00000000-0000-0000-0000-000000000000",
        get_remaining_time_in_millis=lambda: (deadline - time.time()) * 1000,
    )
    _turns.clear()
    cpu, wall = time.process_time(), time.monotonic()
    if profile:
        import cProfile

        with cProfile.Profile(time.thread_time) as profiler:
            result = handler(event, context)
        profiler.dump_stats(profile)
    else:
        result = handler(event, context)
    spent = {"cpu": time.process_time() - cpu, "wall": time.monotonic() - wall}
    sys.stdout.flush()
    return {**spent, "result": result, "megabytes": _peak_megabytes(), "turns": _turns}


def _age_cache(seconds: float) -> None:
    environment = sys.modules["joiner_functions.wiring"]._environment()
    # The first release has a tuple.
    cache = environment[-1] if isinstance(environment, tuple) else environment.cache
    cache._entries = {key: (until - seconds, value) for key, (until, value) in cache._entries.items()}


def _peak_megabytes() -> float:
    # Not `getrusage`, whose peak starts at that of the parent.
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
