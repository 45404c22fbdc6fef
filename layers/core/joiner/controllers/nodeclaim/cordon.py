"""Keeps pods off a new node, while DaemonSets start there, until it can take the pods that it was launched for."""

from contextlib import suppress
from datetime import datetime, timedelta

from joiner.api import labels
from joiner.api.base import condition
from joiner.api.k8s.node import Node
from joiner.api.k8s.workloads import DaemonSet
from joiner.api.nodeclaim import NodeClaim
from joiner.api.reservation import Reservation, has_cordon, lasting_taints
from joiner.controllers.node.steering import write_reservation
from joiner.controllers.nodeclaim.polling import shortest_wait
from joiner.controllers.nodeclaim.reservation import LONGEST_RESERVATION, can_steer, open_node, release, reserve
from joiner.kube import reads
from joiner.kube.errors import Conflict, NotFound
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, wake_lifecycle
from joiner.runtime.recorder import NOT_ADMITTED, report_refusal, set_conditions
from joiner.scheduling.daemons import daemons_of
from joiner.scheduling.problem import Problem

# A kubelet fails a pod if its own copy of the node still has the unregistered taint, whose effect is NoExecute.
_TIME_FOR_THE_KUBELET = timedelta(seconds=2)
_TIME_FOR_DAEMONS = timedelta(seconds=10)
_TIME_FOR_THE_PLAN = timedelta(seconds=30)
_DAEMON_SETS_CACHE_SECONDS = 5
_ENOUGH_CLAIMS = 5


def prepare_cordon(ctx: Context, claim: NodeClaim) -> tuple[NodeClaim, bool]:
    """Writes the deadline, without which no node is closed. Returns whether the node is to be cordoned."""
    reservation = Reservation.if_readable(claim)
    if reservation is None:
        return claim, False
    try:
        return write_reservation(ctx, claim, _renewed(ctx, reservation)), True
    except NOT_ADMITTED as error:
        report_refusal(ctx, claim, error)
        return claim, False


def _renewed(ctx: Context, reservation: Reservation, **changes: datetime) -> Reservation:
    due = ctx.now() + LONGEST_RESERVATION
    return reservation.model_copy(update={"deadline": max(due, reservation.deadline or due), **changes})


def lift_cordon(ctx: Context, claim: NodeClaim, node: Node) -> Outcome:
    """For a node that nothing else holds up. None once the cordon is off."""
    reservation = Reservation.if_readable(claim)
    if reservation is None or (reservation.ready and not has_cordon(node)):
        return None
    try:
        if reservation.ready is None:
            wait = _await_readiness(ctx, claim, node, reservation) if has_cordon(node) else None
            return wait or write_reservation(ctx, claim, _renewed(ctx, reservation, ready=ctx.now()))
        if not can_steer(ctx, reservation) and reservation.pods:
            return _open_with_plan(ctx, claim, node, reservation.ready)
        if not can_steer(ctx, reservation) or not (reservation.pods or reservation.successors_of):
            return release(ctx, claim, node)
        reserve(ctx, claim, node)
        return ctx.kube.get(NodeClaim, claim.name)
    except NOT_ADMITTED as error:
        report_refusal(ctx, claim, error)
        open_node(ctx, claim, node)
        return None


def _await_readiness(ctx: Context, claim: NodeClaim, node: Node, reservation: Reservation) -> Outcome:
    registered = claim.status.condition("Registered")
    now, due = ctx.now(), reservation.daemons_due
    if registered and (since := registered.last_transition_time) and now < since + _TIME_FOR_THE_KUBELET:
        return RequeueAfter((since + _TIME_FOR_THE_KUBELET - now).total_seconds())
    if (due and now >= due) or not _lacks_daemons(ctx, node):
        return None
    if due is None:
        due = now + _TIME_FOR_DAEMONS
        write_reservation(ctx, claim, reservation.model_copy(update={"daemons_due": due}))
    # No hint says that a DaemonSet's pod is bound.
    return RequeueAfter(min(shortest_wait(ctx, claim), (due - now).total_seconds()))


def _lacks_daemons(ctx: Context, node: Node) -> bool:
    """Under the taint, a DaemonSet that does not tolerate it could not have its pod bound."""
    daemon_sets = ctx.cache.fetch("daemon-sets", _DAEMON_SETS_CACHE_SECONDS, lambda: ctx.kube.list(DaemonSet))
    daemons = daemons_of(Problem(pods=(), pools=(), daemon_sets=[each for each in daemon_sets if not each.deleting]))
    wanted = {each.pod.key for each in daemons if each.needs.admit(node.labels, lasting_taints(node))}
    pods = reads.cached_pods_on(ctx.kube, node) if wanted else ()
    return bool(wanted - {f"{pod.namespace}/{owner.name}" for pod in pods if (owner := pod.controller)})


def _open_with_plan(ctx: Context, claim: NodeClaim, node: Node, ready: datetime) -> Outcome:
    """With no taint to go by, kube-scheduler fills the first node with the wrong pods unless it sees the others too."""
    if labels.PLAN not in claim.labels:
        return release(ctx, claim, node)
    plan, version = f"{labels.PLAN}={claim.labels[labels.PLAN]}", claim.metadata.resource_version
    if (left := (ready + _TIME_FOR_THE_PLAN - ctx.now()).total_seconds()) > 0:
        # Each has marked itself ready before it looks, so of two that arrive at once, one at least sees the other.
        booting = ctx.kube.list(
            NodeClaim, labels=f"{plan},{labels.BOOTING}", not_older_than=version, enough=_ENOUGH_CLAIMS
        )
        if not all(each.deleting for each in booting):
            why = "its pods cannot be steered, so it waits for the nodes that were planned with it"
            set_conditions(ctx, claim, condition("Initialized", None, "AwaitingOtherNodes", why))
            return RequeueAfter(min(left, 5))
    waiting = {
        each.instance_id: each
        for each in reads.claims(ctx.kube, f"{plan},!{labels.BOOTING}", not_older_than=version)
        if not each.deleting and (theirs := Reservation.if_readable(each)) and not can_steer(ctx, theirs)
    }
    waiting[claim.instance_id] = claim
    joining = reads.joining_nodes(ctx.kube) if len(waiting) > 1 else [node]

    def open_one(each: Node) -> None:
        # What fails here, that claim's own step meets again.
        with suppress(Conflict, NotFound, *NOT_ADMITTED):
            open_node(ctx, waiting[each.instance_id], each)

    in_parallel(open_one, [each for each in joining if each.instance_id in waiting and has_cordon(each)])
    wake_lifecycle(ctx, [each.name for each in waiting.values() if each is not claim])
    return release(ctx, claim, reads.node_of(ctx.kube, claim))
