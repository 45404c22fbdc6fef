"""What an API server remembers of each kind's writes, for watches that resume."""

from collections import defaultdict, deque
from typing import NamedTuple

from tests.support.fakes.objects import key_of

# The real cache grows so as to hold all that is younger, and never shrinks below so many.
_FRESH_SECONDS = 75
_FEWEST = 100


class _Write(NamedTuple):
    version: int
    time: float
    old: dict | None
    new: dict | None


class WatchCache:
    """`lag` is how many of a kind's newest writes have yet to reach it."""

    def __init__(self, objects):
        self._objects, self.lag = objects, 0
        self.restart()
        objects.watchers.append(self._written)

    def restart(self):
        objects, started = self._objects, self._objects.version
        self._writes, self._forgotten = defaultdict(deque), defaultdict(lambda: started)
        self._latest = {(plural, key_of(obj)): obj for plural in objects.plurals() for obj in objects.all(plural)}

    def events(self, plural, after, selected):
        """An object that a write takes out of the selection is deleted as it last was, with that write's version."""
        if after < self._forgotten[plural]:
            message = f"too old resource version: {after} ({self._forgotten[plural]})"
            return [{"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": message}}]
        writes, found = list(self._writes[plural]), []
        for version, _, old, new in (each for each in writes[: max(len(writes) - self.lag, 0)] if each.version > after):
            was = old is not None and selected(old)
            if new is not None and selected(new):
                found.append({"type": "MODIFIED" if was else "ADDED", "object": new})
            elif was:
                metadata = old["metadata"] | {"resourceVersion": str(version)}
                found.append({"type": "DELETED", "object": old | {"metadata": metadata}})
        return found

    def _written(self, plural, obj, gone):
        key, now, writes = (plural, key_of(obj)), self._objects.clock.time(), self._writes[plural]
        old = self._latest.pop(key, None)
        if not gone:
            self._latest[key] = obj
        writes.append(_Write(int(obj["metadata"]["resourceVersion"]), now, old, None if gone else obj))
        while len(writes) > _FEWEST and writes[0].time < now - _FRESH_SECONDS:
            writes.popleft()
            self._forgotten[plural] = writes[0].version - 1
