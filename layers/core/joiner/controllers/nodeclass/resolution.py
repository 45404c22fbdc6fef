"""What a class's look-ups have in common, and what keeps slow or failing ones from using up an invocation."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

from joiner.api.clock import Deadline, until
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.aws import discovery
from joiner.aws.errors import AwsError, OutOfTime
from joiner.kube.errors import KubeError
from joiner.runtime.context import Context

# Of the time that the invocation had left at its first look-up.
_SHARE_OF_ALL, _SHARE_OF_ONE = 0.6, 0.3
_LONGEST_FOR_ONE = 30
_SLOW_SECONDS = 2
_FIRST_WAIT = 5
_REMEMBERED_SECONDS = 600


class Unresolved(Exception):
    """AWS answered, and what the class asks for is not there."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Found(NamedTuple):
    value: Any
    note: str = ""


class Lookup(NamedTuple):
    condition: str
    status_field: str
    find: Callable[[Context, EC2NodeClass], Found]


def require(reason: str, field: str, terms: Iterable[discovery.Term], found: Iterable[str]) -> None:
    ids = set(found)
    if absent := sorted({term.id for term in terms if term.id} - ids):
        raise Unresolved(reason, f"spec.{field} name {', '.join(absent)}, which EC2 does not have")
    if not ids:
        raise Unresolved(reason, f"spec.{field} match nothing")


class _Failure(NamedTuple):
    error: Unresolved | AwsError
    in_a_row: int
    retry_at: float


def deadline_for_a_class(ctx: Context) -> Deadline:
    now = ctx.clock.time()
    began = ctx.cache.fetch(("first-look-up", ctx.deadline), ctx.seconds_left(), lambda: now)
    had = ctx.deadline.at - began
    return Deadline(min(began + had * _SHARE_OF_ALL, now + min(had * _SHARE_OF_ONE, _LONGEST_FOR_ONE)), ctx.clock)


def wait_after(in_a_row: int, took: float, longest: float) -> float:
    """One quick failure is tried again at once: what the class selects is often made a moment after it."""
    if took >= _SLOW_SECONDS:
        return longest
    return min(_FIRST_WAIT * 2.0 ** min(in_a_row - 2, 10), longest) if in_a_row > 1 else 0


def _by(deadline: Deadline, find: Callable[[], Found]) -> Found:
    try:
        with until(deadline):
            return find()
    except KubeError as error:
        # Some look-ups read the cluster too.
        if deadline.passed():
            raise OutOfTime("OutOfTime", str(error)) from error
        raise


def look_up(ctx: Context, key: Hashable, find: Callable[[], Found], deadline: Deadline) -> Found:
    """The kept answer or failure, or else a new one."""
    # A little short, or what one sweep keeps would outlast the start of the next.
    seconds = ctx.settings.discovery_cache_seconds * 0.9
    began = ctx.clock.time()
    last: _Failure | None = ctx.cache.get(("failed", key))
    if last and began < last.retry_at:
        raise last.error.with_traceback(None)
    try:
        found = ctx.cache.fetch(key, seconds, partial(_by, deadline, find))
    except (Unresolved, AwsError) as error:
        took = ctx.clock.time() - began
        # That others had used up the time is not held against this one.
        if took >= _SLOW_SECONDS or not isinstance(error, OutOfTime):
            in_a_row = last.in_a_row + 1 if last else 1
            failure = _Failure(error, in_a_row, began + wait_after(in_a_row, took, seconds))
            ctx.cache.put(("failed", key), failure, _REMEMBERED_SECONDS)
        raise
    ctx.cache.drop(("failed", key))
    return found
