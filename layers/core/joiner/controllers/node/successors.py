"""Removes a move's pods so that each one's successor goes to the node that was planned for it.

One invocation reserves the nodes and removes the pods. Until they are open again, the claim's only step is `follow`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from threading import Event

from joiner.api import labels
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.taints import Taint
from joiner.api.moves import Steering, Successor
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner.api.reservation import Seat
from joiner.controllers.node import reservations
from joiner.controllers.node.steering import waiting_pod
from joiner.disruption import steering
from joiner.kube import reads, writes
from joiner.kube.errors import Busy, Conflict, KubeError, NotFound
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.runtime.queues import RequeueAfter, wake_lifecycle, wake_provision
from joiner.runtime.recorder import NOT_ADMITTED, publish
from joiner.state.eviction import Deadlines

_SECONDS_TO_BEGIN = 15
_TRIES = 3
# A node with a nearer deadline has no time to wait for its turn.
_TIME_TO_SPARE = timedelta(minutes=2)
_MOST_UNMANAGED_NODES = 10
_SOON = RequeueAfter(1)


def steer_away(
    ctx: Context, claim: NodeClaim, node: Node, pods: Sequence[Pod], remove: Callable[[Sequence[Pod]], object]
) -> RequeueAfter | None:
    """Has `remove` take the pods off the node, now or after the wait that is returned.

    None means that it has not been called: the pods are not steered, and the caller is free to remove them.
    """
    mark = Disruption.if_readable(claim)
    nominated = mark.nominated if mark else {}
    if not any(pod.metadata.uid in nominated for pod in pods):
        return None
    claims = reads.claims(ctx.kube, not_older_than=claim.metadata.resource_version)
    records = [record for each in claims if (record := Steering.if_readable(each))]
    if _may_steer(ctx, claim):
        others_steer = any(each.is_active(ctx.now()) for each in records)
        if others_steer and steering.next_turn(records, ctx.now()) is None:
            # Each drain that waits comes here every second, so it must not list the nodes.
            return _SOON
        found = steering.targets(pods, claims, ctx.kube.list(Node))
        prompt = [pod for pod in pods if steering.has_prompt_successor(pod)]
        places = steering.nominations_that_hold(prompt, nominated, claims, found)
        futile = steering.is_futile(Steering.if_readable(claim), records, ctx.now())
        if places and not futile and _is_worth_reserving(ctx, pods, found):
            record = steering.next_turn(records, ctx.now())
            if record is None or ctx.seconds_left() < _SECONDS_TO_BEGIN:
                return _SOON
            return _begin(ctx, claim, node, record, found, pods[: steering.MOST_PODS], places, remove)
        # A replacement that opened now would take the successors of the other drains.
        if others_steer:
            return _SOON
    reservations.release(ctx, [each for each in claims if each.name in nominated.values()])
    return None


def follow(ctx: Context, claim: NodeClaim) -> NodeClaim | RequeueAfter:
    """Gives the successors that have appeared their tolerations. Returns the claim once it reserves no node."""
    record = Steering.if_readable(claim)
    if record is None or record.lifted:
        return claim
    allowed = _may_steer(ctx, claim)
    if allowed and record.progressed and record.is_active(ctx.now()) and record.successors:
        try:
            claim, record = _steer(ctx, claim, record)
        except NOT_ADMITTED as error:
            record = _refused(ctx, claim, record, error)
    return _SOON if allowed and not steering.is_over(record, ctx.now()) else _end(ctx, claim, record)


def _may_steer(ctx: Context, claim: NodeClaim) -> bool:
    deadlines, soon = Deadlines.of(claim), ctx.now() + _TIME_TO_SPARE
    hurried = deadlines.interrupted_by(soon) or (deadlines.termination is not None and deadlines.termination <= soon)
    return ctx.settings.steering and not hurried and not ctx.pauses.disruption(claim.pool_name)


def _is_worth_reserving(ctx: Context, pods: Sequence[Pod], found: steering.Targets) -> bool:
    if not found.can_be_reserved or not found.leaves_a_choice:
        return False
    # While it waits, a successor could preempt pods on a node that is not Joiner's to reserve.
    highest = max(pod.spec.priority for pod in pods)
    if highest <= 0:
        return True
    return len(found.unmanaged) <= _MOST_UNMANAGED_NODES and not any(
        other.spec.priority < highest and not other.finished
        for others in in_parallel(lambda each: reads.pods_on(ctx.kube, each), found.unmanaged)
        for other in others
    )


def _begin(
    ctx: Context,
    claim: NodeClaim,
    node: Node,
    record: Steering,
    found: steering.Targets,
    pods: Sequence[Pod],
    places: dict[str, str],
    remove: Callable[[Sequence[Pod]], object],
) -> RequeueAfter | None:
    # With the owners, so that provisioning knows the successors when it sees them.
    expected = (Successor(predecessor=pod.metadata.uid, owner=owner.uid) for pod in pods if (owner := pod.controller))
    fruitless = before.fruitless if (before := Steering.if_readable(claim)) else 0
    record = record.model_copy(update={"successors": tuple(expected), "fruitless": fruitless})
    try:
        # Locked, so that only one invocation goes on.
        claim = ctx.kube.patch(claim, {"metadata": {"annotations": record.annotation()}}, locked=True)
    except NOT_ADMITTED:
        return None
    # If this invocation dies, no timer is set, and the nodes must not have to wait for the sweep.
    wake_lifecycle(ctx, [claim.name], delay=steering.LONGEST.total_seconds())
    try:
        reserved = reservations.reserve(ctx, found.managed)
    except KubeError as error:
        _end(ctx, claim, _refused(ctx, claim, record, error))
        return None
    try:
        if record.is_active(ctx.now()):
            remove(pods)
        stayed = {pod.metadata.uid for pod in reads.pods_on(ctx.kube, node) if pod.controller and not pod.deleting}
    except Exception:
        _end(ctx, claim, record.model_copy(update={"fruitless": fruitless + 1}))
        raise
    left = [pod for pod in pods if pod.metadata.uid not in stayed]
    placed = ((pod, reserved.get(places.get(pod.metadata.uid, ""))) for pod in left)
    successors = tuple(filter(None, (to and steering.successor_of(pod, to) for pod, to in placed)))
    fruitless = 0 if left else fruitless + 1
    record = record.model_copy(update={"successors": successors, "progressed": ctx.now(), "fruitless": fruitless})
    follow(ctx, _write(ctx, claim, record))
    return _SOON


def _steer(ctx: Context, claim: NodeClaim, record: Steering) -> tuple[NodeClaim, Steering]:
    """A pod is written down before it is patched, and only by the invocation that wrote it down."""
    for _ in range(_TRIES):
        unbound = reads.unbound_pods(ctx.kube)
        if (matched := steering.match(record.successors, unbound)) == record.successors:
            break
        new = [each for each in matched if each not in record.successors]
        record = record.model_copy(update={"successors": matched, "progressed": ctx.now()})
        claim = ctx.kube.patch(claim, {"metadata": {"annotations": record.annotation()}}, locked=True)
        if not (lost := _admit(ctx, new, unbound)):
            break
        again = tuple(each.model_copy(update={"uid": None}) if each in lost else each for each in matched)
        record = record.model_copy(update={"successors": again})
        claim = _write(ctx, claim, record)
    return claim, record


def _admit(ctx: Context, successors: Sequence[Successor], unbound: Sequence[Pod]) -> list[Successor]:
    """Returns those whose pod another drain has taken, or that could not be patched for now."""
    pods = {pod.metadata.uid: pod for pod in unbound}
    failed = Event()

    def attempt(successor: Successor) -> bool:
        try:
            return not failed.is_set() and _tolerate(ctx, pods[successor.uid or ""], successor.reservation)
        except KubeError:
            # A webhook may take seconds over each refusal, and the nodes are closed meanwhile.
            failed.set()
            raise

    done = in_parallel(attempt, successors)
    return [each for each, admitted in zip(successors, done, strict=True) if not admitted]


def _tolerate(ctx: Context, pod: Pod, value: str) -> bool:
    taint = Taint(key=labels.RESERVED_TAINT, value=value, effect="NoSchedule")
    for _ in range(_TRIES):
        try:
            writes.add_toleration(ctx.kube, pod, taint, locked=True)
        except (NotFound, Busy):
            return False
        except (Conflict, *NOT_ADMITTED):
            # A lock that fails has the same status as a refusal. kube-scheduler writes to each pod that must wait.
            current = waiting_pod(ctx, Seat.of(pod))
            if current is None or current.spec.steered_to:
                return False
            if current.metadata.resource_version == pod.metadata.resource_version:
                raise
            pod = current
        else:
            return True
    return False


def _end(ctx: Context, claim: NodeClaim, record: Steering) -> NodeClaim:
    """The end is written before the others are read, so of two drains that end together at least one lifts."""
    record = record.model_copy(update={"ended": ctx.now(), "successors": ()})
    claim = _write(ctx, claim, record)
    claims = reads.claims(ctx.kube, not_older_than=claim.metadata.resource_version)
    others = {each.name: its for each in claims if each.name != claim.name and (its := Steering.if_readable(each))}
    if not any(each.is_active(ctx.now()) for each in others.values()):
        begun = {claim.name, *others}
        served = reservations.nominated_by(each for each in claims if each.name in begun)
        # The claim of a drain that ended earlier may be gone, so a replacement that no mark names is served too.
        awaited = reservations.nominated_by(each for each in claims if each.name not in begun) - served
        reservations.release(ctx, [each for each in claims if each.name not in awaited])
        reservations.lift(ctx, ctx.kube.list(Node))
        # It has left these workloads' pods alone, and one may have found no node.
        wake_provision(ctx, delay=2)
    return _write(ctx, claim, record.model_copy(update={"ended": ctx.now(), "lifted": True}))


def _refused(ctx: Context, claim: NodeClaim, record: Steering, error: KubeError) -> Steering:
    message = f"Leaving the successors of the node's pods to kube-scheduler: {error.message}"
    publish(ctx, claim, "SteeringRefused", message, warning=True)
    return record.model_copy(update={"refused": True})


def _write(ctx: Context, claim: NodeClaim, record: Steering) -> NodeClaim:
    """A claim that takes no writes must keep neither other nodes closed nor its own instance running."""
    with suppress(NotFound, *NOT_ADMITTED):
        return ctx.kube.patch(claim, {"metadata": {"annotations": record.annotation()}})
    return claim
