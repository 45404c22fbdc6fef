"""The only place that reads the time, so that a test can give the controllers a clock that jumps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> datetime: ...

    def time(self) -> float:
        """Seconds since the epoch."""

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    """Wall time: deadlines are stored for other invocations, and the monotonic clock may stop while Lambda freezes."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


SYSTEM_CLOCK = SystemClock()


@dataclass(frozen=True)
class Deadline:
    """When work must stop, in seconds since the epoch. Code that is given one needs no clock."""

    at: float
    clock: Clock

    @classmethod
    def after(cls, seconds: float, clock: Clock = SYSTEM_CLOCK) -> "Deadline":
        return cls(clock.time() + seconds, clock)

    def seconds_left(self) -> float:
        return self.at - self.clock.time()

    def passed(self) -> bool:
        return self.clock.time() >= self.at

    def within(self, seconds: float) -> "Deadline":
        """So long from now, unless this deadline comes first."""
        return Deadline(min(self.at, self.clock.time() + seconds), self.clock)

    def earlier_by(self, seconds: float) -> "Deadline":
        return Deadline(self.at - seconds, self.clock)


class Pace:
    """For steps that cannot be cut short. Each is expected to take as long as the longest before it."""

    def __init__(self, deadline: Deadline | None) -> None:
        self._deadline, self._longest = deadline, 0.0
        self._last: float | None = None

    def has_time(self) -> bool:
        """Asked before each step. The first is always taken, so that work goes on however late it is."""
        if self._deadline is None:
            return True
        last, self._last = self._last, (left := self._deadline.seconds_left())
        if last is None:
            return True
        self._longest = max(self._longest, last - left)
        return left > self._longest


# The adapters begin no call after it, and wait for no answer beyond it.
CALLS_END: ContextVar[Deadline | None] = ContextVar("calls_end", default=None)


@contextmanager
def until(deadline: Deadline) -> Iterator[None]:
    """After this time, calls to AWS and the API server raise OutOfTime. One under way gets no answer."""
    outer = CALLS_END.get()
    token = CALLS_END.set(outer if outer and outer.at < deadline.at else deadline)
    try:
        yield
    finally:
        CALLS_END.reset(token)
