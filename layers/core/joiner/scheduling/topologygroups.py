"""Which pods each topology rule is about, and where those that already run are."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.taints import Toleration, untolerated
from joiner.scheduling.affinity import (
    AffinityRule,
    AntiAffinityRule,
    Label,
    NamespaceLabels,
    PodRule,
    PodSelector,
    Rule,
    Spread,
    peers_in,
    required_anti_affinity,
)
from joiner.scheduling.cutoff import checked
from joiner.scheduling.daemons import Daemon
from joiner.scheduling.groups import Group
from joiner.scheduling.pods import ANYWHERE, Terms, clash
from joiner.scheduling.problem import ExistingNode, NodeIndex
from joiner.scheduling.templates import Templates


@dataclass(frozen=True, slots=True)
class TopologyNodeFilter:
    """The nodes that a spread constraint looks at. `tolerations` is None when it ignores taints."""

    keys: frozenset[str]
    terms: Terms
    tolerations: tuple[Toleration, ...] | None

    def includes(self, node: ExistingNode) -> bool:
        return (
            self.keys <= node.view.keys()
            and any(term.matches(node.view) for term in self.terms)
            and (self.tolerations is None or not untolerated(node.taints, self.tolerations))
        )

    def options(self, templates: Templates) -> int:
        mask = templates.matching(self.terms)
        for key in self.keys:
            mask &= ~templates.domains(key).get(None, 0)
        if (tolerations := self.tolerations) is not None:
            mask &= templates.where(lambda each: 0 if untolerated(each.taints, tolerations) else each.index.everything)
        return mask


@dataclass(eq=False, slots=True)
class TopologyGroup:
    """Some pods, counted by the value of one node label. For the hostname, they are counted by node name."""

    key: str
    members: set[Group]
    running: dict[str, int] = field(default_factory=dict)
    # The options that come with such a pod, from a DaemonSet.
    daemons: int = 0
    # Only for spread across more than nodes. `running` then lists the empty domains too.
    node_filter: TopologyNodeFilter | None = None
    filtered_options: int = 0


class TopologyGroups:
    def __init__(
        self,
        groups: Sequence[Group],
        nodes: Sequence[ExistingNode],
        daemons: Sequence[Daemon],
        templates: Templates,
        namespaces: NamespaceLabels,
        launchable: int,
        index: NodeIndex,
        cutoff: Deadline | None,
    ) -> None:
        """`launchable` has the options that suit some pending pod."""
        self._nodes, self._daemons, self._templates, self._namespaces = nodes, daemons, templates, namespaces
        self._launchable, self._index, self._cutoff = launchable, index, cutoff
        self._by_label: dict[Label | None, list[Group]] = {None: list(groups)}
        for group in checked(groups, cutoff):
            for label in group.sample.labels.items():
                self._by_label.setdefault(label, []).append(group)
        self._by_key: dict[Hashable, TopologyGroup] = {}
        self._domains: dict[Hashable, list[str]] = {}
        self.of_rule: dict[tuple[Group, Rule], TopologyGroup] = {}
        self.counting: dict[Group, list[TopologyGroup]] = {group: [] for group in groups}
        for group in checked(groups, cutoff):
            for rule in (*group.required, *group.preferred):
                if isinstance(rule, PodRule):
                    self.of_rule[group, rule] = self._of(group, rule)
        self.port_rivals = self._port_rivals(groups)
        # Where the anti-affinity of running pods keeps a group out: by label, the values, each with one such pod.
        self.barred: dict[Group, dict[str, dict[str, Pod]]] = defaultdict(dict)
        # The options that the anti-affinity of DaemonSets keeps a group off.
        self.shunned: dict[Group, int] = defaultdict(int)
        self._find_bars()

    def _of(self, group: Group, rule: PodRule) -> TopologyGroup:
        peers, node_filter = peers_in(rule), _node_filter(group, rule)
        name = (rule.key, peers, node_filter, isinstance(rule, Spread))
        if name not in self._by_key:
            topology_group = self._by_key[name] = TopologyGroup(rule.key, set(), node_filter=node_filter)
            for member in self._groups_among(peers):
                topology_group.members.add(member)
                self.counting[member].append(topology_group)
            if node_filter:
                topology_group.filtered_options = node_filter.options(self._templates)
                topology_group.running = dict.fromkeys(
                    self._domains_in(rule.key, node_filter, topology_group.filtered_options), 0
                )
            for domain, count in self._count(rule, peers, node_filter).items():
                topology_group.running[domain] = count
            for daemon in self._daemons:
                if self._among(daemon.pod, peers):
                    topology_group.daemons |= self._running(daemon, rule.key)
        return self._by_key[name]

    def _running(self, daemon: Daemon, key: str) -> int:
        """A node without the key is in no domain, so no rule counts its pods."""
        return self._templates.running(daemon) & ~self._templates.domains(key).get(None, 0)

    def _among(self, pod: Pod, peers: Sequence[PodSelector]) -> bool:
        return all(each.include(pod, self._namespaces) for each in peers)

    def _groups_among(self, peers: Sequence[PodSelector]) -> Iterator[Group]:
        candidates = (group for anchor in peers[0].anchors for group in self._by_label.get(anchor, ()))
        return (group for group in checked(candidates, self._cutoff) if self._among(group.sample, peers))

    def _count(
        self, rule: PodRule, peers: Sequence[PodSelector], node_filter: TopologyNodeFilter | None
    ) -> Mapping[str, int]:
        counts: Counter[str] = Counter()
        # Spread overlooks terminating pods, and affinity does not.
        overlooks = isinstance(rule, Spread)
        for anchor in peers[0].anchors:
            for node in checked(self._with_unindexed(self._index.by_label.get(anchor, ())), self._cutoff):
                if pods := node.residents_by_label.get(anchor):
                    found = sum(self._among(pod, peers) and not (overlooks and pod.deleting) for pod in pods)
                    domain = domain_of(node, rule.key)
                    if found and domain is not None and (node_filter is None or node_filter.includes(node)):
                        counts[domain] += found
        return counts

    def _with_unindexed(self, found: Iterable[ExistingNode]) -> Sequence[ExistingNode]:
        """The problem's nodes, in order, that the index has found or does not know."""
        if not self._index.nodes:
            return self._nodes
        return sorted(self._unindexed.union(filter(self._order.__contains__, found)), key=self._order.__getitem__)

    @cached_property
    def _order(self) -> dict[ExistingNode, int]:
        return dict(zip(self._nodes, range(len(self._nodes)), strict=True))

    @cached_property
    def _unindexed(self) -> set[ExistingNode]:
        return set(self._nodes) - self._index.nodes

    def _domains_in(self, key: str, node_filter: TopologyNodeFilter, options: int) -> list[str]:
        """Those with a node, and those that this plan could give one."""
        if (key, node_filter) not in self._domains:
            reachable = options & self._launchable
            found = {value for value, mask in self._templates.domains(key).items() if mask & reachable} | {None}
            for node in self._nodes:
                if (value := node.view.get(key)) not in found and node_filter.includes(node):
                    found.add(value)
            self._domains[key, node_filter] = sorted(each for each in found if each is not None)
        return self._domains[key, node_filter]

    def _port_rivals(self, groups: Sequence[Group]) -> dict[Group, TopologyGroup]:
        with_ports = [group for group in groups if group.needs.ports]
        by_ports = {}
        for ports in checked(dict.fromkeys(group.needs.ports for group in with_ports), self._cutoff):
            rivals = [group for group in with_ports if clash(ports, group.needs.ports)]
            by_ports[ports] = TopologyGroup(labels.HOSTNAME, set(rivals))
            for rival in rivals:
                self.counting[rival].append(by_ports[ports])
        return {group: by_ports[group.needs.ports] for group in with_ports}

    def _find_bars(self) -> None:
        matched: dict[PodSelector, list[Group]] = {}
        found = (node for label in self._by_label for node in self._index.by_anchor.get(label, ()))
        for node in checked(self._with_unindexed(found), self._cutoff):
            for anchor, terms in node.anti_affinity.items():
                for owner, key, peers in terms if anchor in self._by_label else ():
                    if peers not in matched:
                        matched[peers] = list(self._groups_among([peers]))
                    if (domain := domain_of(node, key)) is not None:
                        for group in matched[peers]:
                            self.barred[group].setdefault(key, {}).setdefault(domain, owner)
        for daemon in self._daemons:
            for key, peers in required_anti_affinity(daemon.pod):
                for group in self._groups_among([peers]):
                    self.shunned[group] |= self._running(daemon, key)


def domain_of(node: ExistingNode, key: str) -> str | None:
    return node.name if key == labels.HOSTNAME else node.view.get(key)


def _node_filter(group: Group, rule: PodRule) -> TopologyNodeFilter | None:
    if isinstance(rule, AntiAffinityRule | AffinityRule) or rule.key == labels.HOSTNAME:
        return None
    keys = {rule.key, *(each.key for each in group.required if isinstance(each, Spread))}
    terms = group.own_terms if rule.honors_affinity else ANYWHERE
    return TopologyNodeFilter(frozenset(keys), terms, group.needs.tolerations if rule.honors_taints else None)
