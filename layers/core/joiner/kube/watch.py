"""The cluster's pods, kept between invocations and brought up to date by a short watch.

A watch never says that it has caught up. Bookmarks come on the server's timer, a second or two later, and a quiet
stream may be a lagging cache. So each read first writes a barrier, a new value in an annotation of the shim's pod.
Changes to pods arrive in the order of their resource versions, on every API server, so whatever was written before
the barrier has arrived once the barrier has. On any doubt the pods are listed.
"""

import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

import msgspec

from joiner.api import labels
from joiner.api.clock import Clock, Deadline
from joiner.api.ids import RANDOM_IDS
from joiner.api.installation import NAMESPACE
from joiner.api.k8s.pod import Pod
from joiner.kube.client import Kube
from joiner.kube.errors import KubeError, OutOfTime, error_for
from joiner.kube.pages import Listing
from joiner.kube.partial import shallow
from joiner.kube.writes import annotate_briefly
from joiner.scheduling.residents import ClusterPods

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_EXPIRED = 410
_LONGEST_WATCH_SECONDS = 5
# However well the watch does, a fault in it or in the server's cache lasts no longer than this.
_LIST_EVERY_SECONDS = 3600
# Events are not compressed, so beyond some share of the pods a list is cheaper.
_PODS_FOR_AN_EVENT = 5
_FEWEST_EVENTS = 200
# The share of pods that may be in memory twice, as listed and as watched.
_MOST_OUTDATED = 0.05
# How long only to list, after each of a run of failures.
_PAUSES_SECONDS = (0, 60, 300, 600)


class Read(NamedTuple):
    pods: Sequence[Pod]
    # Empty if they were watched.
    why_listed: str = ""


class _Annotations(msgspec.Struct):
    barrier: str = msgspec.field(default="", name=labels.WATCH_BARRIER)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str
    uid: str
    resource_version: str
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Change(NamedTuple):
    """One write of one pod."""

    version: int
    uid: str
    # The shim's pod keeps its uid in a restored etcd, where another barrier may get the same version.
    barrier: str


class _Known(NamedTuple):
    pods: ClusterPods
    newest: _Change
    shim: Pod
    listed_at: float


