"""Items, the types of bin that are for sale, and the work that may be spent on packing them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from joiner.api.clock import Deadline
from joiner.scheduling.cutoff import check, checked
from joiner.scheduling.packing.masks import Thresholds, lowest, masks_by

# The search goes by this many dimensions, which come first in every size. Further ones are only checked.
LEADING = 3

# How many of each item, by index.
Counts = dict[int, int]


@dataclass(frozen=True, slots=True)
class Item:
    size: tuple[int, ...]
    count: int
    # The most that one bin may hold.
    max_per_bin: int
    # For limits that involve other items: the sets that it is in, and how many of a set it will share a bin with.
    sets: tuple[int, ...] = ()
    limits: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class BinType:
    cost: float
    room: tuple[int, ...]
    # Each of these fits on its own.
    items: frozenset[int]


class Bin(NamedTuple):
    bin_type: int
    load: Mapping[int, int]


class Effort:
    """Work is counted in steps, not seconds, so that the same input gives the same plan on any machine."""

    def __init__(self, steps: float, deadline: Deadline | None, cutoff: Deadline | None = None) -> None:
        self.left, self.cutoff = steps, cutoff
        self._deadline = deadline

    @property
    def late(self) -> bool:
        check(self.cutoff)
        return self._deadline is not None and self._deadline.passed()

    def above(self, reserve: float = 0) -> bool:
        return self.left > reserve and not self.late


class PackingProblem:
    """`bin_types` come cheapest first, and every item suits one of them."""

    def __init__(self, items: Sequence[Item], bin_types: Sequence[BinType], effort: Effort) -> None:
        self.items, self.bin_types, self.effort = items, bin_types, effort
        self.demand = {index: item.count for index, item in enumerate(items)}
        self.interlocked = any(item.sets or item.limits for item in items)
        self.costs = [each.cost for each in bin_types]
        self.leading = [(float(each.size[0]), float(each.size[1]), float(each.size[2])) for each in items]
        self.further = [[pair for pair in enumerate(each.size[LEADING:]) if pair[1]] for each in items]
        # Bin types that suit the same items have one number here. In a mask, bit `k` stands for bin type `k`.
        numbers: dict[frozenset[int], int] = {}
        self.kinds = [numbers.setdefault(each.items, len(numbers)) for each in bin_types]
        self._suited = [0] * len(items)
        for suits, mask in checked(masks_by(each.items for each in bin_types).items(), effort.cutoff):
            for index in suits:
                self._suited[index] |= mask
        self._rooms = [Thresholds(masks_by(each)) for each in zip(*(each.room for each in bin_types), strict=True)]
        self._columns = list(zip(*(each.size for each in items), strict=True))

    def cost(self, bins: Iterable[Bin]) -> float:
        return math.fsum([self.costs[each.bin_type] for each in bins])

    def size(self, load: Mapping[int, int]) -> list[int]:
        found = []
        for column in self._columns:
            amount = 0
            for index, count in load.items():
                amount += column[index] * count
            found.append(amount)
        return found

    def cheapest(self, load: Mapping[int, int]) -> Bin | None:
        """The cheapest bin that holds a load which keeps to its items' limits."""
        self.effort.left -= 10 * len(load) + 20
        mask = -1
        for index in load:
            mask &= self._suited[index]
        if mask:
            for dimension, amount in enumerate(self.size(load)):
                mask &= self._rooms[dimension].at_least(amount)
        return Bin(lowest(mask), load) if mask else None

    def may_share(self, load: Mapping[int, int]) -> bool:
        """Whether the items' limits let all of it into one bin."""
        if any(count > self.items[index].max_per_bin for index, count in load.items()):
            return False
        held: Counts = {}
        for index, count in load.items() if self.interlocked else ():
            for each in self.items[index].sets:
                held[each] = held.get(each, 0) + count
        return not held or all(held.get(each, 0) <= most for index in load for each, most in self.items[index].limits)

    def rents(self) -> list[float]:
        """For each item, the cheapest rent of the share of a bin that it blocks."""
        rents = [math.inf] * len(self.items)
        for bin_type in checked(self.bin_types, self.effort.cutoff):
            x, y, z, *rates = (bin_type.cost / room if room > 0 else 0 for room in bin_type.room)
            for index in bin_type.items:
                a, b, c = self.leading[index]
                # Most bin types are dearer than the best so far in one of these.
                if a * x < (rent := rents[index]) and b * y < rent and c * z < rent:
                    further = [rates[dimension] * amount for dimension, amount in self.further[index]]
                    rents[index] = min(rent, max(a * x, b * y, c * z, *further))
        return rents


def contents(bins: Iterable[Bin]) -> Counts:
    found: Counts = {}
    for each in bins:
        for index, count in each.load.items():
            found[index] = found.get(index, 0) + count
    return found


def value_of(load: Mapping[int, int], values: Sequence[float]) -> float:
    value = 0.0
    for index, count in load.items():
        value += values[index] * count
    return value
