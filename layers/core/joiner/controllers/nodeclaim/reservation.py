"""Makes a node follow its claim's reservation: steers the planned pods, keeps the taint for them, and lifts it."""

from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta

from joiner.api import devices, labels
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.taints import UNREGISTERED
from joiner.api.nodeclaim import NodeClaim
from joiner.api.quantity import Resources, fits, subtract, total
from joiner.api.reservation import (
    Reservation,
    has_cordon,
    has_reserved_taint,
    is_reserved_by,
    reserved_taint,
)
from joiner.api.zonalshift import CORDONED_FOR_SHIFT
from joiner.cloudprovider.zonalshift import current_shifts
from joiner.controllers.node.steering import amend_reservation, steer, waiting_pod, write_reservation
from joiner.controllers.nodeclaim.polling import shortest_wait
from joiner.controllers.nodeclaim.readiness import blocked_by
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound, Refused
from joiner.provisioning.reservations import awaiting
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, wake_lifecycle, wake_provision, wake_provision_once_settled
from joiner.runtime.recorder import NOT_ADMITTED, publish, report_refusal
from joiner.scheduling.pods import pod_requests
from joiner.state.health import is_booting
from joiner.state.snapshot import initialized_at

# For the cordon, and again for the taint. Spread pods wait for the slowest zone, and kube-scheduler may be behind.
LONGEST_RESERVATION = timedelta(minutes=2)
# The same, while so many pods are unbound. After that, an empty node may be removed whatever was planned onto it.
_LONGEST_IN_A_BURST, _PODS_OF_A_BURST = timedelta(minutes=5), 50
_BURST_CACHE_SECONDS = 5
# With more, a burst is taken to be behind the gated pods.
_MOST_UNBOUND_READ = 1000
# For which spare room stays shut for the sake of other nodes' pods.
_LONGEST_HOLD = timedelta(minutes=1)
# So many other claims are asked. With more, some pod is taken to fit.
_ENOUGH_CLAIMS = 20


def keep_reservation(ctx: Context, claim: NodeClaim, node: Node | None) -> Outcome:
    """Runs before a launched claim's other steps. A wait that it returns does not hold them up."""
    try:
        try:
            return _keep(ctx, claim, node)
        except NOT_ADMITTED as error:
            # A reservation that cannot be kept up must not outstay its use.
            return release(ctx, claim, node, report_refusal(ctx, claim, error))
    except NOT_ADMITTED:
        return RequeueAfter(15)


def seat_pods(ctx: Context, claim: NodeClaim, pods: Sequence[Pod], unbound: Collection[str]) -> NodeClaim:
    """Has a reserved node wait for these pods too. If that fails, they wait no longer than the reservation lasts.

    `unbound` has the UIDs of the pods that had no node when `claim` had been read. Other pods lose their seats.
    """
    known = Reservation.if_readable(claim)
    vacated = {each.uid for each in known.pods if each.uid not in unbound} if known else set()

    def change(current: Reservation | None) -> Reservation | None:
        if current is None or awaiting(current, pods) == current:
            return current
        kept = tuple(each for each in current.pods if each.uid not in vacated)
        return awaiting(current.model_copy(update={"pods": kept}), pods)

    if ctx.seconds_left() <= 0:
        return claim
    try:
        seated = amend_reservation(ctx, claim, change)
    except (Conflict, NotFound, Refused) as error:
        ctx.log.warning("Could not add pods to a reservation", object=claim.name, cause=str(error))
        return claim
    if seated is not claim:
        wake_lifecycle(ctx, [claim.name])
    return seated


def can_steer(ctx: Context, reservation: Reservation) -> bool:
    return ctx.settings.steering and not reservation.refused


