"""What a move must save, what its evictions count for, and how large it may be."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.quantity import total
from joiner.disruption.budgets import Budgets
from joiner.disruption.consolidation.estimates import Estimate
from joiner.disruption.consolidation.placements import Host
from joiner.provisioning.caps import Headroom
from joiner.scheduling.pods import bound_requests
from joiner.settings import Tuning
from joiner.state.prices import Prices, label_of
from joiner.state.snapshot import Snapshot, StateNode

DEFAULT_MIN_SAVING = 0.1
# Keeps a commit inside one invocation.
MOST_NODES = 50
# Even at 0%, a move must save something, or two sets of nodes of one price could take turns.
_SMALLEST_SAVING = 1e-6
# Under `Balanced`, the share of the pool's price saved, over the share of its pods disrupted, must reach this.
_BALANCE = 0.5
_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
# What an eviction counts for, in shares of what the pool pays for its average pod.
# Usually it is this times the minimum saving.
_EVICTION = 0.5
# Of a node's price. Where a pool's nodes differ widely, the average pod must not keep the cheap ones for ever.
_MOST_FOR_EVICTIONS = 0.75
# Of a pool's price. More idle room than this is no waste from packing, but a drop in demand, which may not last.
_MOST_IDLE = 0.25


class MinSaving(NamedTuple):
    """In dollars an hour, with the reason to give when a move falls short."""

    saving: float
    why: str


def min_saving(state_node: StateNode, snapshot: Snapshot) -> float:
    own = snapshot.supply.pools[state_node.claim.pool_name or ""].switches.min_saving
    return DEFAULT_MIN_SAVING if own is None else own


class Savings:
    def __init__(self, snapshot: Snapshot, prices: Prices) -> None:
        self._snapshot, self._prices = snapshot, prices
        self._known: dict[str, tuple[float, float, float]] = {}

    def price(self, state_node: StateNode) -> float:
        return self._figures(state_node)[0]

    def minimum(self, state_nodes: Sequence[StateNode]) -> MinSaving:
        figures = [self._figures(each) for each in state_nodes]
        least = max(math.fsum(share * price for price, share, _ in figures), _SMALLEST_SAVING)
        if (balanced := math.fsum(each for *_, each in figures)) > least:
            return MinSaving(
                balanced, "the saving is too small for the pods disrupted, under consolidationPolicy: Balanced"
            )
        share = max(share for _, share, _ in figures)
        return MinSaving(least, f"replacing it would save less than {share * 100:g}% of its price")

    def cost_of_evictions(self, state_node: StateNode, surcharge: Callable[[Pod], float]) -> float:
        """In dollars an hour. It is never nothing, so that of two equal fleets the nearer is chosen."""
        (price, share, _), pool = self._figures(state_node), state_node.claim.pool_name
        usual = min(_EVICTION * share * self._per_pod[pool] * _disruption(state_node), _MOST_FOR_EVICTIONS * price)
        extra = self._used_per_pod[pool] * math.fsum(_weight(pod) * surcharge(pod) for pod in state_node.workloads)
        return usual + extra + min(_SMALLEST_SAVING * len(state_node.workloads), price / 100)

    def _figures(self, state_node: StateNode) -> tuple[float, float, float]:
        """Its price, the share of that to save, and what `Balanced` demands."""
        if state_node.name not in self._known:
            pool = self._snapshot.supply.pools[state_node.claim.pool_name or ""]
            balanced = pool.spec.disruption.consolidation_policy == "Balanced"
            self._known[state_node.name] = (
                self._prices.of(state_node) or 0,
                min_saving(state_node, self._snapshot),
                _BALANCE * self._per_pod[pool.name] * _disruption(state_node) if balanced else 0,
            )
        return self._known[state_node.name]

    @cached_property
    def _per_pod(self) -> dict[str | None, float]:
        return self._for_each_pod(lambda each: self._prices.of(each) or 0)

    @cached_property
    def _used_per_pod(self) -> dict[str | None, float]:
        """Without idle room, which would make a node harder to remove the more of the pool is wasted."""
        used = self._for_each_pod(lambda each: (self._prices.of(each) or 0) * _utilization(each))
        return {pool: max(each, (1 - _MOST_IDLE) * self._per_pod[pool]) for pool, each in used.items()}

    def _for_each_pod(self, price: Callable[[StateNode], float]) -> dict[str | None, float]:
        by_pool = defaultdict(list)
        for state_node in self._snapshot.state_nodes.values():
            if state_node.initialized_at and not state_node.marked_for_deletion:
                by_pool[state_node.claim.pool_name].append(state_node)
        return {
            name: math.fsum(map(price, nodes)) / (math.fsum(map(_disruption, nodes)) or 1)
            for name, nodes in by_pool.items()
        }


def _utilization(state_node: StateNode) -> float:
    """Of the resource that is nearest to running out."""
    room = state_node.claim.status.allocatable
    used = total(bound_requests(pod) for pod in state_node.pods if not pod.finished)
    return min(max((used.get(name, 0) / amount for name, amount in room.items() if amount), default=1), 1)


def _disruption(state_node: StateNode) -> float:
    return math.fsum(map(_weight, state_node.workloads))


def _weight(pod: Pod) -> float:
    """1 for an ordinary pod, and from 0 to 10 by its priority and deletion cost, on Karpenter's scales."""
    try:
        cost = int(pod.annotations.get(_DELETION_COST, "0"))
    except ValueError:
        cost = 0
    return min(max(1 + cost / 2**27 + pod.spec.priority / 2**25, 0), 10)


