"""A price that no packing can beat: that of the resources alone, if items could be cut and bins bought in part."""

from joiner.scheduling.packing.model import Instance

_EPSILON = 1e-12
_MOST_PIVOTS = 50


def lower_bound(instance: Instance) -> float:
    """Finds the dearest prices for the resources at which no bin is worth more than it costs, by the simplex method.

    Every step holds such prices, so stopping early only weakens the bound.
    """
    demand = instance.size(instance.demand)
    wanted = [index for index, amount in enumerate(demand) if amount]
    rows = [[*(kind.room[index] / demand[index] for index in wanted), kind.cost] for kind in instance.kinds]
    goal = [*(-1.0 for _ in wanted), 0.0]
    for _ in range(_MOST_PIVOTS):
        column = min(range(len(wanted)), key=goal.__getitem__)
        limiting = [row for row in rows if row[column] > _EPSILON]
        if goal[column] > -_EPSILON or not limiting:
            break
        pivot = min(limiting, key=lambda row: row[-1] / row[column])
        scale, pivot[column] = pivot[column], 1.0
        pivot[:] = [each / scale for each in pivot]
        for row in (*rows, goal):
            if row is not pivot:
                factor, row[column] = row[column], 0.0
                row[:] = [own - factor * other for own, other in zip(row, pivot, strict=True)]
    return goal[-1]
