"""Time that moves only when it is told to, and ids that are the same on every run."""

import random
import threading
from datetime import UTC, datetime

from joiner.api.base import timestamp

START = datetime(2027, 1, 4, 12, tzinfo=UTC)


class FakeClock:
    def __init__(self, start=START):
        self._seconds, self._lock = start.timestamp(), threading.Lock()

    def now(self):
        return datetime.fromtimestamp(self._seconds, UTC)

    def time(self):
        return self._seconds

    def sleep(self, seconds):
        if seconds < 0:
            raise ValueError("sleep length must be non-negative")
        with self._lock:
            self._seconds += seconds

    def stamp(self):
        """As Kubernetes writes the time."""
        return timestamp(self.now())


class SeededIds:
    def __init__(self, seed=0):
        self._random = random.Random(seed)
        self.jitter, self.whole_jitter = self._random.uniform, self._random.randint

    def new_id(self):
        return self._random.randbytes(16).hex()

    def name_suffix(self):
        return "".join(self._random.choices("bcdfghjklmnpqrstvwxz2456789", k=6))


class CountingClock(FakeClock):
    """Each look at it takes a second."""

    looks = 0

    def time(self):
        self.looks += 1
        return super().time() + self.looks
