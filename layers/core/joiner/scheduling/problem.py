"""What the scheduler is given, and what it decides.

Treat all of it as immutable. Work on a pool's instance types and on an existing node is done once per object, so a
caller that solves many similar problems should pass the same objects again.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import NamedTuple

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from joiner.api.k8s.taints import Taint
from joiner.api.k8s.workloads import DaemonSet, LimitRange, Namespace, RuntimeClass
from joiner.api.nodepool import NodePool
from joiner.api.quantity import Resources, subtract, total
from joiner.api.requirements import Requirements, min_values_at_launch
from joiner.catalog.types import InstanceType, Offering
from joiner.scheduling.affinity import Label, PodSelector, required_anti_affinity
from joiner.scheduling.attachments import ReportedLimit
from joiner.scheduling.pods import NODE_NAME, HostPort, bound_requests, host_ports
from joiner.scheduling.residents import Residents

# In a pool's limits and usage, the number of nodes.
NODES = "nodes"


def identity(pod: Pod) -> str:
    """Pods read from files have no uid."""
    return pod.metadata.uid or pod.key


def named_claims(pod: Pod) -> set[str]:
    claims = (each.persistent_volume_claim for each in pod.spec.volumes)
    return {f"{pod.namespace}/{each.claim_name}" for each in claims if each}


@dataclass(frozen=True, eq=False)
class Pool:
    node_pool: NodePool
    instance_types: Sequence[InstanceType]
    # The capacity of the pool's nodes and claims, and their number under `nodes`.
    usage: Resources = field(default_factory=dict)
    # Whether a node may offer fewer values than `minValues` asks for, when no more can be had for its pods.
    relaxes_min_values: bool = False

    @cached_property
    def requirements(self) -> Requirements:
        return self.node_pool.requirements

    @cached_property
    def min_values(self) -> dict[str, int]:
        return min_values_at_launch(self.node_pool.spec.template.spec.requirements)


@dataclass(frozen=True, eq=False)
class ExistingNode:
    """A node, or a claim that will become one. `pods` are those bound to it."""

    name: str
    labels: Mapping[str, str]
    taints: Sequence[Taint]
    allocatable: Resources
    pods: Sequence[Pod] = ()
    _: KW_ONLY
    # A booting node is charged for the DaemonSets not yet on it, and Kubernetes's own passing taints are overlooked.
    booting: bool = False
    # The pods of a node that takes no more still count for spread and affinity.
    schedulable: bool = True

    @cached_property
    def view(self) -> dict[str, str]:
        """The labels as requirements see them: old names stand in for missing new ones, and the name is among them."""
        old = {new: self.labels[old] for old, new in labels.ALIASES.items() if old in self.labels}
        hostname = self.labels.get(labels.HOSTNAME, self.name)
        # A pool's node may be listed under the name of its claim.
        name = hostname if labels.NODE_POOL in self.labels else self.name
        return {**old, **self.labels, labels.HOSTNAME: hostname, NODE_NAME: name}

    @cached_property
    def identities(self) -> frozenset[str]:
        return self._pods.derived(_identities)

    @cached_property
    def residents(self) -> list[Pod]:
        return self._pods.derived(_unfinished)

    @cached_property
    def free(self) -> Resources:
        return subtract(self.allocatable, self._pods.derived(_requested))

    @cached_property
    def ports(self) -> list[HostPort]:
        return self._pods.derived(_ports)

    @cached_property
    def claim_users(self) -> list[tuple[str, Pod]]:
        return self._pods.derived(_claim_users)

    @cached_property
    def residents_by_label(self) -> dict[Label | None, list[Pod]]:
        return self._pods.derived(_by_label)

    @cached_property
    def anti_affinity(self) -> dict[Label | None, list[tuple[Pod, str, PodSelector]]]:
        """Each resident's required terms (owner, topology key, peers), under the anchors of their peers."""
        return self._pods.derived(_anti_affinity)

    @cached_property
    def watched_labels(self) -> frozenset[str]:
        """The keys of the pod labels that the residents' anti-affinity selects by."""
        return self._pods.derived(_watched_labels)

    @cached_property
    def _pods(self) -> Residents:
        return Residents.of(self.pods)


def _identities(pods: Residents) -> frozenset[str]:
    return frozenset(map(identity, pods))


def _unfinished(pods: Residents) -> list[Pod]:
    return [pod for pod in pods if not pod.finished]


def _requested(pods: Residents) -> Resources:
    return total(map(bound_requests, pods.derived(_unfinished)))


def _ports(pods: Residents) -> list[HostPort]:
    return [port for pod in pods.derived(_unfinished) for port in host_ports(pod.spec)]


def _claim_users(pods: Residents) -> list[tuple[str, Pod]]:
    return [(key, pod) for pod in pods.derived(_unfinished) if pod.spec.volumes for key in named_claims(pod)]


def _by_label(pods: Residents) -> dict[Label | None, list[Pod]]:
    found: dict[Label | None, list[Pod]] = {None: pods.derived(_unfinished)}
    for pod in found[None]:
        for label in pod.labels.items():
            found.setdefault(label, []).append(pod)
    return found


def _anti_affinity(pods: Residents) -> dict[Label | None, list[tuple[Pod, str, PodSelector]]]:
    found = defaultdict(list)
    for pod in (each for each in pods.derived(_unfinished) if each.spec.affinity):
        for key, peers in required_anti_affinity(pod):
            for anchor in peers.anchors:
                found[anchor].append((pod, key, peers))
    return dict(found)


