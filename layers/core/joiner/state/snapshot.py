"""The cluster at one moment, with claims, nodes and pods joined up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Self

from joiner.api import labels
from joiner.api.base import KubeObject
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from joiner.api.k8s.workloads import DaemonSet, LimitRange, Namespace, PodDisruptionBudget, RuntimeClass
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner.api.sleep import ASLEEP
from joiner.api.trial import is_trial
from joiner.scheduling.observed import newest_daemon_pods
from joiner.scheduling.problem import ExistingNode
from joiner.scheduling.residents import ClusterPods, Residents
from joiner.state.protection import Protections
from joiner.state.room import room_on
from joiner.state.supply import Supply


@dataclass(frozen=True)
class StateNode:
    """A claim, with its node once that has joined."""

    claim: NodeClaim
    node: Node | None
    pods: Sequence[Pod]
    # Those of the pods that are stopping, and will need room again once they have.
    returning: Sequence[Pod] = ()
    # A pass asks these of every node, many times.
    name: str = field(init=False)
    pool_name: str | None = field(init=False)
    trial: bool = field(init=False)
    initialized_at: datetime | None = field(init=False)
    ready: bool = field(init=False)
    deleting: bool = field(init=False)
    marked_for_deletion: bool = field(init=False)

    def __post_init__(self) -> None:
        claim = self.claim
        deleting = claim.deleting or (self.node is not None and self.node.deleting)
        marked = deleting or is_marked_for_deletion(claim)
        vars(self).update(
            name=claim.name,
            pool_name=claim.pool_name,
            trial=is_trial(claim),
            initialized_at=initialized_at(claim),
            ready=self.node is not None and self.node.ready,
            deleting=deleting,
            marked_for_deletion=marked,
        )

    @classmethod
    def at(cls, now: datetime, claim: NodeClaim, node: Node | None, pods: Sequence[Pod]) -> Self:
        deleted = Residents.of(pods).derived(_deleted)
        return cls(claim, node, pods, [pod for pod in deleted if pod.is_stopping(now) and pod.is_stateful])

    def is_made_of(self, claim: NodeClaim, node: Node | None, pods: Sequence[Pod]) -> bool:
        """Whether `at` would give the same for these, at any time. None of them is ever changed in place."""
        same = self.claim is claim and self.node is node and self.pods is pods
        return same and not Residents.of(pods).derived(_deleted)

    @cached_property
    def room(self) -> ExistingNode | None:
        """What its node says of itself."""
        return room_on(self.node, self.claim, self.pods) if self.node else None

    @property
    def protected(self) -> bool:
        """Whether the node itself is annotated against voluntary disruption."""
        return any(each and each.annotations.get(labels.DO_NOT_DISRUPT) == "true" for each in (self.node, self.claim))

    @property
    def workloads(self) -> list[Pod]:
        return [*(pod for pod in self.pods if pod.is_workload), *self.returning]


def _deleted(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.deleting]


def _unreadable(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.metadata.unreadable]


def initialized_at(claim: NodeClaim) -> datetime | None:
    found = claim.status.condition("Initialized")
    return found.last_transition_time if found and found.status == "True" else None


def is_marked_for_deletion(claim: NodeClaim) -> bool:
    return claim.deleting or Disruption.ANNOTATION in claim.annotations


def why_set_aside(obj: KubeObject) -> str:
    return f"{obj.KIND} {obj.key} cannot be read ({obj.unreadable})"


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
    runtime_classes: Sequence[RuntimeClass] = ()
    # The `state_nodes` of an earlier snapshot. Those that are made of the same objects serve again.
    earlier: Mapping[str, StateNode] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def cluster_pods(self) -> ClusterPods:
        return ClusterPods.of(self.pods)

    @cached_property
    def daemon_pods(self) -> Mapping[str, Pod]:
        return newest_daemon_pods(self.daemon_sets, self.cluster_pods)

    @cached_property
    def protections(self) -> Protections:
        return Protections(self.disruption_budgets, self.now)

    @property
    def pods_by_node(self) -> Mapping[str, Sequence[Pod]]:
        return self.cluster_pods.by_node

    def nominated_to(self, node: Node | None) -> Sequence[Pod]:
        """The pods that have preempted others there, and are neither bound nor waiting until those have stopped."""
        return self._nominated.get(node.name, ()) if node else ()

    @cached_property
    def _nominated(self) -> Mapping[str, Sequence[Pod]]:
        found = defaultdict(list)
        for pod in self.cluster_pods.nodeless:
            if pod.status.nominated_node_name and not (pod.spec.node_name or pod.finished or pod.deleting):
                found[pod.status.nominated_node_name].append(pod)
        return dict(found)

    @cached_property
    def set_aside(self) -> Sequence[KubeObject]:
        """The objects that could not be read whole."""
        storage = self.volume_claims, self.volumes, self.storage_classes, self.csi_nodes
        around_pods = (
            self.daemon_sets,
            self.disruption_budgets,
            self.namespaces,
            self.limit_ranges,
            self.runtime_classes,
        )
        pods = sorted(chain.from_iterable(self.cluster_pods.each(_unreadable)), key=lambda pod: pod.key)
        kinds: tuple[Sequence[KubeObject], ...] = (self.claims, self.nodes, *around_pods, *storage, pods)
        return [*self.supply.set_aside, *(each for kind in kinds for each in kind if each.metadata.unreadable)]

    def shifted(self, state_node: StateNode) -> str | None:
        """Why a zonal shift keeps the node as it is."""
        return self.supply.shifts.holding(state_node.claim, state_node.node)

    def doubt_about(self, node: Node | None, claim: NodeClaim | None = None) -> str | None:
        """Why Joiner cannot tell what a node holds, and so neither counts on its room nor disrupts it voluntarily."""
        odd = claim if claim and claim.unreadable else self._set_aside_by_node.get(node.name) if node else None
        return why_set_aside(odd) if odd else None

    @cached_property
    def _set_aside_by_node(self) -> Mapping[str, KubeObject]:
        found: dict[str, KubeObject] = {}
        for each in self.set_aside:
            if isinstance(each, Node | CSINode):
                found.setdefault(each.name, each)
            elif isinstance(each, Pod) and not each.finished:
                found.setdefault(each.spec.node_name or each.status.nominated_node_name, each)
        return found

    @cached_property
    def state_nodes(self) -> Mapping[str, StateNode]:
        # By instance id: a new instance can inherit a dead one's address, and so its node name.
        nodes = {instance_id: node for node in self.nodes if (instance_id := node.instance_id)}
        found, by_node = {}, self.pods_by_node
        for claim in self.claims:
            node = nodes.get(claim.instance_id or "")
            pods, known = by_node.get(node.name, ()) if node else (), self.earlier.get(name := claim.name)
            same = known and known.is_made_of(claim, node, pods)
            found[name] = known if known and same else StateNode.at(self.now, claim, node, pods)
        return found

    @cached_property
    def disruptions(self) -> Mapping[str, Disruption]:
        """The committed moves, by claim."""
        marked = (claim for claim in self.claims if Disruption.ANNOTATION in claim.metadata.annotations)
        return {claim.name: mark for claim in marked if (mark := Disruption.if_readable(claim))}

    @cached_property
    def rolling_back(self) -> Sequence[StateNode]:
        """Marked nodes that will stay after all, as a replacement has failed."""
        alive = {claim.name for claim in self.claims if not claim.deleting} if self.disruptions else set()
        failed = (name for name, mark in self.disruptions.items() if not alive >= {*mark.replacements, *mark.relies_on})
        return [state_node for name in failed if not (state_node := self.state_nodes[name]).deleting]

    @cached_property
    def spared(self) -> set[str]:
        """The claims whose mark for sleep is about to be lifted, as their pool has woken or is paused."""
        sleeps, pauses = self.supply.sleeps, self.supply.pauses
        removing = {name for name, sleep in sleeps.items() if sleep.removes and not pauses.disruption(name)}
        marked = (name for name, mark in self.disruptions.items() if mark.reason == ASLEEP)
        return {name for name in marked if self.state_nodes[name].claim.pool_name not in removing}

    @cached_property
    def unmanaged_nodes(self) -> Sequence[Node]:
        """The nodes that Joiner does not manage."""
        ours = {state_node.node.metadata.name for state_node in self.state_nodes.values() if state_node.node}
        return [node for node in self.nodes if node.metadata.name not in ours]
