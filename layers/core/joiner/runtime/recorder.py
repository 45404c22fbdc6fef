"""Writes down what happened: in the log, which outlives the node, in events and conditions, and in metrics.

Steps are repeated and invocations race, so a counter keeps what it has counted.
"""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from joiner.api import metrics
from joiner.api.base import Condition, Conditioned, KubeObject, condition, merge_conditions
from joiner.api.clock import Deadline, until
from joiner.api.nodeclaim import NodeClaim
from joiner.aws.errors import AwsError
from joiner.kube import writes
from joiner.kube.errors import KubeError, Refused, Unanswered
from joiner.runtime.context import Context
from joiner.store.metrics import Counted
from joiner.store.table import UnknownVersion

_REPEAT_AFTER_SECONDS = 600
_STAGES = ("Launched", "Registered", "Initialized")
_REMEMBERED_FOR = timedelta(days=30)
# Alarms depend on these counts, so they get more time than the history.
_LONGEST_COUNT_SECONDS = 8
_SECONDS_WITHOUT_A_SLOW_TABLE = 20
_TABLE_OUTLASTED = "slow-table"
WRITE_REFUSED = "WriteRefused"
# A webhook that hangs for longer than the client waits stops a write as surely as one that denies it.
NOT_ADMITTED = (Refused, Unanswered)

T = TypeVar("T", bound=KubeObject)
R = TypeVar("R")


def publish(
    ctx: Context, obj: KubeObject, reason: str, message: str, *, warning: bool = False, **fields: object
) -> None:
    said = ("published", obj.metadata.uid, reason, message)
    if ctx.cache.get(said):
        return
    ctx.cache.put(said, True, _REPEAT_AFTER_SECONDS)
    write = ctx.log.warning if warning else ctx.log.info
    write(message, decision=reason, kind=obj.KIND, object=obj.key, **fields)
    if ctx.read_only:
        return
    try:
        writes.publish(ctx.kube, obj, reason, message, warning=warning, now=ctx.now())
        if isinstance(obj, NodeClaim) and (node := obj.status.node_name):
            writes.publish(ctx.kube, obj, reason, message, warning=warning, now=ctx.now(), on_node=node)
    except KubeError as error:
        ctx.log.warning("Could not publish an event", object=obj.key, cause=str(error))


def write_conditions(ctx: Context, obj: T, known: Conditioned, wanted: Iterable[Condition], **status: object) -> T:
    """Writes the whole list, if it differs from that of the status `known`. Raises Conflict unless `obj` is current."""
    conditions = tuple(wanted)
    if conditions == known.conditions and not status:
        return obj
    return ctx.kube.patch_status(obj, {**status, "conditions": [each.wire() for each in conditions]})


def update_conditions(ctx: Context, obj: T, known: Conditioned, *changes: Condition, renew: bool = False) -> T:
    """Keeps the other conditions. With `renew`, a transition time moves even if the status does not."""
    renewed = {each.type for each in changes} if renew else set()
    kept = [each for each in known.conditions if each.type not in renewed]
    return write_conditions(ctx, obj, known, merge_conditions(kept, changes, ctx.now(), obj.metadata.generation))


def set_conditions(ctx: Context, claim: NodeClaim, *changes: Condition, **status: object) -> NodeClaim:
    """Keeps Ready in step, and writes the `status` fields given. Raises Conflict unless `claim` is current."""
    now, generation = ctx.now(), claim.metadata.generation
    merged = merge_conditions(claim.status.conditions, changes, now, generation)
    by_type = {each.type: each for each in merged}
    missing = next((stage for stage in _STAGES if stage not in by_type or by_type[stage].status != "True"), None)
    if missing is None:
        ready = condition("Ready", True)
    else:
        failed = missing in by_type and by_type[missing].status == "False"
        ready = condition("Ready", False if failed else None, f"Not{missing}")
    return write_conditions(ctx, claim, claim.status, merge_conditions(merged, [ready], now, generation), **status)


def count_once(ctx: Context, metric: metrics.Metric, thing: str) -> None:
    """`thing` is an id that is never used again, such as a uid or an instance's id."""
    record = Counted(key=f"{metric}/{thing}", expires=ctx.now() + _REMEMBERED_FOR)
    if briefly(ctx, _LONGEST_COUNT_SECONDS, "Could not count", record.key, lambda: ctx.table.swap(record)):
        ctx.metric(metric, 1)


def briefly(ctx: Context, seconds: float, failure: str, thing: str, write: Callable[[], R]) -> R | None:
    """For a write to the table that must not hold up the work that it records. None if it was not made."""
    if (ctx.cache.get(_TABLE_OUTLASTED) or 0) >= seconds:
        return None
    deadline = Deadline.after(seconds, ctx.clock)
    try:
        with until(deadline):
            return write()
    except (AwsError, UnknownVersion) as error:
        ctx.log.warning(failure, thing=thing, error=str(error))
        if deadline.passed():
            # Or each step of a drain would wait as long again.
            ctx.cache.put(_TABLE_OUTLASTED, seconds, _SECONDS_WITHOUT_A_SLOW_TABLE)
        return None


def report_refusal(ctx: Context, claim: NodeClaim, error: Refused | Unanswered) -> str:
    """Returns the cause, for a condition."""
    if isinstance(error, Refused):
        why = f"the cluster refused a write: {error.message}"
        ctx.metric(metrics.WRITES_REFUSED, 1)
    else:
        why = "the API server did not answer a write, as when an admission webhook hangs"
    publish(ctx, claim, WRITE_REFUSED, f"Held up, as {why}", warning=True)
    return why
