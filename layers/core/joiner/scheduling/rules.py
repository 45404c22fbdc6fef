"""What a pod's spec says about other pods, and what it only prefers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, product

from joiner.api.pod import Pod
from joiner.scheduling.needs import Terms, term_of
from joiner.scheduling.peers import Peers, affinity_peers, required_anti_affinity, spread_peers, topology_key

# Every combination of this many preferences is tried. Weaker ones are given up first, one by one.
_COMBINED = 4


@dataclass(frozen=True, slots=True)
class Spread:
    key: str
    peers: Peers
    max_skew: int
    min_domains: int
    honors_affinity: bool
    honors_taints: bool


@dataclass(frozen=True, slots=True)
class Apart:
    key: str
    peers: Peers


@dataclass(frozen=True, slots=True)
class Together:
    """kube-scheduler counts a pod towards a required affinity term only if it matches all of them."""

    key: str
    peers: tuple[Peers, ...]


@dataclass(frozen=True, slots=True)
class OnNodes:
    terms: Terms


@dataclass(frozen=True, slots=True)
class Untainted:
    """Keeps off the pools with a PreferNoSchedule taint that the pod does not tolerate."""


PodRule = Spread | Apart | Together
Rule = PodRule | OnNodes | Untainted


def rules_of(pod: Pod) -> tuple[list[Rule], list[Rule]]:
    """Those required, and those preferred, strongest first."""
    required: list[Rule] = [Apart(key, peers) for key, peers in required_anti_affinity(pod)]
    weighted: list[tuple[int, Rule]] = []
    for each in pod.spec.topology_spread_constraints:
        policies = each.node_affinity_policy == "Honor", each.node_taints_policy == "Honor"
        key = topology_key(each.topology_key)
        spread = Spread(key, spread_peers(each, pod), each.max_skew, each.min_domains or 1, *policies)
        if each.when_unsatisfiable == "DoNotSchedule":
            required.append(spread)
        else:
            weighted.append((0, spread))
    affinity = pod.spec.affinity
    if affinity and affinity.node_affinity:
        weighted += [(each.weight, OnNodes((term_of(each.preference),))) for each in affinity.node_affinity.preferred]
    if affinity and affinity.pod_affinity:
        terms = affinity.pod_affinity.required
        peers = tuple(affinity_peers(term, pod) for term in terms)
        required += [Together(topology_key(term.topology_key), peers) for term in terms]
        for wish in affinity.pod_affinity.preferred:
            term = wish.pod_affinity_term
            weighted.append((wish.weight, Together(topology_key(term.topology_key), (affinity_peers(term, pod),))))
    if affinity and affinity.pod_anti_affinity:
        for wish in affinity.pod_anti_affinity.preferred:
            term = wish.pod_affinity_term
            weighted.append((wish.weight, Apart(topology_key(term.topology_key), affinity_peers(term, pod))))
    return required, [rule for _, rule in sorted(weighted, key=lambda each: -each[0])]


def peers_in(rule: Rule) -> tuple[Peers, ...]:
    if isinstance(rule, Together):
        return rule.peers
    return (rule.peers,) if isinstance(rule, Spread | Apart) else ()


def relaxations(preferred: Sequence[Rule]) -> Iterator[Sequence[Rule]]:
    """Sets of preferences to try in turn, from all to none. A stronger one is never given up for weaker ones."""
    for count in range(len(preferred), _COMBINED, -1):
        yield preferred[:count]
    for kept in product((True, False), repeat=min(len(preferred), _COMBINED)):
        yield list(compress(preferred, kept))
