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


# The adapters begin no call after it, and wait for no answer beyond it.
CALLS_END: ContextVar[Deadline | None] = ContextVar("calls_end", default=None)


@contextmanager
def until(deadline: Deadline) -> Iterator[None]:
    """After this time, calls to AWS and the API server raise OutOfTime, between pages and retries too."""
    outer = CALLS_END.get()
    token = CALLS_END.set(outer if outer and outer.at < deadline.at else deadline)
    try:
        yield
    finally:
        CALLS_END.reset(token)
