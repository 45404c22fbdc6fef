"""Fills one bin. This is where the time goes, so the leading dimensions are written out."""

import math
from collections.abc import Iterable, Mapping, Sequence

from joiner.scheduling.packing.model import LEADING, BinType, Counts, Item, PackingProblem

# An item is added in strides of this fraction of what would fit, with a fresh look after each.
_STRIDE = 3
# Passing over this many items that no longer fit takes as long as dropping them all.
_MOST_MISFITS = 3
# An item's size in the leading dimensions for each unit of its appeal, that size itself, and its index.
Row = tuple[float, float, float, float, float, float, int]


def rows_of(problem: PackingProblem, indexes: Iterable[int], appeals: Sequence[float]) -> list[Row]:
    """In the order that `fill` needs."""
    rows = []
    for index in indexes:
        if (appeal := appeals[index]) > 0:
            a, b, c = problem.leading[index]
            rows.append((a / appeal, b / appeal, c / appeal, a, b, c, index))
    rows.sort()
    return rows


def fill(problem: PackingProblem, bin_type: BinType, rows: Sequence[Row], left: Mapping[int, int]) -> Counts:
    """Keeps adding the item that would be worth most if it alone filled the rest, which keeps the rest in balance.

    Each of the `rows` suits the bin type, and has some left.
    """
    items, room, inf = problem.items, bin_type.room, math.inf
    # The half keeps a dimension that is used up, or absent, from dividing by zero.
    x, y, z = room[0] + 0.5, room[1] + 0.5, room[2] + 0.5
    further, rows = list(room[LEADING:]), list(rows)
    load: Counts = {}
    held: Counts = {}
    ceilings: Counts = {}
    steps, overhead = 30, 30 if further else 20
    while rows:
        steps += overhead + len(rows) // 2
        best, misfits = None, 0
        # A better item takes less than this of every dimension, for each unit of its appeal.
        most_x = most_y = most_z = inf
        for row in rows:
            if row[0] >= most_x:
                break
            if row[1] < most_y and row[2] < most_z:
                if row[3] < x and row[4] < y and row[5] < z:
                    best, share = row, row[0] / x
                    if row[1] > share * y:
                        share = row[1] / y
                    if row[2] > share * z:
                        share = row[2] / z
                    most_x, most_y, most_z = share * x, share * y, share * z
                else:
                    misfits += 1
        if best is None:
            break
        _, _, _, a, b, c, index = best
        item, have = items[index], load.get(index, 0)
        share = a / x
        if b > share * y:
            share = b / y
        if c > share * z:
            share = c / z
        fits = int(1 / share) if share else _STRIDE * item.count
        if further:
            for dimension, amount in problem.further[index]:
                if further[dimension] < amount * fits:
                    fits = further[dimension] // amount
        count = left[index]
        count = (count if count < item.max_per_bin else item.max_per_bin) - have
        if item.sets or item.limits:
            count = min(count, _allowed(item, held, ceilings))
        if fits < count:
            count = fits
        if count > fits // _STRIDE + 1:
            count = fits // _STRIDE + 1
        else:
            rows.remove(best)
        if count > 0:
            load[index] = have + count
            x, y, z = x - a * count, y - b * count, z - c * count
            if further:
                for dimension, amount in problem.further[index]:
                    further[dimension] -= amount * count
            if item.sets or item.limits:
                _hold(item, count, held, ceilings)
        if misfits > _MOST_MISFITS:
            rows = _fitting(rows, x, y, z)
    problem.effort.left -= steps
    return load


def _fitting(rows: Sequence[Row], x: float, y: float, z: float) -> list[Row]:
    return [row for row in rows if row[3] < x and row[4] < y and row[5] < z]


def _allowed(item: Item, held: Counts, ceilings: Counts) -> int:
    most = item.max_per_bin
    for each, limit in item.limits:
        if each in item.sets:
            most = min(most, limit - held.get(each, 0))
        elif held.get(each, 0) > limit:
            return 0
    return min([most, *(ceilings[each] - held.get(each, 0) for each in item.sets if each in ceilings)])


def _hold(item: Item, count: int, held: Counts, ceilings: Counts) -> None:
    for each in item.sets:
        held[each] = held.get(each, 0) + count
    for each, limit in item.limits:
        ceilings[each] = min(limit, ceilings.get(each, limit))
