"""A small likeness of a large cluster, on which most hopeless moves can be ruled out in little time.

Solving for a few pods takes time in proportion to the cluster. A sketch has only the nodes with the most room, and
stand-ins for the rest that carry the pods which the moving ones' rules count. No move is approved on a sketch alone.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from joiner.api import labels
from joiner.api.pod import Pod
from joiner.api.quantity import CPU, MEMORY, PODS
from joiner.disruption.sizes import weight
from joiner.scheduling.peers import Label
from joiner.scheduling.problem import ExistingNode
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

    def nodes_for(
        self, pods: Sequence[Pod], pools: Collection[str | None], gone: Collection[str], now: Mapping[str, ExistingNode]
    ) -> list[ExistingNode]:
        """`now` has the nodes as earlier moves have left them."""
        requests = [pod_requests(pod.spec) for pod in pods]
        cpu, memory = (min((each.get(name, 0) for each in requests), default=0) for name in (CPU, MEMORY))
        roomy = [
            node
            for each in self._roomiest
            if (free := each.free).get(CPU, 0) >= cpu and free.get(MEMORY, 0) >= memory and free.get(PODS, 0) > 0
            if each.name not in gone and (node := now.get(each.name))
        ]
        chosen = [
            *islice((each for each in roomy if each.labels.get(labels.NODE_POOL) in pools), _FROM_OWN_POOLS),
            *islice((each for each in roomy if each.labels.get(labels.NODE_POOL) not in pools), _FROM_OTHERS),
        ]
        return [*chosen, *self._stand_ins(pods, {*gone, *(each.name for each in chosen)})]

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


def _anchors(pods: Iterable[Pod]) -> Iterator[Label | None]:
    """Labels by which to find the pods that matter even on a node with no room."""
    for pod in pods:
        if pod.spec.affinity or pod.spec.topology_spread_constraints:
            for rule in (rule for rules in rules_of(pod) for rule in rules):
                if isinstance(rule, Together) or (isinstance(rule, PodRule) and rule.key != labels.HOSTNAME):
                    yield from peers_in(rule)[0].anchors
