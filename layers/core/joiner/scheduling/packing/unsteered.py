"""For items that will not be steered: the bins that cost least together with those that their stranded items need."""

import math
import random
from collections.abc import Mapping, Sequence
from itertools import cycle
from operator import ge

from joiner.scheduling.packing.greedy import best_ratios, greedy
from joiner.scheduling.packing.model import Bin, Counts, PackingProblem, value_of
from joiner.scheduling.packing.rehearsal import Queue, Scoring, queue_of, rehearse

# Times its rent. A stranded item gets a small bin, in which others may be stranded again.
_STRANDED = 1.15
# Nobody knows the order of kube-scheduler's queue, so a fleet is tried on one for each of these numbers of runs.
_RUNS = (1, 2) * 4
# It is given up as soon as it looks worse, though this many more orders had stranded nothing.
_DOUBT = 0.3
# A bin type is worth trying if it can give this share of the best value for money.
_GOOD_VALUE = 0.85
_TRIES_PER_BIN = 600
# How many bins one try gives up.
_EXCHANGED = 1, 1, 2, 2, 3, 3, 4, 8
# A smaller gain may be luck.
_CLEARLY = 0.99
# A full zone also holds up spread items in the others. A rehearsal does not show that, so it flatters uneven zones.
_FOR_EVEN_ZONES = 1.02


def for_kube_scheduler(problem: PackingProblem, bins: list[Bin], scoring: Scoring) -> list[Bin]:
    """Another packing of the same items, if it does better in orders that the search has not seen."""
    search, effort = _Search(problem, scoring), problem.effort
    parts, found = _by_zone(problem, scoring.zones), list[Bin]()
    for done, (types, demand) in enumerate(parts):
        start = [each.bin_type for each in bins if each.bin_type in types]
        fleet = search.improved(start, types, demand, reserve=effort.left * (1 - 1 / (len(parts) - done)))
        found += search.packed(fleet, demand)
    if not all(problem.may_share(each.load) for each in found):
        return bins
    unseen = search.queues(problem.demand)
    before, after = (search.price([each.bin_type for each in packing], unseen) for packing in (bins, found))
    if after >= before * (_FOR_EVEN_ZONES if parts[1:] else _CLEARLY):
        return bins
    return sorted(found, key=lambda each: -value_of(each.load, search.rents) / problem.costs[each.bin_type])


def _by_zone(problem: PackingProblem, zones: Sequence[str]) -> list[tuple[Sequence[int], Counts]]:
    """Where items are tied to several zones, each gets an even share of the others, as from kube-scheduler."""
    types = {zone: [k for k, each in enumerate(zones) if each == zone] for zone in dict.fromkeys(zones)}
    suited = {zone: frozenset().union(*{problem.bin_types[k].items for k in own}) for zone, own in types.items()}
    choices = {index: [zone for zone in types if index in suited[zone]] for index in problem.demand}
    demands: dict[str, Counts] = {own[0]: {} for own in choices.values() if len(own) == 1}
    if len(demands) < 2 or not all(demands.keys() & own for own in choices.values()):
        return [(range(len(zones)), problem.demand)]
    turns = cycle(demands)
    for index in sorted(choices, key=lambda index: (len(choices[index]), problem.items[index].size), reverse=True):
        for _ in range(problem.demand[index]):
            demand = demands[next(zone for zone in turns if index in suited[zone])]
            demand[index] = demand.get(index, 0) + 1
    return [(types[zone], demand) for zone, demand in demands.items()]


class _Search:
    """A fleet is a list of bin types."""

    def __init__(self, problem: PackingProblem, scoring: Scoring) -> None:
        self._problem, self._scoring, self._rng = problem, scoring, random.Random(0)
        self.rents = problem.rents()
        self._ratios = best_ratios(problem, self.rents, self.rents)

    def queues(self, demand: Mapping[int, int]) -> list[Queue]:
        return [queue_of(demand, runs, self._rng) for runs in _RUNS]

    def price(self, fleet: Sequence[int], queues: Sequence[Queue], below: float = math.inf) -> float:
        """With what its stranded items will cost."""
        cost, stranded = self._cost(fleet), 0.0
        for done, queue in enumerate(queues, 1):
            stranded += _STRANDED * value_of(rehearse(self._problem, fleet, queue, self._scoring).stranded, self.rents)
            if cost + stranded / (done + _DOUBT) >= below:
                return math.inf
        return cost + stranded / len(queues)

    def improved(self, fleet: list[int], types: Sequence[int], demand: Counts, reserve: float) -> list[int]:
        """Exchanges a few bins at a time. The fleet that it starts from need not hold the demand."""
        problem, queues, size = self._problem, self.queues(demand), self._problem.size(demand)
        least = _GOOD_VALUE * max(self._ratios[k] for k in types)
        good = [k for k in types if self._ratios[k] >= least]
        lowest, seen = self.price(fleet, queues), set[tuple[int, ...]]()
        for _ in range(_TRIES_PER_BIN * len(fleet)):
            if not problem.effort.above(reserve):
                break
            problem.effort.left -= 200 + 10 * len(fleet)
            other = self._rng.sample(fleet, max(len(fleet) - self._rng.choice(_EXCHANGED), 0))
            while not (enough := self._has_room(other, size)):
                spare = lowest - self._cost(other)
                if not (affordable := [k for k in good if problem.costs[k] < spare]):
                    break
                other += self._rng.choices(affordable, [problem.costs[k] ** 0.5 for k in affordable])
            other.sort()
            if enough and tuple(other) not in seen:
                seen.add(tuple(other))
                if (found := self.price(other, queues, lowest)) < lowest:
                    fleet, lowest = other, found
        return fleet

    def packed(self, fleet: Sequence[int], demand: Counts) -> list[Bin]:
        """Filled evenly, as a bin is bought no larger than its load. What finds no room gets further bins."""
        problem, rents = self._problem, self.rents
        queue = sorted(demand.items(), key=lambda each: (problem.items[each[0]].max_per_bin > each[1], -rents[each[0]]))
        scoring = self._scoring._replace(spread=())
        outcomes = (rehearse(problem, fleet, each, scoring) for each in (queue, *self.queues(demand)))
        loads, left = min(outcomes, key=lambda each: value_of(each.stranded, rents))
        bins = [problem.cheapest(load) or Bin(k, load) for k, load in zip(fleet, loads, strict=True) if load]
        return bins + (greedy(problem, left, rents, rents) or [])

    def _cost(self, fleet: Sequence[int]) -> float:
        return math.fsum([self._problem.costs[k] for k in fleet])

    def _has_room(self, fleet: Sequence[int], size: Sequence[int]) -> bool:
        rooms = zip(*(self._problem.bin_types[k].room for k in fleet), strict=True)
        return bool(fleet) and all(map(ge, map(sum, rooms), size))
