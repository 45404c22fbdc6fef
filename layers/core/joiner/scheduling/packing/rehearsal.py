"""Plays kube-scheduler on some bins: where it would put the items, and which it would strand."""

import random
from collections.abc import Collection, Mapping, Sequence
from heapq import heapify, heappop, heapreplace
from operator import ge, sub
from typing import NamedTuple

from joiner.scheduling.packing.model import Counts, PackingProblem

# Of a node's free share: what kube-scheduler's default spreading takes off for each replica that is there.
_CROWDING = 0.5

# Runs of one item: its index, and how many.
Queue = list[tuple[int, int]]


class Scoring(NamedTuple):
    """What kube-scheduler goes by."""

    # Their dimensions.
    cpu: int
    memory: int
    # The items that it spreads by default.
    spread: Collection[int]
    # Of each bin type.
    zones: Sequence[str]


class Outcome(NamedTuple):
    loads: list[Counts]
    stranded: Counts


def queue_of(demand: Mapping[int, int], runs: int, rng: random.Random) -> Queue:
    """In an order of chance, with each item's replicas in so many runs."""
    queue = [(index, n) for index, count in demand.items() for run in range(runs) if (n := (count + run) // runs)]
    rng.shuffle(queue)
    return queue


def rehearse(problem: PackingProblem, fleet: Sequence[int], queue: Queue, scoring: Scoring) -> Outcome:
    """Least allocated and best balanced add up to this: an item goes where the scarcer resource stays freest."""
    types, cpu, memory = [problem.bin_types[k] for k in fleet], scoring.cpu, scoring.memory
    free: list[Sequence[int]] = [each.room for each in types]
    cpus, memories = [each.room[cpu] or 1 for each in types], [each.room[memory] or 1 for each in types]
    loads, stranded = [dict[int, int]() for _ in fleet], dict[int, int]()
    for index, waiting in queue:
        item, crowding = problem.items[index], _CROWDING * (index in scoring.spread)
        size, x, y = item.size, item.size[cpu], item.size[memory]
        ranked = [
            (crowding * loads[n].get(index, 0) - min((room[cpu] - x) / cpus[n], (room[memory] - y) / memories[n]), n)
            for n, room in enumerate(free)
            if index in types[n].items
        ]
        heapify(ranked)
        problem.effort.left -= 15 + 4 * len(fleet) + 15 * waiting
        while waiting and ranked:
            n = ranked[0][1]
            if (held := loads[n].get(index, 0) + 1) <= item.max_per_bin and all(map(ge, free[n], size)):
                free[n] = room = list(map(sub, free[n], size))
                loads[n][index] = held
                waiting -= 1
                freest = min((room[cpu] - x) / cpus[n], (room[memory] - y) / memories[n])
                heapreplace(ranked, (crowding * held - freest, n))
            else:
                heappop(ranked)
        if waiting:
            stranded[index] = stranded.get(index, 0) + waiting
    return Outcome(loads, stranded)
