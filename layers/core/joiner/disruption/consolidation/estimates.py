"""What new nodes for some pods would cost, by one pass of the packer."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from joiner.api import labels
from joiner.api.quantity import CPU, MEMORY
from joiner.disruption.consolidation.placements import NewNodes, Placements
from joiner.scheduling.packing.greedy import greedy
from joiner.scheduling.packing.model import Effort, PackingProblem
from joiner.scheduling.packinginput import PackingInput

_GIB = 2**30
# Each is a millicore's worth in bytes. Any of them gives a lower bound, and the best depends on the pods.
_EXCHANGE_RATES = tuple(gib * _GIB / 1000 for gib in (0.01, 2, 4, 6, 8, 12, 16, 1000))


class Estimate(NamedTuple):
    price: float
    nodes: int = 0
    spot: bool = False


NO_NODES, IMPOSSIBLE = Estimate(0), Estimate(math.inf)


class Estimates:
    def __init__(self, placements: Placements) -> None:
        draft = placements.draft
        places = [place for replicas in placements.replicas for place in replicas.new_nodes]
        usable = {each: draft.limits.affordable(each) for each in draft.templates}
        packing = PackingInput(draft, [place.batch for place in places], usable)
        numbers = packing.item_numbers()
        self._items = {place: numbers[place.batch] for place in places if place.batch in numbers}
        candidates = packing.candidates
        self._offerings = [each.template.index.options[each.option].offering for each in candidates]
        bin_types = [packing.bin_type(each, each.cost) for each in candidates]
        self._problem = PackingProblem(packing.items, bin_types, Effort(math.inf, None))
        self._rents = self._problem.rents()
        self._cheapest = min((each.billed_price for each in self._offerings), default=math.inf)
        sizes = [(each.room.get(CPU, 0), each.room.get(MEMORY, 0)) for each in candidates]
        priced = [(each.billed_price, *size) for each, size in zip(self._offerings, sizes, strict=True) if any(size)]
        self._rates = [
            (rate, min((price / (cpu + memory / rate) for price, cpu, memory in priced), default=0))
            for rate in _EXCHANGE_RATES
        ]
        # Each with the price below which it was looked for.
        self._known: dict[frozenset[tuple[int, int]], tuple[Estimate, float]] = {}
        self.steps = 0.0

    def value(self, places: Sequence[NewNodes]) -> float:
        """What a pod in each of these places would cost if nodes could be bought in any fraction."""
        cpu = sum(each.batch.constraints.requests.get(CPU, 0) for each in places)
        memory = sum(each.batch.constraints.requests.get(MEMORY, 0) for each in places)
        return max(price * (cpu + memory / rate) for rate, price in self._rates)

    def at_least(self, places: Sequence[NewNodes]) -> float:
        return max(self.value(places), self._cheapest) if places else 0

    def of(self, places: Sequence[NewNodes], most_nodes: int, below: float = math.inf) -> Estimate:
        if not places:
            return NO_NODES
        if most_nodes < 1 or not all(each in self._items for each in places):
            return IMPOSSIBLE
        demand = Counter(self._items[each] for each in places)
        key = frozenset([*demand.items(), (-1, most_nodes)])
        found, looked_below = self._known.get(key, (IMPOSSIBLE, 0))
        if found is IMPOSSIBLE and looked_below < below:
            found, _ = self._known[key] = self._packed(demand, most_nodes, below), below
        return found

    def _packed(self, demand: Counter[int], most_nodes: int, below: float) -> Estimate:
        problem = self._problem
        problem.effort.left = 0
        bins = greedy(problem, demand, self._rents, self._rents, below)
        if bins and len(bins) > most_nodes:
            whole = problem.cheapest(demand) if problem.may_share(demand) else None
            bins = [whole] if whole else None
        self.steps += len(problem.bin_types) - problem.effort.left
        if not bins:
            return IMPOSSIBLE
        offerings = [self._offerings[each.bin_type] for each in bins]
        spot = any(each.capacity_type == labels.SPOT for each in offerings)
        return Estimate(math.fsum(each.billed_price for each in offerings), len(bins), spot)
