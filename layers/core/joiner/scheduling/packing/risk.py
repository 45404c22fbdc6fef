"""What a kind of bin is worth when someone else fills it.

kube-scheduler does not know the plan. It gives every node much the same mix of pods, so a node that is cheap only with
chosen pods, or that is small beside them, or that is too large for pods which must keep apart, ends up part empty.
"""

import math
from collections.abc import Sequence
from operator import ge

from joiner.scheduling.packing.model import Instance, Kind, worth

# How much of a typical item's size is left unused in a bin that is filled blindly.
_GAP = 0.5
# Items that must keep apart need more bins than their number, since some are full by the time they come.
_SPARE = 1.25


def risks(instance: Instance, values: Sequence[float]) -> list[float]:
    """For each kind, the part of its cost that the average mix of items would waste, beyond that of the best kind."""
    items, demand = instance.items, instance.demand
    total, whole = instance.size(demand), worth(demand, values)
    # Weighted by size, since it is the large items that find no room.
    typical = [sum(each.size[d] ** 2 * each.count for each in items) / max(n, 1) for d, n in enumerate(total)]
    largest = whole / _bins_to_keep_apart(instance)
    mixes: dict[frozenset[int], tuple[list[int], float]] = {}

    def efficiency(kind: Kind) -> float:
        if kind.items not in mixes:
            mix = {index: demand[index] for index in kind.items}
            mixes[kind.items] = instance.size(mix), worth(mix, values)
        size, value = mixes[kind.items]
        shares = ((room - _GAP * gap) / n for room, gap, n in zip(kind.room, typical, size, strict=True) if n)
        return max(min(min(shares) * value, largest), 0) / kind.cost

    found = [efficiency(kind) for kind in instance.kinds]
    best = max(found)
    return [1 - each / best if best else 0 for each in found]


def _bins_to_keep_apart(instance: Instance) -> float:
    """An item that suits a third of the kinds, as in one zone of three, can use about a third of the bins."""
    needed = 1.0
    for index, item in enumerate(instance.items):
        if item.cap < item.count:
            roomy = [kind for kind in instance.kinds if all(map(ge, kind.room, item.size))]
            reach = sum(index in kind.items for kind in roomy) / len(roomy)
            needed = max(needed, _SPARE * math.ceil(item.count / item.cap) / reach)
    return needed
