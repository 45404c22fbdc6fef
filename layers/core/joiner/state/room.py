"""A node that has joined, as the scheduler sees it."""

from collections.abc import Sequence

from joiner.api import devices
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.reservation import has_cordon, lasting_taints
from joiner.api.zonalshift import has_impaired_taint
from joiner.scheduling.problem import ExistingNode


def room_on(node: Node, claim: NodeClaim | None, pods: Sequence[Pod]) -> ExistingNode:
    """By these alone. A zonal shift, or an object that is set aside, may yet close it."""
    cordoned = (node.spec.unschedulable and not has_cordon(node)) or has_impaired_taint(node)
    schedulable = node.ready and not (cordoned or node.deleting)
    room = devices.allocatable(claim, node, pods) if claim else node.status.allocatable
    return ExistingNode((claim or node).name, node.labels, lasting_taints(node), room, pods, schedulable=schedulable)