def is_spot(state_node: StateNode) -> bool:
    return label_of(state_node, labels.CAPACITY_TYPE) == labels.SPOT


class MoveRules:
    """The same for the search, whose nodes are `Host`s."""

    def __init__(
        self,
        snapshot: Snapshot,
        tuning: Tuning,
        savings: Savings,
        headroom: Headroom,
        evictions: Callable[[StateNode], float],
    ) -> None:
        self._snapshot, self._tuning, self._savings, self._headroom = snapshot, tuning, savings, headroom
        self._budgets, self.evictions = Budgets(snapshot), evictions
        self._worth: dict[Host, float] = {}
        # Nodes that may only be deleted.
        self.unreplaceable: set[Host] = set()
        self.steered = True

    def state_node(self, host: Host) -> StateNode:
        return self._snapshot.state_nodes[host.node.name]

    def price(self, host: Host) -> float:
        return self._savings.price(self.state_node(host))

    def worth(self, move: Sequence[Host]) -> float:
        """The price of its nodes, less the cost of its evictions."""
        for host in move:
            if host not in self._worth:
                self._worth[host] = self.price(host) - self.evictions(self.state_node(host))
        return sum(self._worth[host] for host in move)

    def minimum(self, move: Sequence[Host]) -> MinSaving:
        return self._savings.minimum([self.state_node(host) for host in move])

    def ceiling(self, move: Sequence[Host]) -> float:
        """The most that its new nodes may cost."""
        return min(math.fsum(map(self.price, move)) - self.minimum(move).saving, self.worth(move))

    def most_launches(self, move: Sequence[Host]) -> int:
        if not self.unreplaceable.isdisjoint(move):
            return 0
        most = int(min(self._tuning.max_replacements, self._headroom.exchanging(len(move), 0).nodes))
        # Left to itself, kube-scheduler mixes up the pods of several replacements, and strands some.
        return most if self.steered else min(most, 1)

    def is_spot_to_spot(self, move: Sequence[Host], launches: Estimate) -> bool:
        """And the setting forbids that."""
        return launches.spot and not self._tuning.spot_to_spot and any(is_spot(self.state_node(each)) for each in move)

    def most_nodes(self, host: Host, removed: int) -> int:
        return min(self._budgets.at_rest(self.state_node(host).claim.pool_name, "Underutilized", removed), MOST_NODES)

    def within_budgets(self, moves: Sequence[Sequence[Host]]) -> bool:
        """A percentage shrinks with the pool, so each move must fit even if it comes last."""
        if not (several := [move for move in moves if len(move) > 1]):
            return True
        removed = self._by_pool(host for move in moves for host in move)
        return all(len(move) <= MOST_NODES for move in several) and all(
            count <= self._budgets.at_rest(pool, "Underutilized", removed[pool] - count)
            for move in several
            for pool, count in self._by_pool(move).items()
        )

    def _by_pool(self, hosts: Iterable[Host]) -> Counter[str | None]:
        return Counter(self.state_node(host).claim.pool_name for host in hosts)
