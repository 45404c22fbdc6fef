"""One pass: buy the bin that gives the most value for money, and repeat."""

import math
from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush

from joiner.scheduling.cutoff import check
from joiner.scheduling.packing.fill import Row, fill, rows_of
from joiner.scheduling.packing.model import Bin, Counts, PackingProblem, value_of

# A bin is bought without trying other types if none can be better by more than the first figure. It is filled from a
# sample of about as many items as the second. A pass must end even when effort or time has run out.
_THOROUGH = 1.003, 500
_BRISK = 1.01, 200
_HURRIED = 1.15, 60
_OVERDRAFT = 3_000_000
# A bin that is filled from some of the items can, by luck, be worth a little more than one filled from all.
_LUCK = 1.02
# A long list of items is sifted again only when no more than this part of them is left.
_SIFT_AT = 0.8


class _Unpacked:
    """The items that are left, and the rows of those that suit each bin type."""

    def __init__(self, problem: PackingProblem, demand: Mapping[int, int], appeals: Sequence[float]) -> None:
        self.left = dict(demand)
        self._problem, self._rows = problem, rows_of(problem, demand, appeals)
        # By kind of bin type, with how many items were left when they were last sifted.
        self._suiting: dict[int, tuple[list[Row], int]] = {}

    def fill(self, k: int, most: int) -> Counts:
        problem, left = self._problem, self.left
        kind, bin_type = problem.kinds[k], problem.bin_types[k]
        rows, before = self._suiting.get(kind) or (self._rows, 0)
        if len(rows) > most and before > len(left) > _SIFT_AT * before:
            stride = len(rows) // most + 1
            if sample := [row for row in rows[len(left) % stride :: stride] if row[6] in left]:
                return fill(problem, bin_type, sample, left)
        if before != len(left):
            check(problem.effort.cutoff)
            suits = bin_type.items
            rows = [row for row in rows if row[6] in suits and row[6] in left]
            self._suiting[kind] = rows, len(left)
        return fill(problem, bin_type, rows[:: len(rows) // most + 1] if len(rows) > most else rows, left)

    def holds(self, load: Counts) -> bool:
        left = self.left
        for index, count in load.items():  # noqa: SIM110 (a generator takes twice as long)
            if left.get(index, 0) < count:
                return False
        return True

    def take(self, load: Counts, times: int) -> None:
        left = self.left
        for index, count in load.items():
            left[index] -= count * times
            if not left[index]:
                del left[index]


def best_ratios(problem: PackingProblem, values: Sequence[float], appeals: Sequence[float]) -> list[float]:
    """For each bin type, about the most value for money that it can give."""
    unpacked = _Unpacked(problem, problem.demand, appeals)
    return [
        _LUCK * value_of(unpacked.fill(k, _THOROUGH[1]), values) / bin_type.cost
        for k, bin_type in enumerate(problem.bin_types)
    ]


def greedy(
    problem: PackingProblem,
    demand: Mapping[int, int],
    values: Sequence[float],
    appeals: Sequence[float],
    below: float = math.inf,
    ratios: Sequence[float] | None = None,
) -> list[Bin] | None:
    """None unless it costs less than `below`. `values` are what items are worth; `appeals`, which go first.

    With `best_ratios`, it tries only the bin types that could keep the cost below that.
    """
    costs, effort, unpacked = problem.costs, problem.effort, _Unpacked(problem, demand, appeals)
    left, value = unpacked.left, value_of(demand, values)
    # Bin types only get worse as items run out, so an old figure is a bound and most need no second look.
    queue = [(-value / cost, k) for k, cost in enumerate(costs) if cost < below]
    if ratios:
        queue = [(bound if -bound < ratios[k] else -ratios[k], k) for bound, k in queue]
    heapify(queue)
    loads: dict[int, tuple[Counts, float]] = {}
    bins: list[Bin] = []
    best, spent = None, 0.0
    while left and spent < below:
        last = problem.cheapest(dict(left)) if value < 2 * costs[-1] and problem.may_share(left) else None
        if last and spent + costs[last.bin_type] < below:
            best, below = [*bins, last], spent + costs[last.bin_type]
        slack, most = _HURRIED if effort.late else _BRISK if effort.left < -_OVERDRAFT else _THOROUGH
        needed = value / (below - spent) / _LUCK if ratios else 0
        while queue and -queue[0][0] >= needed:
            bound, k = heappop(queue)
            cost = costs[k]
            if spent + cost >= below:
                continue
            if -bound > slack * value / cost:
                heappush(queue, (-value / cost, k))
                continue
            if k not in loads or not unpacked.holds(loads[k][0]):
                load = unpacked.fill(k, most)
                loads[k] = load, value_of(load, values)
            load, worth = loads[k]
            if load:
                chosen = not queue or worth / cost * slack >= -queue[0][0]
                heappush(queue, (-worth / cost, k))
                if chosen:
                    break
        else:
            break
        bought = problem.cheapest(load) or Bin(k, load)
        times = min([left[index] // count for index, count in load.items()])
        # The last copy is bought on its own, in case one larger bin would finish the job.
        times = max(times - 1, 1)
        bins += [bought] * times
        spent += costs[bought.bin_type] * times
        value -= worth * times
        unpacked.take(load, times)
        effort.left -= 40
    return bins if not left and spent < below else best