class PodWatch:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._known: _Known | None = None
        self._why_unknown = "the function is cold"
        self._failures, self._paused_until = 0, 0.0
        # How many pods have changed since the client last let go of those that it had listed.
        self._outdated = 0

    def read(self, kube: Kube, until: Deadline) -> Read:
        """The unfinished pods at one moment since this call began, in the order of their keys."""
        with self._lock:
            if why := self._why_not_watch() or self._catch_up(kube, until):
                return Read(self._list(kube, until), why)
            assert self._known
            return Read(self._known.pods)

    def _why_not_watch(self) -> str:
        now = self._clock.time()
        if self._known is None:
            return self._why_unknown
        if not 0 <= now - self._known.listed_at < _LIST_EVERY_SECONDS:
            return "the last list is an hour old"
        return "the last watches failed" if now < self._paused_until else ""

    def _list(self, kube: Kube, until: Deadline) -> Sequence[Pod]:
        self._known, self._why_unknown = None, "the last list failed"
        pods = ClusterPods.by_key(kube.list(Pod, fields=UNFINISHED, keep=True, until=until))
        self._why_unknown = "the shim has no pod"
        if shim := _shim_among(pods):
            self._known = _Known(pods, max(map(_last_change, pods)), shim, self._clock.time())
        return pods

    def _catch_up(self, kube: Kube, until: Deadline) -> str:
        """Returns why it could not, and has then changed nothing."""
        assert self._known
        known = self._known
        try:
            barrier = _write_barrier(kube, known.shim)
            if not 0 < known.newest.version < barrier.version:
                raise KubeError(0, "resource versions have not risen")
            end = until.within(_LONGEST_WATCH_SECONDS)
            most = max(len(known.pods) // _PODS_FOR_AN_EVENT, _FEWEST_EVENTS)
            # From just before, to see that change again: a restored etcd gives the same versions to other writes.
            with closing(kube.watch(Pod, UNFINISHED, str(known.newest.version - 1), end)) as lines:
                changed = _parsed(_between(lines, known.newest, barrier, most), known.pods)
        except OutOfTime:
            # A list would fare no better, and what is known still serves the next try.
            raise
        except KubeError as error:
            # A function that is seldom called often finds its version expired, and learns that at once.
            if error.status != _EXPIRED:
                pause = _PAUSES_SECONDS[min(self._failures, len(_PAUSES_SECONDS) - 1)]
                self._failures, self._paused_until = self._failures + 1, self._clock.time() + pause
            if until.passed():
                raise OutOfTime(0, f"the time ran out while watching the pods: {error}") from error
            return str(error)
        # Of two, as in a rollout, the one that has just come is to stay.
        shim = _shim_among(filter(None, changed.values())) or known.shim
        self._known, self._failures = _Known(known.pods.after(changed), barrier, shim, known.listed_at), 0
        self._outdated += len(changed)
        if self._outdated > len(known.pods) * _MOST_OUTDATED:
            kube.keep_only(Pod, self._known.pods)
            self._outdated = 0
        return ""


def _shim_among(pods: Iterable[Pod]) -> Pod | None:
    shims = [pod for pod in pods if labels.SHIM in pod.metadata.labels and pod.namespace == NAMESPACE]
    return min(shims, key=lambda pod: pod.deleting, default=None)


def _change(version: str, uid: str, barrier: str) -> _Change:
    """Versions are etcd's revisions. One of another form becomes 0, which proves nothing."""
    return _Change(int(version) if version.isdecimal() else 0, uid, barrier)


def _last_change(pod: Pod) -> _Change:
    return _change(pod.metadata.resource_version, pod.metadata.uid, pod.annotations.get(labels.WATCH_BARRIER, ""))


def _write_barrier(kube: Kube, shim: Pod) -> _Change:
    value = RANDOM_IDS.revision()
    written = annotate_briefly(kube, shim, {labels.WATCH_BARRIER: value}, locked=False)
    if written.annotations.get(labels.WATCH_BARRIER) != value:
        # A patch that changes nothing answers with the version of an earlier write.
        raise KubeError(0, "admission has removed the barrier")
    return _last_change(written)


def _between(lines: Generator[bytes, None, None], first: _Change, last: _Change, most: int) -> dict[str, bytes | None]:
    """By key, what each pod that changed was at `last`. None for one that has gone or finished."""
    changed: dict[str, bytes | None] = {}
    reached = 0
    for count, line in enumerate(lines):
        event, metadata = _decode(line)
        change = _change(metadata.resource_version, metadata.uid, metadata.annotations.barrier)
        if change.version <= reached or (count == 0 and change != first):
            raise KubeError(0, "the watch tells another history")
        if count > 0:
            changed[f"{metadata.namespace}/{metadata.name}"] = None if event.type == "DELETED" else bytes(event.object)
        if change == last:
            return changed
        if change.version >= last.version:
            raise KubeError(0, "the watch has left out the barrier")
        if count > most:
            raise KubeError(0, f"there are more than {most} changes")
        reached = change.version
    raise KubeError(0, "the watch ended before the barrier")


def _decode(line: bytes) -> tuple[_Event, _Metadata]:
    try:
        try:
            event = msgspec.json.decode(line, type=_Event)
        except RecursionError:
            event = msgspec.json.decode(shallow(line), type=_Event)
        if event.type in ("ADDED", "MODIFIED", "DELETED"):
            return event, msgspec.json.decode(event.object, type=_Object).metadata
        status = msgspec.json.decode(event.object, type=_Status)
    except (msgspec.DecodeError, RecursionError) as error:
        raise KubeError(0, f"the reply is not a watch of pods: {error}") from error
    raise error_for(status.code, status.message or f"the watch sent {event.type}", write=False)


def _parsed(changed: dict[str, bytes | None], before: ClusterPods) -> dict[str, Pod | None]:
    listing = Listing(Pod, {}, None)
    for pod in filter(None, map(before.find, changed)):
        listing.replicas.remember(pod)
    return {key: listing.read(data) if data else None for key, data in changed.items()}
