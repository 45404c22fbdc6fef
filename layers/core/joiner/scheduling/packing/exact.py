"""The cheapest packing of a few items, from all the ways to split them."""

import math
from itertools import product
from operator import sub

from joiner.scheduling.packing.model import Bin, PackingProblem

# The work triples with each further one.
MOST_ITEMS = 6
_EPSILON = 1e-12


def exact(problem: PackingProblem) -> list[Bin]:
    """Of packings that cost the same, one with the fewest bins."""
    single: dict[tuple[int, ...], Bin] = {}
    # In this order, every part of a load comes before it.
    nothing, *loads = product(*(range(item.count + 1) for item in problem.items))
    best: dict[tuple[int, ...], tuple[float, list[Bin]]] = {nothing: (0.0, [])}
    for counts in loads:
        load = {index: count for index, count in enumerate(counts) if count}
        if problem.may_share(load) and (whole := problem.cheapest(load)):
            single[counts] = whole
        least, chosen, first = math.inf, list[Bin](), min(load)
        for part, one in single.items():
            if part[first] and (rest := best.get(tuple(map(sub, counts, part)))):
                cost = rest[0] + problem.costs[one.bin_type]
                if cost < least - _EPSILON or (cost < least + _EPSILON and len(rest[1]) + 1 < len(chosen)):
                    least, chosen = cost, [one, *rest[1]]
        if chosen:
            best[counts] = least, chosen
    # If some item may be in no bin at all, as much as can be packed.
    return best[max(best, key=sum)][1]