def _keep(ctx: Context, claim: NodeClaim, node: Node | None) -> Outcome:
    reservation = Reservation.if_readable(claim)
    if reservation is None:
        marked = Reservation.ANNOTATION in claim.annotations or (node and is_reserved_by(node, claim.name))
        return release(ctx, claim, node) if marked else None
    if reservation.deadline and ctx.now() >= reservation.deadline:
        return _at_deadline(ctx, claim, node, reservation)
    if not is_booting(claim) and not (reservation.ready and reservation.deadline):
        return release(ctx, claim, node)
    unsteered = [each for each in reservation.pods if not each.steered]
    if unsteered and can_steer(ctx, reservation):
        return _steer(ctx, claim, reservation)
    if reservation.deadline is None:
        return None
    left = (reservation.deadline - ctx.now()).total_seconds()
    if node is None or reservation.ready is None or has_cordon(node):
        return RequeueAfter(min(left, 30))
    if not can_steer(ctx, reservation):
        return release(ctx, claim, node)
    if moved_on := _await_pods(ctx, claim, node, reservation):
        return moved_on
    shortest = shortest_wait(ctx, claim)
    return RequeueAfter.growing(reservation.ready, ctx.now(), longest=min(left, max(shortest, 3)), shortest=shortest)


def _at_deadline(ctx: Context, claim: NodeClaim, node: Node | None, reservation: Reservation) -> NodeClaim:
    now = ctx.now()
    if node and is_reserved_by(node, claim.name) and can_steer(ctx, reservation):
        booting = reservation.ready is None and has_cordon(node) and is_booting(claim)
        if booting and not blocked_by(ctx, claim, node):
            # It is Joiner that is late. The taint lets the planned pods in as soon as opening would.
            renewed = {"ready": now, "deadline": now + LONGEST_RESERVATION}
            return write_reservation(ctx, claim, reservation.model_copy(update=renewed))
        registered = claim.status.condition("Registered")
        since = registered.last_transition_time if booting and registered else reservation.ready
        if since and reservation.pods and now < (due := since + _LONGEST_IN_A_BURST) and _is_burst(ctx):
            return write_reservation(ctx, claim, reservation.model_copy(update={"deadline": due}))
    wake_provision_once_settled(ctx)
    if reservation.ready is None:
        return release(ctx, claim, node, "it was not ready in time")
    missing = reservation.successors_of or any(_waiting(ctx, claim, reservation, _pods_on(ctx, node)))
    return release(ctx, claim, node, "its planned pods were not all bound in time" if missing else "")


def _is_burst(ctx: Context) -> bool:
    """kube-scheduler and the DaemonSet controller can then be minutes behind, and would fill open nodes wrongly."""

    def look() -> bool:
        # Gated pods are no work for kube-scheduler, and no field selector leaves them out.
        for enough in (_PODS_OF_A_BURST, _MOST_UNBOUND_READ):
            unbound = ctx.kube.list(Pod, fields="spec.nodeName=,status.phase=Pending", enough=enough)
            if sum(not pod.spec.scheduling_gates for pod in unbound) >= _PODS_OF_A_BURST:
                return True
            if len(unbound) < enough:
                return False
        return True

    return ctx.cache.fetch("is-burst", _BURST_CACHE_SECONDS, look)


def _pods_on(ctx: Context, node: Node | None) -> list[Pod]:
    return [pod for pod in reads.cached_pods_on(ctx.kube, node) if not pod.finished] if node else []


def _steer(ctx: Context, claim: NodeClaim, reservation: Reservation) -> Outcome:
    done = steer(ctx, claim, [each for each in reservation.pods if not each.steered])
    if not (done.admitted or done.settled or done.refusal):
        return RequeueAfter(1)

    def noted(current: Reservation | None) -> Reservation | None:
        if current is None:
            return None
        seats = tuple(
            each.model_copy(update={"steered": True}) if each.uid in done.admitted else each
            for each in current.pods
            if each.uid not in done.settled
        )
        return current.model_copy(update={"pods": seats, "refused": current.refused or bool(done.refusal)})

    return amend_reservation(ctx, claim, noted)


def _await_pods(ctx: Context, claim: NodeClaim, node: Node, reservation: Reservation) -> NodeClaim | None:
    """None if there is nothing to do but wait."""
    pods = _pods_on(ctx, node)
    free = subtract(devices.allocatable(claim, node, pods), total(pod_requests(pod.spec) for pod in pods))
    left_over = False
    for pod in _waiting(ctx, claim, reservation, pods):
        if fits(pod_requests(pod.spec), free):
            return _ensure_taint(ctx, claim, node)
        left_over = True
    if left_over:
        wake_provision(ctx)
    if reservation.constrained is not None or left_over:
        # Before it looks at the others, or two claims could each wait for the other.
        return write_reservation(ctx, claim, reservation.model_copy(update={"pods": (), "constrained": None}))
    if reservation.successors_of or (is_reserved_by(node, claim.name) and _would_lure(ctx, claim, reservation, free)):
        return _ensure_taint(ctx, claim, node)
    return release(ctx, claim, node)


