"""Fills one bin with as much value as a quick look finds. This is where the packer spends its time."""

from collections.abc import Mapping, Sequence

from joiner.scheduling.packing.model import Counts, Instance, Item, Kind

# An item is added in strides of this fraction of what would fit, with a fresh look after each.
_STRIDE = 3

# An item's appeal, its index, and its size in the steered dimensions.
Row = tuple[float, int, float, float, float]


def rows_of(instance: Instance, indexes: Mapping[int, int], appeals: Sequence[float]) -> list[Row]:
    sizes = ((index, instance.items[index].size) for index in indexes if appeals[index] > 0)
    return [(appeals[index], index, float(size[0]), float(size[1]), float(size[2])) for index, size in sizes]


def fill(instance: Instance, kind: Kind, rows: Sequence[Row], left: Mapping[int, int]) -> Counts:
    """Keeps adding the item that would be worth most if it alone filled the rest, which keeps the rest in balance."""
    suits, items = kind.items, instance.items
    rows = [row for row in rows if row[1] in suits and row[1] in left]
    free, load = list(kind.room), dict[int, int]()
    held: Counts = {}
    ceilings: Counts = {}
    steps = 30 + len(rows)
    while rows:
        steps += 15 + len(rows)
        # The half keeps a dimension that is used up, or absent, from dividing by zero.
        x, y, z = 1 / (free[0] + 0.5), 1 / (free[1] + 0.5), 1 / (free[2] + 0.5)
        best, top, fitting = rows[0], 0.0, []
        for row in rows:
            appeal, _, a, b, c = row
            share = a * x
            if b * y > share:
                share = b * y
            if c * z > share:
                share = c * z
            if share < 1.0:
                fitting.append(row)
                if appeal > top * share:
                    best, top = row, appeal / (share or 1e-9)
        if not fitting:
            break
        rows, index = fitting, best[1]
        item = items[index]
        fits = min(room // amount for room, amount in zip(free, item.size, strict=True) if amount)
        most = min(left[index], item.cap) - load.get(index, 0)
        if item.sets or item.limits:
            most = min(most, _allowed(item, held, ceilings))
        count = min(most, fits, fits // _STRIDE + 1)
        if count >= min(most, fits):
            rows.remove(best)
        if count > 0:
            load[index] = load.get(index, 0) + count
            free = [room - amount * count for room, amount in zip(free, item.size, strict=True)]
            for each in item.sets:
                held[each] = held.get(each, 0) + count
            for each, limit in item.limits:
                ceilings[each] = min(limit, ceilings.get(each, limit))
    instance.effort.left -= steps
    return load


def _allowed(item: Item, held: Counts, ceilings: Counts) -> int:
    most = item.cap
    for each, limit in item.limits:
        if each in item.sets:
            most = min(most, limit - held.get(each, 0))
        elif held.get(each, 0) > limit:
            return 0
    return min([most, *(ceilings[each] - held.get(each, 0) for each in item.sets if each in ceilings)])
