"""A plan in the making. Every pod enters it through the checks here, so it is valid at all times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from joiner.api.k8s.pod import Pod
from joiner.api.k8s.taints import TRANSIENT_KEYS
from joiner.api.labels import HOSTNAME
from joiner.api.quantity import CPU, MEMORY, total
from joiner.api.requirements import Requirements
from joiner.scheduling.affinity import NamespaceLabels, OnNodes, PodRule, Untainted, relaxations, required_anti_affinity
from joiner.scheduling.attachments import VolumeLimits
from joiner.scheduling.cutoff import check, checked
from joiner.scheduling.daemons import Daemon, daemons_of
from joiner.scheduling.groups import Group, groups_of
from joiner.scheduling.limits import RemainingLimits
from joiner.scheduling.nodes import DraftNode, DraftNodeClaim, required_options_of, times, unattached
from joiner.scheduling.partners import awaited_places
from joiner.scheduling.pods import both
from joiner.scheduling.problem import ExistingNode, Problem, Unschedulable, identity
from joiner.scheduling.templates import NodeClaimTemplate, Templates, templates_of
from joiner.scheduling.topology import Constraints, Topology, discourages
from joiner.scheduling.topologygroups import TopologyGroups
from joiner.scheduling.volumes import Storage


class PreparedProblem:
    def __init__(self, problem: Problem) -> None:
        self.problem, cutoff = problem, problem.cutoff
        daemons = daemons_of(problem)
        pods = {identity(pod): pod for pod in problem.pods}
        pending = frozenset(pods)
        self.pinned = _take_pinned(problem, pods)
        nodes = [
            _settled(each, pending, self.pinned.get(each.name, ()), daemons) for each in checked(problem.nodes, cutoff)
        ]
        self.open_nodes = [node for node in nodes if node.schedulable]
        self.storage = Storage(problem, nodes)
        watched = {each.key for one in daemons for _, peers in required_anti_affinity(one.pod) for each in peers.labels}
        watched.update(*(node.watched_labels for node in checked(nodes, cutoff)))
        groups = groups_of(pods.values(), self.storage, watched, cutoff)
        if problem.ignores_preferences:
            groups = [replace(group, preferred=[]) for group in checked(groups, cutoff)]
        self.refused = [Unschedulable(pod, group.fault) for group in groups if group.fault for pod in group.pods]
        self.groups = groups = sorted((group for group in checked(groups, cutoff) if not group.fault), key=_urgency)
        self.attachments = {name for group in groups for name, _ in group.mounts.attachments}
        pools = [pool.node_pool.name for pool in problem.pools] if self.attachments else []
        if self.attachments:
            daemons = [_with_attachments(each, self.storage) for each in daemons]
        self.templates = _templates(
            problem, groups, daemons, {name: self.storage.limits_of(name) for name in checked(pools, cutoff)}
        )
        self._suitable = {group: self.templates.suiting(group.needs) for group in checked(groups, cutoff)}
        launchable = 0
        for mask in checked(self._suitable.values(), cutoff):
            launchable |= mask
        self.topology_groups = TopologyGroups(
            groups,
            nodes,
            daemons,
            self.templates,
            NamespaceLabels(problem.namespaces),
            launchable,
            problem.index,
            cutoff,
        )
        self.awaited = awaited_places(self.topology_groups, self.templates, self._suitable, self.open_nodes, cutoff)

    def relaxed_constraints(self, group: Group) -> Iterator[Constraints]:
        """The group with all of its preferences, and then with fewer and fewer."""
        preferred = group.preferred
        if any(discourages(template, group) for template in self.templates.discouraging):
            preferred = [Untainted(), *preferred]
        return (
            Constraints(group, kept, self._suitable[group], self.topology_groups, self.templates)
            for kept in relaxations(preferred)
        )


def _take_pinned(problem: Problem, pods: dict[str, Pod]) -> dict[str, list[Pod]]:
    pinned: dict[str, list[Pod]] = {}
    if problem.pinned:
        schedulable = {node.name for node in problem.nodes if node.schedulable}
        for key in [key for key in pods if problem.pinned.get(key) in schedulable]:
            pinned.setdefault(problem.pinned[key], []).append(pods.pop(key))
    return pinned


def _settled(
    node: ExistingNode, pending: frozenset[str], pinned: Sequence[Pod], daemons: Sequence[Daemon]
) -> ExistingNode:
    """The node once it has booted, its pinned pods have come and its pending ones have left."""
    if not node.booting and not pinned and node.identities.isdisjoint(pending):
        return node
    pods = [*(pod for pod in node.pods if identity(pod) not in pending), *pinned]
    taints = node.taints
    if node.booting:
        taints = [each for each in taints if each.key not in TRANSIENT_KEYS]
        present = {(pod.namespace, owner.name) for pod in node.residents for owner in pod.metadata.owner_references}
        coming = (each for each in daemons if (each.pod.namespace, each.pod.name) not in present)
        pods += [each.pod for each in coming if each.needs.admit(node.view, taints)]
    return replace(node, pods=pods, taints=taints)


def _with_attachments(daemon: Daemon, storage: Storage) -> Daemon:
    requests = daemon.needs.requests | storage.attachments_for(daemon.pod)
    return replace(daemon, needs=replace(daemon.needs, requests=requests))


def _urgency(group: Group) -> tuple[int, ...]:
    """Pods that a rule only counts go before those that must obey it, and those with a disk before those free."""
    requests = group.needs.requests
    obeys = any(isinstance(rule, PodRule) and rule.key != HOSTNAME for rule in group.required)
    free = not any(group.mounts.terms)
    devices = sum(amount for name, amount in requests.items() if "/" in name)
    return -group.sample.spec.priority, obeys, free, -devices, -requests.get(CPU, 0), -requests.get(MEMORY, 0)


def _templates(
    problem: Problem, groups: Sequence[Group], daemons: Sequence[Daemon], volumes: Mapping[str, VolumeLimits]
) -> Templates:
    terms: list[Requirements] = []
    keys = set()
    for group in checked(groups, problem.cutoff):
        terms += group.needs.terms
        for rule in (*group.required, *group.preferred):
            if isinstance(rule, OnNodes):
                terms += both(group.needs.terms, rule.terms)
            elif isinstance(rule, PodRule):
                keys.add(rule.key)
    return Templates(templates_of(problem.pools, daemons, terms, keys, volumes, problem.cutoff))


@dataclass(eq=False, slots=True)
class PodBatch:
    """Pods with the same constraints that need new nodes among the same options."""

    constraints: Constraints
    mask: int
    pods: list[Pod]


class DraftPlan:
    def __init__(self, prepared: PreparedProblem) -> None:
        self.prepared = prepared
        self.templates, self.cutoff = prepared.templates, prepared.problem.cutoff
        self.topology = Topology()
        self.limits = RemainingLimits(self.templates)
        self.existing: dict[str, DraftNode] = {}
        self.new: list[DraftNodeClaim] = []
        self.unplaced = sum(len(group.pods) for group in prepared.groups)
        # Where pods wait for a partner that has no place there yet.
        self.awaited = {topology_group: set(places) for topology_group, places in prepared.awaited.items()}

    def draft_node_of(self, node: ExistingNode) -> DraftNode:
        if node.name not in self.existing:
            storage, wanted = self.prepared.storage, self.prepared.attachments
            limits, attached = (storage.limits_on(node, wanted), storage.attached(node)) if wanted else ({}, {})
            self.existing[node.name] = DraftNode(node, limits, attached)
        return self.existing[node.name]

    def room_on(self, draft_node: DraftNode | DraftNodeClaim, constraints: Constraints, wanted: int) -> int:
        room = draft_node.room_for(constraints.requests, wanted, unattached(draft_node, constraints.shared))
        return room and self.topology.room_on(constraints, draft_node.name, room)

    def put(self, draft_node: DraftNode, constraints: Constraints, pods: Sequence[Pod]) -> None:
        draft_node.take(constraints.requests, len(pods))
        draft_node.take(unattached(draft_node, constraints.shared), 1)
        draft_node.attached |= constraints.shared
        draft_node.pods += pods
        self.unplaced -= len(pods)
        self.topology.record_on(constraints, draft_node.name, len(pods))

    def blank(self, template: NodeClaimTemplate) -> DraftNodeClaim:
        """It joins the draft with its first pod."""
        return DraftNodeClaim(template, len(self.new))

    def launchable(self, mask: int) -> list[tuple[NodeClaimTemplate, int]]:
        """What a new node among these options would be, from each template that can still launch one."""
        found = (
            (each, required_options_of(each, own, self.limits.affordable(each)))
            for each, own in self.templates.parts(mask)
        )
        return [(template, required_options) for template, required_options in found if required_options]

    def quote(self, draft_node: DraftNodeClaim, batch: PodBatch, count: int) -> int:
        """The node's required options with this many more of the batch, or zero if it cannot take them."""
        mask = self.templates.within(draft_node.template, batch.mask)
        if not mask & draft_node.suitable or self.topology.room_on(batch.constraints, draft_node.name, count) < count:
            return 0
        requests = times(batch.constraints.requests, count)
        if batch.constraints.shared:
            requests = total((requests, unattached(draft_node, batch.constraints.shared)))
        return draft_node.quote(mask, requests, self.limits)[1]

    def load(self, draft_node: DraftNodeClaim, pod_counts: Sequence[tuple[PodBatch, int]]) -> bool:
        """Moves so many pods of each batch to the node, or none. The caller has checked the hostname limits."""
        check(self.cutoff)
        template, mask, shared = draft_node.template, -1, dict[str, str]()
        apart = [self.templates.within(template, batch.mask) for batch, _ in pod_counts]
        for own in apart:
            mask &= own
        for batch, _ in pod_counts:
            shared |= batch.constraints.shared
        requests = total(
            (*(times(batch.constraints.requests, count) for batch, count in pod_counts), unattached(draft_node, shared))
        )
        quote = draft_node.quote(mask, requests, self.limits, apart)
        if not quote[1]:
            return False
        if not draft_node.pods:
            self.new.append(draft_node)
        draft_node.take(quote, requests, self.limits)
        draft_node.attached |= shared
        for batch, count in pod_counts:
            draft_node.pods += batch.pods[:count]
            del batch.pods[:count]
            self.unplaced -= count
            self.topology.record_on(batch.constraints, draft_node.name, count)
        return True
