"""What committed moves have planned already, so that no pass plans it again and buys a node."""

from collections.abc import Iterable
from datetime import datetime

from joiner.api.k8s.pod import Pod
from joiner.api.moves import Steering
from joiner.api.nodeclaim import NodeClaim
from joiner.state.snapshot import Snapshot


def nominated(snapshot: Snapshot) -> dict[str, list[str]]:
    """The UIDs of the moving pods that each claim is to take."""
    found: dict[str, list[str]] = {}
    for mark in snapshot.disruptions.values():
        for name, uids in mark.nominations.items():
            found.setdefault(name, []).extend(uids)
    return found


def being_steered(pods: Iterable[Pod], claims: Iterable[NodeClaim], now: datetime) -> set[str]:
    """The UIDs of the pods that wait only for the seconds in which a drain steers its workloads' new pods."""
    draining = (claim for claim in claims if Steering.ANNOTATION in claim.metadata.annotations)
    records = (record for claim in draining if (record := Steering.if_readable(claim)) and record.is_active(now))
    owners = {each.owner for record in records for each in record.successors}
    if not owners:
        return set()
    return {
        pod.metadata.uid for pod in pods if not pod.spec.node_name and pod.controller and pod.controller.uid in owners
    }
