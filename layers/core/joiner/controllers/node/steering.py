"""Lets pods onto a reserved node, and changes whom it waits for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from heapq import nlargest

from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.reservation import NO_RESERVATION, Reservation, Seat, is_steered, reserved_taint
from joiner.kube import writes
from joiner.kube.errors import Busy, Conflict, KubeError, NotFound, Unanswered, Unreachable
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.runtime.recorder import publish

_TRIES = 3
# For a last patch to time out, and to write down how far the patches came.
_CLOSING_SECONDS = 7
# Fewer are seldom stranded, and should not wait for a dry run.
_PODS_WORTH_ASKING = 10
_MOST_NAMESPACES_ASKED = 5
_DRY_RUN = "dry-run"
# For a webhook that hangs, and to plan afterwards.
_SECONDS_TO_ASK = 10
_ANSWER_CACHE_SECONDS = 60


@dataclass
class Steered:
    """By UID. A pod that is in neither set was refused, or there was no time for it."""

    admitted: set[str] = field(default_factory=set)
    # Bound or gone.
    settled: set[str] = field(default_factory=set)
    refusal: str | None = None


def steer(ctx: Context, claim: NodeClaim, pods: Sequence[Pod | Seat]) -> Steered:
    """Gives the pods the toleration of the claim's taint, side by side, until one is refused or time runs short."""
    result = Steered()

    def attempt(given: Pod | Seat) -> None:
        seat = Seat.of(given) if isinstance(given, Pod) else given
        if result.refusal or ctx.seconds_left() < _CLOSING_SECONDS:
            return
        try:
            pod = given if isinstance(given, Pod) else waiting_pod(ctx, seat)
            (result.admitted if _tolerate(ctx, claim.name, pod) else result.settled).add(seat.uid)
        except KubeError as error:
            if _is_refusal(error):
                result.refusal = f"pod {seat.key} could not be given its toleration: {error.message}"

    in_parallel(attempt, pods)
    if result.refusal:
        publish(ctx, claim, "SteeringRefused", f"Leaving the node to kube-scheduler, as {result.refusal}", warning=True)
    return result


def would_be_refused(ctx: Context, pods: Sequence[Pod]) -> bool:
    """Asks admission by dry runs, so that the plan for these pending pods can allow for kube-scheduler.

    A webhook may cover only some namespaces. A few refused pods among many are no reason to buy room for all.
    """
    if len(pods) < _PODS_WORTH_ASKING or ctx.seconds_left() <= _SECONDS_TO_ASK:
        return False
    taint, waiting = reserved_taint(_DRY_RUN), defaultdict(list)
    for pod in pods:
        if not any(each.tolerates(taint) for each in pod.spec.tolerations):
            waiting[pod.namespace].append(pod)

    def ask(namespace: str) -> bool | None:
        try:
            # A pod that has gone says nothing of the others.
            admitted = any(_tolerate(ctx, _DRY_RUN, pod, dry_run=True) for pod in waiting[namespace][:_TRIES])
        except KubeError as error:
            return _is_refusal(error)
        return False if admitted else None

    def answer(namespace: str) -> bool | None:
        return ctx.cache.fetch(("steering-refused", namespace), _ANSWER_CACHE_SECONDS, partial(ask, namespace))

    largest = nlargest(_MOST_NAMESPACES_ASKED, waiting, key=lambda namespace: len(waiting[namespace]))
    counts = Counter[bool | None]({False: len(pods) - sum(map(len, waiting.values()))})
    for namespace, refused in zip(largest, in_parallel(answer, largest), strict=True):
        counts[refused] += len(waiting[namespace])
    return counts[True] >= _PODS_WORTH_ASKING or counts[True] > counts[False]


def _is_refusal(error: KubeError) -> bool:
    """A webhook that hangs refuses as surely as one that answers."""
    return isinstance(error, Unanswered) or not isinstance(error, Busy | Conflict | Unreachable)


def waiting_pod(ctx: Context, seat: Seat) -> Pod | None:
    """None once it is bound, wherever that is, or gone."""
    pod = ctx.kube.get(Pod, seat.name, seat.namespace)
    if pod is None or pod.metadata.uid != seat.uid or pod.spec.node_name or pod.deleting or pod.finished:
        return None
    return pod


def _tolerate(ctx: Context, claim: str, pod: Pod | None, *, dry_run: bool = False) -> bool:
    if pod is None or is_steered(pod, claim):
        return pod is not None
    try:
        writes.add_toleration(ctx.kube, pod, reserved_taint(claim), dry_run=dry_run)
    except NotFound:
        return False
    except (Busy, Unreachable):
        raise
    except KubeError:
        # A patch that no longer suits the pod, or meets its namesake, fails with the same status as a refusal.
        current = waiting_pod(ctx, Seat.of(pod))
        if current and current.spec == pod.spec:
            raise
        return _tolerate(ctx, claim, current, dry_run=dry_run)
    return True


def write_reservation(ctx: Context, claim: NodeClaim, reservation: Reservation | None) -> NodeClaim:
    """Raises Conflict unless `claim` is current."""
    return ctx.kube.patch(claim, {"metadata": reservation.metadata() if reservation else NO_RESERVATION}, locked=True)


def amend_reservation(
    ctx: Context, claim: NodeClaim, change: Callable[[Reservation | None], Reservation | None]
) -> NodeClaim:
    """For a writer other than the claim's own step, which it should wake afterwards."""
    for _ in range(_TRIES):
        before = Reservation.if_readable(claim)
        try:
            return claim if (after := change(before)) == before else write_reservation(ctx, claim, after)
        except Conflict:
            if (current := ctx.kube.get(NodeClaim, claim.name)) is None:
                raise NotFound(404, f"NodeClaim {claim.name} is gone") from None
            claim = current
    raise Conflict(409, f"NodeClaim {claim.name} keeps changing")
