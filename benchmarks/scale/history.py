"""The changes to generated pods, merged into the real server's watch in the order of their resource versions."""

import json
from collections.abc import Callable, Iterable, Iterator

from joiner.api.base import Json

# A pod is created, bound and reported on by its kubelet three times. Its end takes four writes too.
_BIRTH = ("ADDED", *["MODIFIED"] * 4)
_END = (*["MODIFIED"] * 3, "DELETED")
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}


class History:
    def __init__(self, next_version: Callable[[], int]) -> None:
        """`next_version` takes one from the real etcd, so that no real write has it."""
        self._next_version, self._oldest = next_version, 0
        self._events: list[tuple[int, bytes]] = []

    def expire(self) -> None:
        self._oldest, self._events = self._next_version(), []

    def replace(self, old: Json, new: Json) -> Json:
        """Returns the new pod as it is stored."""
        for kind, pod in (*((each, old) for each in _END), *((each, new) for each in _BIRTH)):
            version = self._next_version()
            stored = pod | {"metadata": pod["metadata"] | {"resourceVersion": str(version)}}
            self._events.append((version, _line({"type": kind, "object": stored})))
        return stored

    def merged(self, after: int, real: Iterable[bytes]) -> Iterator[bytes]:
        """A generated event waits for the next real one, since an earlier real one may be on its way."""
        if after < self._oldest:
            yield _line(_EXPIRED)
            return
        for line in real:
            version = int(json.loads(line)["object"].get("metadata", {}).get("resourceVersion", after))
            yield from (event for written, event in self._events if after < written < version)
            yield line
            after = version


def _line(event: Json) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode() + b"\n"
