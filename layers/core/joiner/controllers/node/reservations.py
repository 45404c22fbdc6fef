"""Reserves the nodes that could take a drained node's pods, and opens them again."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from joiner.api.k8s.node import Node
from joiner.api.moves import CANDIDATE, Steering, drain_reservation, has_taint
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner.api.reservation import Reservation, reserved_taint
from joiner.controllers.node.steering import amend_reservation
from joiner.controllers.node.taints import set_taints_anyway
from joiner.kube import reads
from joiner.kube.errors import KubeError, NotFound
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from joiner.runtime.queues import wake_lifecycle
from joiner.state.snapshot import Snapshot


def reserve(ctx: Context, nodes: Mapping[str, Node]) -> dict[str, Node]:
    """The nodes that are still there, under the same keys. A new node keeps the reservation that it has."""

    def close(node: Node) -> Node | None:
        return set_taints_anyway(ctx, node, add=[drain_reservation(node)]) if ctx.seconds_left() > 0 else None

    return {name: node for name, node in zip(nodes, in_parallel(close, [*nodes.values()]), strict=True) if node}


def lift(ctx: Context, nodes: Iterable[Node]) -> None:
    """Pods that wait take the first node to open, so those that a later move removes are the last."""

    def open_(node: Node) -> None:
        try:
            set_taints_anyway(ctx, node, lift=[drain_reservation(node)])
        except KubeError as error:
            # The sweep tries again, and the drain must go on.
            ctx.log.warning("Could not lift a reservation", object=node.name, cause=str(error))

    reserved = [node for node in nodes if has_taint(node, drain_reservation(node))]
    in_parallel(open_, [node for node in reserved if not has_taint(node, CANDIDATE)])
    in_parallel(open_, [node for node in reserved if has_taint(node, CANDIDATE)])


def lift_strays(ctx: Context, snapshot: Snapshot) -> None:
    """Those of an invocation that died, or of a claim that has gone."""
    abandoned = _awaiting_no_move(snapshot.claims)
    if abandoned or any(has_taint(node, drain_reservation(node)) for node in snapshot.nodes):
        # The snapshot's claims are older than its nodes.
        records = filter(None, map(Steering.if_readable, reads.claims(ctx.kube)))
        if not any(each.is_active(ctx.now()) for each in records):
            try:
                release(ctx, abandoned)
            finally:
                lift(ctx, snapshot.nodes)


def _awaiting_no_move(claims: Sequence[NodeClaim]) -> list[NodeClaim]:
    """Replacements whose predecessors have gone. One that still boots may be older than its move's mark."""
    waiting = [each for each in claims if (its := Reservation.if_readable(each)) and its.ready and its.successors_of]
    awaited = nominated_by(claims) if waiting else ()
    return [each for each in waiting if each.name not in awaited]


def nominated_by(claims: Iterable[NodeClaim]) -> set[str]:
    """Where these claims' drains will steer successors. One whose mark is unreadable steers none."""
    return {name for each in claims if (mark := Disruption.if_readable(each)) for name in mark.nominations}


def release(ctx: Context, claims: Sequence[NodeClaim]) -> None:
    """Ends the wait of replacements for successors. One that comes later is drawn to the emptiest open node anyway."""
    held = [claim for claim in claims if (record := Reservation.if_readable(claim)) and record.successors_of]
    in_parallel(lambda claim: _release(ctx, claim), held)
    wake_lifecycle(ctx, [claim.name for claim in held])


def _release(ctx: Context, claim: NodeClaim) -> None:
    try:
        with suppress(NotFound):
            claim = amend_reservation(ctx, claim, lambda old: old and old.model_copy(update={"successors_of": ()}))
            record = Reservation.if_readable(claim)
            # The claim's own step would come a moment too late for a successor that is made now.
            if not (record and record.pods) and (node := reads.node_of(ctx.kube, claim)):
                set_taints_anyway(ctx, node, lift=[reserved_taint(claim.name)])
    except KubeError as error:
        # Its reservation has a deadline of its own.
        ctx.log.warning("Could not open a replacement", object=claim.name, cause=str(error))
