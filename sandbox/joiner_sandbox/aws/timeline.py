"""What AWS does in its own time: state changes, and telling listeners of them."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class Timeline:
    """Runs jobs in order on one thread, so that no listener is called while a service holds its lock."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._jobs: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._run, name="aws-timeline", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            thread, self._thread = self._thread, None
            self._changed.notify()
        if thread:
            thread.join(timeout=5)

    def after(self, seconds: float, job: Callable[[], object]) -> None:
        with self._changed:
            heapq.heappush(self._jobs, (time.monotonic() + seconds, next(self._order), job))
            self._changed.notify()

    def clear(self) -> None:
        with self._changed:
            self._jobs.clear()

    def _run(self) -> None:
        while job := self._next():
            try:
                job()
            except Exception:
                log.exception("A listener of the sandbox's AWS failed")

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            while self._thread is threading.current_thread():
                wait = self._jobs[0][0] - time.monotonic() if self._jobs else None
                if wait is not None and wait <= 0:
                    return heapq.heappop(self._jobs)[2]
                self._changed.wait(wait)
            return None


class Topic(Generic[T]):
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.listeners: list[Callable[[T], object]] = []

    def publish(self, value: T) -> None:
        for listener in self.listeners:
            self._timeline.after(0, partial(listener, value))
