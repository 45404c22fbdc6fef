"""One pass: buy the bin that gives the most value for money, and repeat."""

import heapq
import math
from collections.abc import Mapping, Sequence

from joiner.scheduling.packing.fill import fill, rows_of
from joiner.scheduling.packing.model import Bin, Counts, Instance, worth

# A bin is bought without trying other kinds if none can be better by more than the first figure. It is filled from a
# sample of about as many items as the second. A pass must end even when effort or time has run out.
_THOROUGH = 1.003, 500
_BRISK = 1.01, 200
_HURRIED = 1.15, 60
_OVERDRAFT = 3_000_000


def greedy(
    instance: Instance,
    demand: Mapping[int, int],
    values: Sequence[float],
    appeals: Sequence[float],
    below: float = math.inf,
) -> list[Bin] | None:
    """None unless it costs less than `below`. `values` are what items are worth; `appeals`, which go first."""
    kinds, left = instance.kinds, dict(demand)
    rows, unpacked = rows_of(instance, left, appeals), worth(left, values)
    # Kinds only get worse as items run out, so an old figure is a bound and most kinds need no second look.
    queue = [(-unpacked / kind.cost, k) for k, kind in enumerate(kinds) if kind.cost < below]
    heapq.heapify(queue)
    loads: dict[int, Counts] = {}
    bins: list[Bin] = []
    best, spent, dearest = None, 0.0, kinds[-1].cost
    while left and spent < below:
        last = instance.cheapest(dict(left)) if unpacked < 2 * dearest and instance.may_share(left) else None
        if last and spent + kinds[last.kind].cost < below:
            best, below = [*bins, last], spent + kinds[last.kind].cost
        slack, most = _HURRIED if instance.effort.late else _BRISK if instance.effort.left < -_OVERDRAFT else _THOROUGH
        if len(rows) > len(left):
            rows = [row for row in rows if row[1] in left]
        sample = rows[:: len(rows) // most + 1]
        while queue:
            bound, k = heapq.heappop(queue)
            cost = kinds[k].cost
            if spent + cost >= below:
                continue
            if -bound > slack * unpacked / cost:
                heapq.heappush(queue, (-unpacked / cost, k))
                continue
            load = loads.get(k)
            if load is None or any(left.get(index, 0) < count for index, count in load.items()):
                load = loads[k] = fill(instance, kinds[k], sample, left) or fill(instance, kinds[k], rows, left)
            ratio = worth(load, values) / cost
            if load:
                chosen = not queue or ratio * slack >= -queue[0][0]
                heapq.heappush(queue, (-ratio, k))
                if chosen:
                    break
        else:
            break
        bought = instance.cheapest(load) or Bin(k, load)
        times = min(left[index] // count for index, count in load.items())
        # The last copy is bought on its own, in case one larger bin would finish the job.
        times = max(times - 1, 1)
        bins += [bought] * times
        spent += kinds[bought.kind].cost * times
        unpacked -= worth(load, values) * times
        for index, count in load.items():
            left[index] -= count * times
            if not left[index]:
                del left[index]
    return bins if not left and spent < below else best
