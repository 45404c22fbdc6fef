"""From a first packing to a cheap one, for as long as the effort lasts."""

import math
import random
from collections.abc import Sequence

from joiner.scheduling.packing.greedy import greedy
from joiner.scheduling.packing.model import Bin, Instance, contents, worth

_MOST_PASSES = 12
# The part of the effort that is kept for repacking.
_REPACKING_SHARE = 0.5
_CORRECTION = 0.5
_SIZE_BIAS = 0.03
_CAP_BIAS = 0.1
_NOISE = 0.1
_EPSILON = 1e-9


def pack(instance: Instance) -> list[Bin]:
    """The best value for money comes first."""
    effort, rents = instance.effort, instance.rents()
    reserve = effort.left * _REPACKING_SHARE
    values = rents
    best = bins = _pass(instance, values)
    for _ in range(_MOST_PASSES):
        if not effort.above(reserve):
            break
        values = _corrected(instance, values, bins)
        bins = _pass(instance, values)
        if instance.cost(bins) < instance.cost(best):
            best = bins
    best = _repack(instance, best, values)
    return sorted(best, key=lambda each: -worth(each.load, rents) / instance.kinds[each.kind].cost)


def _appeals(instance: Instance, values: Sequence[float]) -> list[float]:
    """Large items go first, and so do those that need many bins, since small and free ones can fill any gap."""
    spans = [math.ceil(item.count / item.cap) if item.cap < item.count else 0 for item in instance.items]
    widest = max(spans) or 1
    return [
        value ** (1 + _SIZE_BIAS) * (1 + _CAP_BIAS * span / widest) for value, span in zip(values, spans, strict=True)
    ]


def _pass(instance: Instance, values: Sequence[float]) -> list[Bin]:
    return greedy(instance, instance.demand, values, _appeals(instance, values)) or []


def _corrected(instance: Instance, values: Sequence[float], bins: Sequence[Bin]) -> list[float]:
    """Moves each value towards what the item really cost, so that those left for last go sooner."""
    paid = [0.0] * len(values)
    for each in bins:
        rate = instance.kinds[each.kind].cost / worth(each.load, values)
        for index, count in each.load.items():
            paid[index] += count * rate
    return [value * (paid[i] / instance.items[i].count) ** _CORRECTION for i, value in enumerate(values)]


def _repack(instance: Instance, bins: list[Bin], values: Sequence[float]) -> list[Bin]:
    """Empties a few bins, wasteful ones above all, and packs their items again with a little noise."""
    rng, effort, kinds = random.Random(0), instance.effort, instance.kinds
    appeals = _appeals(instance, values)
    failures = 0
    waste = [_waste(instance, each) for each in bins]
    while effort.above() and failures < 20 * len(bins):
        wanted = rng.randint(2, 5)
        picks = {*rng.choices(range(len(bins)), waste, k=wanted - 1), rng.randrange(len(bins))}
        old = [bins[each] for each in sorted(picks)]
        demand, cost = contents(old), instance.cost(old)
        noisy = list(appeals)
        for index in demand:
            noisy[index] *= 1 + _NOISE * rng.random()
        effort.left -= 200 + len(bins) + 3 * len(kinds)
        new = greedy(instance, demand, values, noisy, cost + _EPSILON)
        failures = 0 if new and instance.cost(new) < cost - _EPSILON else failures + 1
        if new:
            for each in sorted(picks, reverse=True):
                del bins[each], waste[each]
            bins += new
            waste += [_waste(instance, each) for each in new]
    return bins


def _waste(instance: Instance, full: Bin) -> float:
    kind = instance.kinds[full.kind]
    shares = sorted(
        (used / room for used, room in zip(instance.size(full.load), kind.room, strict=True) if room > 0), reverse=True
    )
    return kind.cost * (1.005 - 0.7 * shares[0] - 0.3 * shares[min(1, len(shares) - 1)])
