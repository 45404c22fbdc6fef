"""Everything that pools can buy, indexed so that a set of options is an integer.

Bit `i` of a mask stands for the `i`-th cheapest pair of type and offering. Narrowing a choice is then one `&`, and
the cheapest option left is the lowest bit. Pools that have the same instance types share one numbering.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import NamedTuple

from joiner.api import labels
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.offerings import asks_for_dedicated
from joiner.catalog.types import DEDICATED, InstanceType, Offering
from joiner.scheduling.attachments import VolumeLimits, is_attachment
from joiner.scheduling.packing.masks import Thresholds, lowest

KNOWN_LABELS = labels.INSTANCE_TYPE_LABELS | labels.OFFERING_LABELS
_PREFERENCE = {name: index for index, name in enumerate(labels.CAPACITY_TYPES)}
_USUAL_VOLUMES = VolumeLimits()

# A reservation or placement group, and its zone.
Stock = tuple[str, str]


class Option(NamedTuple):
    # The offering's rank.
    cost: float
    instance_type: InstanceType
    offering: Offering

    @property
    def stock(self) -> Stock | None:
        """The limited supply that a launch would draw on."""
        if self.offering.remaining is None:
            return None
        own = self.offering.labels
        name = own.get(labels.RESERVATION_ID) or own.get(labels.PLACEMENT_GROUP_ID) or self.instance_type.name
        return name, self.offering.zone


class OptionTable:
    """The options that some of the pools may buy, given the requirements of each."""

    def __init__(self, types: Sequence[InstanceType], pools: Collection[Requirements]) -> None:
        self.options, label_maps = _allowed(types, pools)
        self.everything = (1 << len(self.options)) - 1
        self.of_type: dict[InstanceType, int] = {}
        self.available = self.everything
        self.stocks: dict[Stock, int] = {}
        by_label_map, of_type, bit = dict.fromkeys(label_maps, 0), self.of_type, 1
        for option in self.options:
            _, instance_type, offering = option
            of_type[instance_type] = of_type[instance_type] | bit if instance_type in of_type else bit
            by_label_map[id(offering.labels)] |= bit
            if not offering.available:
                self.available ^= bit
            if offering.remaining is not None and (stock := option.stock):
                self.stocks[stock] = self.stocks.get(stock, 0) | bit
            bit <<= 1
        merged: dict[frozenset[tuple[str, str]], int] = {}
        for key, mask in by_label_map.items():
            offering_labels = frozenset(label_maps[key].items())
            merged[offering_labels] = merged.get(offering_labels, 0) | mask
        self.of_offering_labels = [(dict(sorted(own)), mask) for own, mask in merged.items() if mask]
        self.ordinary = self.everything - sum(mask for each, mask in of_type.items() if each.exotic)
        self._values: dict[str, dict[str | None, int]] = {}
        self._matching: dict[Requirement, int] = {}
        self._thresholds: dict[tuple[str, VolumeLimits | None], Thresholds] = {}
        self._indexes: dict[tuple[Requirements, VolumeLimits], OptionIndex] = {}

    def index(self, requirements: Requirements, volumes: VolumeLimits) -> "OptionIndex":
        """For one of the pools."""
        if (found := self._indexes.get((requirements, volumes))) is None:
            found = self._indexes[requirements, volumes] = OptionIndex(self, requirements, volumes)
        return found

    def values(self, key: str) -> dict[str | None, int]:
        if key not in self._values:
            found: dict[str | None, int] = {}
            of_types = ((each.labels, mask) for each, mask in self.of_type.items())
            for own, mask in self.of_offering_labels if key in labels.OFFERING_LABELS else of_types:
                value = own.get(key)
                found[value] = found.get(value, 0) | mask
            self._values[key] = found
        return self._values[key]

    def matching(self, requirement: Requirement) -> int:
        if (found := self._matching.get(requirement)) is None:
            values = self.values(requirement.key)
            found = self._matching[requirement] = sum(values[each] for each in allowed_among(values, requirement))
        return found

    def thresholds(self, resource: str, volumes: VolumeLimits | None) -> Thresholds:
        """Of what is allocatable with these volume limits, or with none, of capacity."""
        key = resource, volumes if volumes is None or is_attachment(resource) else _USUAL_VOLUMES
        if key not in self._thresholds:
            masks: dict[int, int] = {}
            for each, mask in self.of_type.items():
                amount = volumes.allocatable(each, resource) if volumes else each.capacity.get(resource, 0)
                masks[amount] = masks.get(amount, 0) | mask
            self._thresholds[key] = Thresholds(masks)
        return self._thresholds[key]


class OptionIndex:
    """One pool's part of a table. `options` and `of_type` are the whole table's."""

    def __init__(self, table: OptionTable, requirements: Requirements, volumes: VolumeLimits) -> None:
        self._table, self.volumes = table, volumes
        self.options, self.of_type = table.options, table.of_type
        own = table.everything
        for requirement in requirements:
            own &= table.matching(requirement)
        reserved = table.values(labels.CAPACITY_TYPE).get(labels.RESERVED, 0)
        if not asks_for_dedicated(requirements):
            # Pools of one class share its types, so these are for another pool. A reservation is already paid for.
            own &= reserved | ~table.values(labels.TENANCY).get(DEDICATED, 0)
        self.everything, self.reserved = own, own & reserved
        self.available, self.ordinary = own & table.available, own & table.ordinary
        self.stocks = {stock: mask & own for stock, mask in table.stocks.items() if mask & own}
        self._values: dict[str, dict[str | None, int]] = {}
        self._allocatable: dict[str, Thresholds] = {}

    @cached_property
    def of_offering_labels(self) -> list[tuple[dict[str, str], int]]:
        """The labels of each zone and capacity type, with its options."""
        return [(each, own) for each, mask in self._table.of_offering_labels if (own := mask & self.everything)]

    def values(self, key: str) -> dict[str | None, int]:
        """The options that give a well-known label each of its values."""
        if key not in self._values:
            found = self._table.values(key).items()
            self._values[key] = {value: own for value, mask in found if (own := mask & self.everything)}
        return self._values[key]

    def matching(self, requirement: Requirement) -> int:
        return self._table.matching(requirement) & self.everything

    def allocating(self, resource: str, amount: int) -> int:
        """The options with at least this much allocatable."""
        if (thresholds := self._allocatable.get(resource)) is None:
            thresholds = self._allocatable[resource] = self._table.thresholds(resource, self.volumes)
        return thresholds.at_least(amount) & self.everything

    def no_larger_than(self, capacity: Mapping[str, int]) -> int:
        mask = self.everything
        for resource, amount in capacity.items():
            mask &= ~self._table.thresholds(resource, None).at_least(amount + 1)
        return mask

    def types_in(self, mask: int) -> Iterator[Option]:
        """The cheapest option of each type, cheapest first."""
        while mask:
            option = self.options[lowest(mask)]
            yield option
            mask ^= mask & self.of_type[option.instance_type]


@lru_cache(maxsize=64)
def table_of(types: tuple[InstanceType, ...], pools: frozenset[Requirements]) -> OptionTable:
    return OptionTable(types, pools)


def _allowed(
    types: Sequence[InstanceType], pools: Collection[Requirements]
) -> tuple[list[Option], dict[int, Mapping[str, str]]]:
    """The options in order, and their offerings' label maps by identity: thousands of offerings share a few."""
    for key in labels.INSTANCE_TYPE_LABELS:
        if None not in (stated := {each.get(key) for each in pools}):
            values = {each.labels.get(key) for each in types}
            allowed = {value for each in filter(None, stated) for value in allowed_among(values, each)}
            types = [each for each in types if each.labels.get(key) in allowed]
    seen = {id(offering.labels): offering.labels for each in types for offering in each.offerings}
    of_offering = {each.on(labels.OFFERING_LABELS) for each in pools}
    label_maps = {key: own for key, own in seen.items() if any(each.matches(own) for each in of_offering)}
    preferences = {key: _PREFERENCE.get(own[labels.CAPACITY_TYPE], len(_PREFERENCE)) for key, own in label_maps.items()}
    ranked = [
        (preference, (offering.rank, each, offering))
        for each in types
        for offering in each.offerings
        if (preference := preferences.get(id(offering.labels))) is not None
    ]
    ranked.sort(key=itemgetter(0))
    return sorted(map(Option._make, map(itemgetter(1), ranked)), key=itemgetter(0)), label_maps


def allowed_among(values: Collection[str | None], requirement: Requirement) -> Iterator[str | None]:
    """In no particular order."""
    named = values if requirement.only is None else (each for each in (None, *requirement.only) if each in values)
    return filter(requirement.allows, named)
