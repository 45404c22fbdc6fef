"""A small likeness of a large cluster, on which most hopeless moves can be ruled out in little time.

Solving for a few pods takes time in proportion to the cluster. A sketch has only the nodes with the most room, and
stand-ins for the rest that carry the pods which the moving ones' rules count. No move is approved on a sketch alone.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from joiner.api import labels
from joiner.api.pod import Affinity, Pod
from joiner.api.quantity import CPU, MEMORY, PODS
from joiner.disruption.sizes import weight
from joiner.scheduling.peers import Label
from joiner.scheduling.problem import ExistingNode, Problem
from joiner.scheduling.requests import pod_requests
from joiner.scheduling.rules import PodRule, Together, peers_in, rules_of

_FROM_OWN_POOLS = 48
_FROM_OTHERS = 16


class Sketcher:
    def __init__(self, nodes: Collection[ExistingNode]) -> None:
        self._roomiest = sorted((each for each in nodes if each.schedulable), key=lambda each: -weight(each.free))
        self._nodes = nodes
        self._found: dict[Label | None, list[tuple[ExistingNode, list[Pod]]]] = {}
        samples: dict[Hashable, ExistingNode] = {}
        self._sample = {each.name: samples.setdefault(_kind(each), each) for each in nodes}

    def sketches(
        self, problem: Problem, pools: Collection[str | None], gone: Collection[str], now: Mapping[str, ExistingNode]
    ) -> Iterator[Problem]:
        """The quicker first. `now` has the nodes as earlier moves have left them."""
        roomy = self._roomy(problem.pods, pools, gone, now)
        # Rules between pods take most of the time, and what is too dear without them is no cheaper with them.
        yield replace(problem, nodes=roomy, pods=[_without_pod_rules(pod) for pod in problem.pods])
        if any(map(_has_pod_rules, problem.pods)):
            others = self._stand_ins(problem.pods, {*gone, *(each.name for each in roomy)})
            yield replace(problem, nodes=[*roomy, *others])

    def _roomy(
        self, pods: Sequence[Pod], pools: Collection[str | None], gone: Collection[str], now: Mapping[str, ExistingNode]
    ) -> list[ExistingNode]:
        requests = [pod_requests(pod.spec) for pod in pods]
        cpu, memory = (min((each.get(name, 0) for each in requests), default=0) for name in (CPU, MEMORY))
        roomy = [
            node
            for each in self._roomiest
            if (free := each.free).get(CPU, 0) >= cpu and free.get(MEMORY, 0) >= memory and free.get(PODS, 0) > 0
            if each.name not in gone and (node := now.get(each.name))
        ]
        return [
            *islice((each for each in roomy if each.labels.get(labels.NODE_POOL) in pools), _FROM_OWN_POOLS),
            *islice((each for each in roomy if each.labels.get(labels.NODE_POOL) not in pools), _FROM_OTHERS),
        ]

    def _stand_ins(self, pods: Sequence[Pod], left_out: Collection[str]) -> Iterator[ExistingNode]:
        counted: dict[ExistingNode, dict[int, Pod]] = defaultdict(dict)
        for anchor in dict.fromkeys(_anchors(pods)):
            if anchor not in self._found:
                holding = ((node, node.residents_by_label.get(anchor)) for node in self._nodes)
                self._found[anchor] = [(node, peers) for node, peers in holding if peers]
            for node, peers in self._found[anchor]:
                if node.name not in left_out:
                    counted[self._sample[node.name]].update((id(pod), pod) for pod in peers)
        for sample, held in counted.items():
            name = f"nodes like {sample.name}"
            yield ExistingNode(name, sample.labels, sample.taints, {}, [*held.values()], schedulable=False)


def _kind(node: ExistingNode) -> Hashable:
    return frozenset(each for each in node.labels.items() if each[0] != labels.HOSTNAME), repr(node.taints)


def _has_pod_rules(pod: Pod) -> bool:
    spec = pod.spec
    near = spec.affinity and (spec.affinity.pod_affinity or spec.affinity.pod_anti_affinity)
    return bool(near or spec.topology_spread_constraints)


def _without_pod_rules(pod: Pod) -> Pod:
    if not _has_pod_rules(pod):
        return pod
    affinity = pod.spec.affinity and Affinity(node_affinity=pod.spec.affinity.node_affinity)
    spec = pod.spec.model_copy(update={"affinity": affinity, "topology_spread_constraints": ()})
    return pod.model_copy(update={"spec": spec})


def _anchors(pods: Iterable[Pod]) -> Iterator[Label | None]:
    """Labels by which to find the pods that matter even on a node with no room."""
    for pod in pods:
        if _has_pod_rules(pod):
            for rule in (rule for rules in rules_of(pod) for rule in rules):
                if isinstance(rule, Together) or (isinstance(rule, PodRule) and rule.key != labels.HOSTNAME):
                    yield from peers_in(rule)[0].anchors
