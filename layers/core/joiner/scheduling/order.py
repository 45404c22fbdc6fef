"""Puts lots and options in the packer's terms, and its bins back in terms of lots."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import median
from typing import NamedTuple

from joiner.scheduling.census import Tally
from joiner.scheduling.layout import Layout, Lot
from joiner.scheduling.offer import core_of
from joiner.scheduling.options import lowest
from joiner.scheduling.packing.model import STEERED, Bin, Item, Kind
from joiner.scheduling.sources import Source

_NO_CAP = 2**31
# A pod's rent is a share of this, so it must not be zero.
_LEAST_COST = 1e-9


class Candidate(NamedTuple):
    source: Source
    option: int
    room: Mapping[str, int]
    # Indexes of the wares that suit it.
    wares: frozenset[int]

    @property
    def cost(self) -> float:
        return max(self.source.table.options[self.option].cost, _LEAST_COST)


class _Ware(NamedTuple):
    """Lots that the packer need not tell apart."""

    lots: list[Lot]
    cap: int
    sets: tuple[int, ...]
    limits: tuple[tuple[int, int], ...]

    @property
    def pods(self) -> int:
        return sum(len(lot.pods) for lot in self.lots)


class Order:
    """Some lots, and the options among `on_sale` that are worth considering for them."""

    def __init__(self, layout: Layout, lots: Sequence[Lot], on_sale: Mapping[Source, int]) -> None:
        self._layout = layout
        wares = _wares(lots)
        demand: dict[str, int] = defaultdict(int)
        for ware in wares:
            for resource, amount in ware.lots[0].ask.requests.items():
                demand[resource] += amount * ware.pods
        found = (each for source, mask in on_sale.items() for each in self._candidates(source, mask, wares, demand))
        self.candidates = sorted(found, key=lambda each: each.cost)
        served = sorted(frozenset().union(*(each.wares for each in self.candidates)))
        self._wares = [wares[each] for each in served]
        self._numbers = {old: new for new, old in enumerate(served)}
        # The names that pad the list are requested by nobody.
        self._resources = sorted(demand, key=lambda name: -self._pressure(name, demand[name]))
        self._resources += [""] * (STEERED - len(self._resources))
        self.items = [
            Item(self._vector(each.lots[0].ask.requests), each.pods, each.cap, each.sets, each.limits)
            for each in self._wares
        ]

    def kind(self, candidate: Candidate, cost: float) -> Kind:
        return Kind(cost, self._vector(candidate.room), frozenset(map(self._numbers.__getitem__, candidate.wares)))

    def cargo(self, full: Bin) -> list[tuple[Lot, int]]:
        """Draws on an item's lots in proportion, so that no node gets all replicas of one workload for no reason."""
        cargo = []
        for index, wanted in full.load.items():
            lots = [lot for lot in self._wares[index].lots if lot.pods]
            left = sum(len(lot.pods) for lot in lots)
            for lot in lots:
                if count := -(-wanted * len(lot.pods) // left):
                    cargo.append((lot, count))
                wanted, left = wanted - count, left - len(lot.pods)
        return cargo

    def _vector(self, amounts: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(amounts.get(name, 0) for name in self._resources)

    def _pressure(self, resource: str, demand: int) -> float:
        """Roughly what it would cost to buy this resource alone."""
        rates = [each.cost / each.room[resource] for each in self.candidates if each.room[resource] > 0]
        return demand * median(rates) if rates else 0

    def _candidates(
        self, source: Source, on_sale: int, wares: Sequence[_Ware], demand: Mapping[str, int]
    ) -> Iterator[Candidate]:
        """Cheapest first, each offering something that no cheaper one does."""
        table, affordable = source.table, self._layout.allowance.affordable(source)
        by_mask: dict[int, list[int]] = defaultdict(list)
        for index, ware in enumerate(wares):
            by_mask[self._layout.market.within(source, ware.lots[0].mask) & on_sale].append(index)
        # A launch takes metal or an accelerator only for pods that nothing else suits, or when it is reserved.
        left = 0
        for mask in by_mask:
            left |= mask & (table.ordinary | table.reserved) or mask
        while left:
            bit, option = left & -left, lowest(left)
            room = {resource: max(source.room(option, resource), 0) for resource in demand}
            suited, others = [], 0
            for mask, indexes in by_mask.items():
                if mask & bit and (not source.floors or _meets_floors(source, mask, room, demand, affordable)):
                    suited += indexes
                else:
                    others |= mask
            for resource, amount in room.items():
                if amount < demand[resource]:
                    others |= source.fitting({resource: amount + 1})
            left &= others & ~bit
            if suited:
                yield Candidate(source, option, room, frozenset(suited))
            else:
                left &= ~table.of_type[table.options[option].instance_type]


def _meets_floors(
    source: Source, mask: int, room: Mapping[str, int], demand: Mapping[str, int], affordable: int
) -> bool:
    """Whether a node this full would still leave the choice that `minValues` calls for."""
    full = {resource: min(amount, demand[resource]) for resource, amount in room.items() if amount}
    return bool(core_of(source, mask & source.fitting(full), affordable))


def _wares(lots: Sequence[Lot]) -> list[_Ware]:
    shared = _shared_tallies(lots)
    found: dict[Hashable, _Ware] = {}
    for lot in lots:
        ask = lot.ask
        cap = min((each.limit for each in ask.host_caps if ask.group in each.tally.members), default=_NO_CAP)
        sets = tuple(shared[each] for each in ask.host_counted if each in shared)
        limits = tuple((shared[each.tally], each.limit) for each in ask.host_caps if each.tally in shared)
        free = cap >= len(lot.pods) and not sets and not limits
        key = (frozenset(ask.requests.items()), lot.mask) if free else lot
        found.setdefault(key, _Ware([], _NO_CAP if free else cap, sets, limits)).lots.append(lot)
    return list(found.values())


def _shared_tallies(lots: Sequence[Lot]) -> dict[Tally, int]:
    """Numbers the tallies that involve two lots which could meet on a node."""
    involved: dict[Tally, dict[Lot, None]] = defaultdict(dict)
    for lot in lots:
        for cap in lot.ask.host_caps:
            involved[cap.tally][lot] = None
    for lot in lots:
        for tally in lot.ask.host_counted:
            if tally in involved:
                involved[tally][lot] = None
    meeting = (tally for tally, own in involved.items() if any(a.mask & b.mask for a, b in combinations(own, 2)))
    return {tally: number for number, tally in enumerate(meeting)}
