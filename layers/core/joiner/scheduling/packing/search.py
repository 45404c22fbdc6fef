"""From a first packing to a cheap one, for as long as the effort lasts, with a lower bound and each bin type's risk.

kube-scheduler does not know the plan. It gives every node much the same mix of pods, so a node that is cheap only with
chosen pods, or that is small beside them, or that is too large for pods which must keep apart, ends up part empty.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import ge

from joiner.scheduling.cutoff import checked
from joiner.scheduling.packing.exact import MOST_ITEMS, exact
from joiner.scheduling.packing.greedy import best_ratios, greedy
from joiner.scheduling.packing.model import Bin, BinType, PackingProblem, contents, value_of

_PIVOT_EPSILON = 1e-12
_MOST_PIVOTS = 50
# How much of a typical item's size is left unused in a bin that is filled blindly.
_GAP = 0.5
# Items that must keep apart need more bins than their number, since some are full by the time they come.
_SPARE = 1.25
_MOST_PASSES = 12
_CORRECTION = 0.5
_SIZE_BIAS = 0.03
_CAP_BIAS = 0.1
_NOISE = 0.1
# At first, bins may be replaced by ones that cost up to this much more. It falls to nothing with the effort left.
_TOLERANCE = 0.01
# Repacking ends after this many failed tries for each bin.
_TRIES_PER_BIN = 20
_EPSILON = 1e-9
# For the sake of surviving kube-scheduler, a packing may cost this much more than the cheapest found, as long as that
# leaves it this near to the lower bound.
_PREMIUM = 1.03
_CEILING = 1.04
_LEAST_PREMIUM = 1.005
# A blend aims below the ceiling, which leaves something to pay for replacing its riskiest bins.
_AIM = 0.8


def lower_bound(problem: PackingProblem) -> float:
    """Finds the highest prices for the resources at which no bin is worth more than it costs, by the simplex method.

    Every step holds such prices, so stopping early only weakens the bound.
    """
    demand = problem.size(problem.demand)
    wanted = [index for index, amount in enumerate(demand) if amount]
    rows = [
        [*(bin_type.room[index] / demand[index] for index in wanted), bin_type.cost] for bin_type in problem.bin_types
    ]
    goal = [*(-1.0 for _ in wanted), 0.0]
    for _ in range(_MOST_PIVOTS):
        column = min(range(len(wanted)), key=goal.__getitem__)
        limiting = [row for row in rows if row[column] > _PIVOT_EPSILON]
        if goal[column] > -_PIVOT_EPSILON or not limiting:
            break
        pivot = min(limiting, key=lambda row: row[-1] / row[column])
        scale, pivot[column] = pivot[column], 1.0
        pivot[:] = [each / scale for each in pivot]
        for row in (*rows, goal):
            if row is not pivot:
                factor, row[column] = row[column], 0.0
                row[:] = [own - factor * other for own, other in zip(row, pivot, strict=True)]
    return goal[-1]


def risks(problem: PackingProblem, values: Sequence[float]) -> list[float]:
    """For each bin type, the part of its cost that the average mix of items would waste, beyond that of the best."""
    items, demand = problem.items, problem.demand
    total, whole = problem.size(demand), value_of(demand, values)
    # Weighted by size, since it is the large items that find no room.
    typical = [sum(each.size[d] ** 2 * each.count for each in items) / max(n, 1) for d, n in enumerate(total)]
    largest = whole / _bins_to_keep_apart(problem)
    mixes: dict[frozenset[int], tuple[list[int], float]] = {}

    def efficiency(bin_type: BinType) -> float:
        if bin_type.items not in mixes:
            mix = {index: demand[index] for index in bin_type.items}
            mixes[bin_type.items] = problem.size(mix), value_of(mix, values)
        size, value = mixes[bin_type.items]
        shares = ((room - _GAP * gap) / n for room, gap, n in zip(bin_type.room, typical, size, strict=True) if n)
        return max(min(min(shares) * value, largest), 0) / bin_type.cost

    found = [efficiency(bin_type) for bin_type in checked(problem.bin_types, problem.effort.cutoff)]
    best = max(found)
    return [1 - each / best if best else 0 for each in found]


def _bins_to_keep_apart(problem: PackingProblem) -> float:
    """An item that suits a third of the bin types, as in one zone of three, can use about a third of the bins."""
    needed = 1.0
    for index, item in checked(enumerate(problem.items), problem.effort.cutoff):
        if item.max_per_bin < item.count:
            roomy = [bin_type for bin_type in problem.bin_types if all(map(ge, bin_type.room, item.size))]
            reach = sum(index in bin_type.items for bin_type in roomy) / len(roomy)
            needed = max(needed, _SPARE * math.ceil(item.count / item.max_per_bin) / reach)
    return needed


def pack(problem: PackingProblem) -> list[Bin]:
    """The best value for money comes first."""
    few = sum(problem.demand.values()) <= MOST_ITEMS
    if few and len(bins := exact(problem)) < 2:
        return bins
    rents = problem.rents()
    bins = bins if few else _search(problem, rents)
    return sorted(bins, key=lambda each: -value_of(each.load, rents) / problem.costs[each.bin_type])


def _search(problem: PackingProblem, rents: Sequence[float]) -> list[Bin]:
    effort, budget = problem.effort, problem.effort.left
    best, values = _passes(problem, rents, 0.8 * budget)
    if not effort.above():
        return best
    best = _repack(problem, best, values, 0.55 * budget)
    ceiling = min(_CEILING * lower_bound(problem), _PREMIUM * problem.cost(best))
    if any(item.max_per_bin < item.count for item in problem.items):
        # The bound knows nothing of limits per bin, and it is with those that uneven bins strand the most.
        ceiling = max(ceiling, _LEAST_PREMIUM * problem.cost(best))
    if problem.cost(best) < ceiling and effort.above():
        return _steadied(problem, best, values, ceiling)
    return _repack(problem, best, values, 0)


def _passes(problem: PackingProblem, values: Sequence[float], reserve: float) -> tuple[list[Bin], Sequence[float]]:
    best = bins = _pass(problem, values)
    for _ in range(_MOST_PASSES):
        if not problem.effort.above(reserve):
            break
        values = _corrected(problem, values, bins)
        bins = _pass(problem, values)
        if problem.cost(bins) < problem.cost(best):
            best = bins
    return best, values


def _steadied(problem: PackingProblem, cheapest: list[Bin], values: Sequence[float], ceiling: float) -> list[Bin]:
    """The packing with the least cost and risk together, among those found that cost no more than the ceiling."""
    effort, budget = problem.effort, problem.effort.left
    risk = risks(problem, values)
    ranked = sorted(range(len(risk)), key=lambda k: problem.bin_types[k].cost * (1 + risk[k]))
    bin_types = [replace(problem.bin_types[k], cost=problem.bin_types[k].cost * (1 + risk[k])) for k in ranked]
    wary, ranks = PackingProblem(problem.items, bin_types, effort), {k: rank for rank, k in enumerate(ranked)}

    def as_wary(bins: Sequence[Bin]) -> list[Bin]:
        return [Bin(ranks[each.bin_type], each.load) for each in bins]

    def price(bins: Sequence[Bin]) -> float:
        return math.fsum([problem.costs[ranked[each.bin_type]] for each in bins])

    steady = _repack(wary, _passes(wary, values, 0.8 * budget)[0], values, 0.65 * budget)
    found = [as_wary(cheapest), steady]
    # Too expensive as a whole, so keep only a part of it, and pack the rest for price alone.
    low = problem.cost(cheapest)
    share = _AIM * (ceiling - low) / max(price(steady) - low, _EPSILON)
    while price(found[-1]) > ceiling and effort.above():
        kept = [each for index, each in enumerate(steady) if int((index + 1) * share) > int(index * share)]
        taken = contents(kept)
        rest = {index: left for index, count in problem.demand.items() if (left := count - taken.get(index, 0))}
        tight = greedy(problem, rest, values, _appeals(problem, values)) or []
        found.append(kept + as_wary(_repack(problem, tight, values, max(effort.left - 0.15 * budget, 0))))
        share *= 0.75
    best = min((each for each in found if price(each) <= ceiling), key=wary.cost)
    best = _repack(wary, best, values, 0, price, ceiling)
    return [Bin(ranked[each.bin_type], each.load) for each in best]


def _appeals(problem: PackingProblem, values: Sequence[float]) -> list[float]:
    """Large items go first, and so do those that need many bins, since small and free ones can fill any gap."""
    spans = [math.ceil(item.count / item.max_per_bin) if item.max_per_bin < item.count else 0 for item in problem.items]
    widest = max(spans) or 1
    return [
        value ** (1 + _SIZE_BIAS) * (1 + _CAP_BIAS * span / widest) for value, span in zip(values, spans, strict=True)
    ]


def _pass(problem: PackingProblem, values: Sequence[float]) -> list[Bin]:
    return greedy(problem, problem.demand, values, _appeals(problem, values)) or []


def _corrected(problem: PackingProblem, values: Sequence[float], bins: Sequence[Bin]) -> list[float]:
    """Moves each value towards what the item really cost, so that those left for last go sooner."""
    paid = [0.0] * len(values)
    for each in bins:
        rate = problem.bin_types[each.bin_type].cost / value_of(each.load, values)
        for index, count in each.load.items():
            paid[index] += count * rate
    return [value * (paid[i] / problem.items[i].count) ** _CORRECTION for i, value in enumerate(values)]


def _repack(
    problem: PackingProblem,
    bins: list[Bin],
    values: Sequence[float],
    reserve: float,
    price: Callable[[Sequence[Bin]], float] = lambda bins: 0,
    ceiling: float = math.inf,
) -> list[Bin]:
    """Empties a few bins, wasteful ones above all, and packs their items again with a little noise.

    The `price` of all the bins stays within the `ceiling`.
    """
    if not bins or not problem.effort.above(reserve):
        return bins
    rng, effort, appeals = random.Random(0), problem.effort, _appeals(problem, values)
    ratios, noisy, spare = best_ratios(problem, values, appeals), list(appeals), ceiling - price(bins)
    bins, waste = list(bins), [_waste(problem, each) for each in bins]
    failures, weights = 0, list(accumulate(waste))
    best, excess, span = list(bins), 0.0, effort.left - reserve
    while effort.above(reserve) and failures < _TRIES_PER_BIN * len(bins):
        wasteful = rng.choices(range(len(bins)), cum_weights=weights, k=rng.randint(1, 4))
        picks = sorted({*wasteful, rng.randrange(len(bins))}, reverse=True)
        old = [bins[each] for each in picks]
        demand, cost = contents(old), problem.cost(old)
        for index in demand:
            noisy[index] = appeals[index] * (1 + _NOISE * rng.random())
        effort.left -= 400 + 2 * len(problem.bin_types)
        failures += 1
        # An equal or slightly higher cost is accepted too, since it moves the gaps to where a later try can use them.
        tolerance = _TOLERANCE * rng.random() * max(effort.left - reserve, 0) / span
        new = greedy(problem, demand, values, noisy, cost * (1 + tolerance) + _EPSILON, ratios)
        if new and (extra := price(new) - price(old)) <= spare:
            for index in picks:
                del bins[index], waste[index]
            bins += new
            waste += [_waste(problem, each) for each in new]
            spare, weights = spare - extra, list(accumulate(waste))
            effort.left -= 100 * len(new) + len(bins) // 2
            excess += problem.cost(new) - cost
            if excess < -_EPSILON:
                failures = 0
            if excess < _EPSILON:
                best, excess = list(bins), 0.0
    return best


def _waste(problem: PackingProblem, full: Bin) -> float:
    bin_type = problem.bin_types[full.bin_type]
    shares = sorted(
        (used / room for used, room in zip(problem.size(full.load), bin_type.room, strict=True) if room > 0),
        reverse=True,
    )
    return bin_type.cost * (1.005 - 0.7 * shares[0] - 0.3 * shares[min(1, len(shares) - 1)])