def _watched_labels(pods: Residents) -> frozenset[str]:
    terms = (term for each in pods.derived(_anti_affinity).values() for term in each)
    return frozenset(each.key for _, _, peers in terms for each in peers.labels)


class NodeIndex:
    """Nodes by their residents' labels and anti-affinity. It pays when many problems have most nodes in common."""

    def __init__(self, nodes: Iterable[ExistingNode] = ()) -> None:
        self.nodes = frozenset(nodes)

    @cached_property
    def by_label(self) -> Mapping[Label | None, Collection[ExistingNode]]:
        found: dict[Label | None, list[ExistingNode]] = defaultdict(list, {None: [*self.nodes]})
        for node in self.nodes:
            for label in {label for pod in node.residents for label in pod.metadata.labels.items()}:
                found[label].append(node)
        return found

    @cached_property
    def by_anchor(self) -> Mapping[Label | None, Collection[ExistingNode]]:
        found = defaultdict(list)
        for node in self.nodes:
            for anchor in node.anti_affinity:
                found[anchor].append(node)
        return found


@dataclass(frozen=True, eq=False)
class Problem:
    # Pods that need a place. One that is also listed on a node is taken to be leaving it.
    pods: Sequence[Pod]
    pools: Sequence[Pool]
    nodes: Sequence[ExistingNode] = ()
    daemon_sets: Sequence[DaemonSet] = ()
    # Pod uid to node name. A pinned pod stays on its node while that is listed and schedulable.
    pinned: Mapping[str, str] = field(default_factory=dict)
    _: KW_ONLY
    # For namespace selectors. A namespace that is not listed has only its name label.
    namespaces: Sequence[Namespace] = ()
    # What admission adds to the pods of DaemonSets. Pods are taken to have been through admission.
    limit_ranges: Sequence[LimitRange] = ()
    # Pod uid to node name. The pod is tried there first, with every check.
    seats: Mapping[str, str] = field(default_factory=dict)
    # Nodes whose room is meant for pods that come later. Only a pod with a seat there may use it.
    reserved: frozenset[str] = frozenset()
    # Pod uid to zone. A pod that is spread over zones and needs a new node gets it there, if it may.
    zones: Mapping[str, str] = field(default_factory=dict)
    runtime_classes: Sequence[RuntimeClass] = ()
    # The newest pod of each DaemonSet, by its key, which shows what else admission adds.
    daemon_pods: Mapping[str, Pod] = field(default_factory=dict)
    # A pod whose claim, volume or class is not listed is unschedulable.
    volume_claims: Sequence[PersistentVolumeClaim] = ()
    volumes: Sequence[PersistentVolume] = ()
    storage_classes: Sequence[StorageClass] = ()
    csi_nodes: Sequence[CSINode] = ()
    # Of all nodes, also those that are leaving and so not listed.
    reported_limits: frozenset[ReportedLimit] = frozenset()
    # Preferred affinities and `ScheduleAnyway` spread constraints. A pool's PreferNoSchedule taints still count.
    ignores_preferences: bool = False
    # kube-scheduler will place the pods as it likes, so new nodes are chosen to suit it.
    unsteered: bool = False
    # It changes no plan, whichever nodes it has: those that it lacks are looked at one by one.
    index: NodeIndex = field(default_factory=NodeIndex)
    # Once this has passed, solving raises `CutOff`.
    cutoff: Deadline | None = None


@dataclass(frozen=True, slots=True)
class PlannedNode:
    """A node to launch. Its pods can run on every available offering that `requirements` allow."""

    pool: NodePool
    instance_type: InstanceType
    offering: Offering
    pods: list[Pod]
    # Of the pods and of the DaemonSets that will run beside them.
    requests: Resources
    labels: dict[str, str]
    # The labels that come from neither the type nor the offering.
    custom_labels: dict[str, str]
    requirements: Requirements
    # Cheapest first, starting with `instance_type`.
    alternatives: list[InstanceType]
    # Pods that do not exist yet, which it has room for too. `requests` includes them.
    expected: Sequence[Pod] = ()
    # For how many pods of each CapacityBuffer it has room besides.
    spare: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    # What it has instead, for each of the pool's `minValues` that it falls short of.
    relaxed_min_values: Mapping[str, int] = field(default_factory=dict)

    @property
    def only_for_buffers(self) -> bool:
        return bool(self.spare) and not self.pods


class Unschedulable(NamedTuple):
    pod: Pod
    # One cause that rules out every pool, or what rules out each, by the pool's name.
    why: str | Mapping[str, str]

    @property
    def reasons(self) -> list[str]:
        if isinstance(self.why, str):
            return [self.why]
        return [f"NodePool {name}: {why}" for name, why in self.why.items()]

    @property
    def reason(self) -> str:
        return "; ".join(self.reasons)


@dataclass(frozen=True, slots=True)
class Plan:
    nodes: list[PlannedNode] = field(default_factory=list)
    # Pending pods that go to existing or booting nodes, pinned ones included.
    existing: dict[str, list[Pod]] = field(default_factory=dict)
    unschedulable: list[Unschedulable] = field(default_factory=list)
    # Only from `solve_in_time`: the pods that there was no time for, and where the next plan should begin.
    unreached: Sequence[Pod] = ()
    resume_at: str = ""

    @property
    def list_price(self) -> float:
        """Of the new nodes, in dollars an hour."""
        return math.fsum(node.offering.list_price for node in self.nodes)

    @property
    def billed_price(self) -> float:
        return math.fsum(node.offering.billed_price for node in self.nodes)