def _waiting(ctx: Context, claim: NodeClaim, reservation: Reservation, on_node: Sequence[Pod]) -> Iterator[Pod]:
    """Read one by one, as the first is mostly enough. A pod that a later plan has sent elsewhere is not awaited."""
    own, arrived = reserved_taint(claim.name).value, {pod.metadata.uid for pod in on_node}
    for seat in reservation.pods:
        if seat.uid not in arrived and (pod := waiting_pod(ctx, seat)) and pod.spec.steered_to[-1:] in ((), (own,)):
            yield pod


def _would_lure(ctx: Context, claim: NodeClaim, reservation: Reservation, free: Resources) -> bool:
    """Whether the spare room could draw a spread pod away from a node that is yet to take it.

    That pod would use up its workload's share of this zone, and a pod that has its seat here could then bind nowhere.
    """
    ready, initialized = reservation.ready, initialized_at(claim)
    if ready is None or ctx.now() >= ready + _LONGEST_HOLD or (initialized and initialized < ready):
        return False
    others = ctx.kube.list(
        NodeClaim, labels=labels.CONSTRAINED, not_older_than=claim.metadata.resource_version, enough=_ENOUGH_CLAIMS
    )
    earlier = (each for each in others if not each.deleting and (each.metadata.creation_timestamp or ready) <= ready)
    sizes = (theirs.constrained for each in earlier if (theirs := Reservation.if_readable(each)))
    return len(others) >= _ENOUGH_CLAIMS or any(least and fits(least, free) for least in sizes)


def _ensure_taint(ctx: Context, claim: NodeClaim, node: Node) -> NodeClaim | None:
    if has_reserved_taint(node):
        return None
    reserve(ctx, claim, node)
    # Afresh, in case a rival has ended the reservation meanwhile.
    return ctx.kube.get(NodeClaim, claim.name)


def reserve(ctx: Context, claim: NodeClaim, node: Node) -> None:
    """Swaps the cordon, if there is one, for the taint."""
    _reopen(ctx, claim, node, taint=True)


def open_node(ctx: Context, claim: NodeClaim, node: Node) -> None:
    """For a registered node."""
    if is_reserved_by(node, claim.name) or has_unregistered_taint(node):
        _reopen(ctx, claim, node, taint=False)


def has_unregistered_taint(node: Node) -> bool:
    return any(taint.same_as(UNREGISTERED) for taint in node.spec.taints)


def _reopen(ctx: Context, claim: NodeClaim, node: Node, *, taint: bool) -> None:
    own = reserved_taint(claim.name)
    # EKS's cordon cannot be told from Joiner's, so in a shifted zone it stays until the sweep sees the shift end.
    kept = has_cordon(node) and bool(current_shifts(ctx).holding(claim, node))
    lifted = has_cordon(node) and not kept
    # The node controller would take the cordon's taint off too, but later.
    gone = (UNREGISTERED.key, labels.UNSCHEDULABLE_TAINT) if lifted else (UNREGISTERED.key,)
    taints = [each for each in node.spec.taints if each.key not in gone and str(each) != str(own)]
    if taint and not any(map(own.same_as, taints)):
        taints.append(own)
    spec = {"taints": [each.wire() for each in taints], **({"unschedulable": None} if lifted else {})}
    marks = {labels.CORDONED: None, **({CORDONED_FOR_SHIFT: "true"} if kept else {})}
    ctx.kube.patch(node, {"metadata": {"annotations": marks}, "spec": spec}, locked=True)


def release(ctx: Context, claim: NodeClaim, node: Node | None, why: str = "") -> NodeClaim:
    """The node first, so that the record outlives whatever it answers for. `why` is for an end that comes early."""
    reservation = Reservation.if_readable(claim)
    if node is None and reservation and reservation.deadline:
        # It may have been cordoned by a registration that got no further.
        node = reads.node_of(ctx.kube, claim)
    if node and is_reserved_by(node, claim.name):
        open_node(ctx, claim, node)
        if why:
            publish(ctx, claim, "Opened", f"Opening node {node.name} to all pods: {why}")
    return write_reservation(ctx, claim, None) if Reservation.ANNOTATION in claim.annotations else claim
