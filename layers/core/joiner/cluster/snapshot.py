"""The cluster at one moment, with claims, nodes and pods joined up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from joiner.api import labels
from joiner.api.namespaces import LimitRange, Namespace
from joiner.api.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.api.pauses import Pauses
from joiner.api.pod import Pod
from joiner.api.records import Disruption
from joiner.api.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from joiner.api.workloads import DaemonSet, PodDisruptionBudget
from joiner.catalog.types import InstanceType
from joiner.cluster.protection import Protections


@dataclass(frozen=True, slots=True)
class Member:
    """A claim, with its node once that has joined."""

    claim: NodeClaim
    node: Node | None
    pods: Sequence[Pod]

    @property
    def name(self) -> str:
        return self.claim.name

    @property
    def initialized_at(self) -> datetime | None:
        return initialized_at(self.claim)

    @property
    def deleting(self) -> bool:
        return self.claim.deleting or (self.node is not None and self.node.deleting)

    @property
    def leaving(self) -> bool:
        return self.deleting or is_leaving(self.claim)

    @property
    def protected(self) -> bool:
        """Whether the node itself is annotated against voluntary disruption."""
        return any(each and each.annotations.get(labels.DO_NOT_DISRUPT) == "true" for each in (self.node, self.claim))

    @property
    def workloads(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.is_workload]


def initialized_at(claim: NodeClaim) -> datetime | None:
    found = claim.status.condition("Initialized")
    return found.last_transition_time if found and found.status == "True" else None


def is_leaving(claim: NodeClaim) -> bool:
    return claim.deleting or Disruption.ANNOTATION in claim.annotations


@dataclass(frozen=True)
class Supply:
    """What can be launched: the pools and classes by name, and the types of each class that is ready."""

    pools: Mapping[str, NodePool]
    classes: Mapping[str, EC2NodeClass]
    types: Mapping[str, Sequence[InstanceType]]
    # Why a pool launches nothing, for each that does not.
    idle: Mapping[str, str] = field(default_factory=dict)
    pauses: Pauses = field(default_factory=Pauses)
    # The overlay or buffer that bears on a pool, for each that has one. Joiner acts on neither.
    unheeded: Mapping[str, str] = field(default_factory=dict)
    certificate_authority: str | None = None

    def frozen(self, name: str) -> str | None:
        """Why Joiner cannot tell what the pool's owner wants, and so disrupts none of its nodes voluntarily."""
        pool = self.pools[name]
        static = "spec.replicas is not supported" if pool.spec.replicas is not None else None
        return static or "; ".join(pool.switches.problems) or self.unheeded.get(name)


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    supply: Supply
    claims: Sequence[NodeClaim]
    nodes: Sequence[Node]
    pods: Sequence[Pod]
    daemon_sets: Sequence[DaemonSet] = ()
    disruption_budgets: Sequence[PodDisruptionBudget] = ()
    namespaces: Sequence[Namespace] = ()
    limit_ranges: Sequence[LimitRange] = ()
    volume_claims: Sequence[PersistentVolumeClaim] = ()
    volumes: Sequence[PersistentVolume] = ()
    storage_classes: Sequence[StorageClass] = ()
    csi_nodes: Sequence[CSINode] = ()

    @cached_property
    def protections(self) -> Protections:
        return Protections(self.disruption_budgets, self.now)

    @cached_property
    def pods_by_node(self) -> Mapping[str, Sequence[Pod]]:
        found = defaultdict(list)
        for pod in self.pods:
            if pod.spec.node_name and not pod.finished:
                found[pod.spec.node_name].append(pod)
        return dict(found)

    @cached_property
    def members(self) -> Mapping[str, Member]:
        # By instance id: a new instance can inherit a dead one's address, and so its node name.
        nodes = {node.instance_id: node for node in self.nodes if node.instance_id}
        joined = ((claim, nodes.get(claim.instance_id or "")) for claim in self.claims)
        return {
            claim.name: Member(claim, node, self.pods_by_node.get(node.name, ()) if node else ())
            for claim, node in joined
        }

    @cached_property
    def marks(self) -> Mapping[str, Disruption]:
        """The committed moves, by claim."""
        return {claim.name: mark for claim in self.claims if (mark := Disruption.if_readable(claim))}

    @cached_property
    def reprieved(self) -> Sequence[Member]:
        """Marked nodes that will stay after all, as a replacement has failed and their move will be undone."""
        alive = {claim.name for claim in self.claims if not claim.deleting}
        failed = (name for name, mark in self.marks.items() if not alive >= {*mark.replacements, *mark.relies_on})
        return [member for name in failed if not (member := self.members[name]).deleting]

    @cached_property
    def other_nodes(self) -> Sequence[Node]:
        """The nodes that Joiner does not manage."""
        ours = {member.node.name for member in self.members.values() if member.node}
        return [node for node in self.nodes if node.name not in ours]
