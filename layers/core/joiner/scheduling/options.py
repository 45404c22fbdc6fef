"""Everything that one pool can buy, indexed so that a set of options is an integer.

Bit `i` of a mask stands for the `i`-th cheapest pair of type and offering. Narrowing a choice is then one `&`, and
the cheapest option left is the lowest bit.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from joiner.api import labels
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.offerings import asks_for_dedicated
from joiner.catalog.types import DEDICATED, InstanceType, Offering
from joiner.scheduling.attachments import VolumeLimits
from joiner.scheduling.packing.masks import Thresholds, lowest

KNOWN_LABELS = labels.INSTANCE_TYPE_LABELS | labels.OFFERING_LABELS
_PREFERENCE = {name: index for index, name in enumerate(labels.CAPACITY_TYPES)}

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


class OptionIndex:
    def __init__(self, types: Sequence[InstanceType], requirements: Requirements, volumes: VolumeLimits) -> None:
        self.volumes = volumes
        self.options, label_maps = _allowed(types, requirements)
        self.everything = (1 << len(self.options)) - 1
        self.of_type: dict[InstanceType, int] = {}
        self.available = self.everything
        self.stocks: dict[Stock, int] = {}
        by_label_map = dict.fromkeys(label_maps, 0)
        for index, option in enumerate(self.options):
            bit, (_, instance_type, offering) = 1 << index, option
            self.of_type[instance_type] = self.of_type.get(instance_type, 0) | bit
            by_label_map[id(offering.labels)] |= bit
            if not offering.available:
                self.available ^= bit
            if offering.remaining is not None and (stock := option.stock):
                self.stocks[stock] = self.stocks.get(stock, 0) | bit
        merged: dict[frozenset[tuple[str, str]], int] = {}
        for key, mask in by_label_map.items():
            offering_labels = frozenset(label_maps[key].items())
            merged[offering_labels] = merged.get(offering_labels, 0) | mask
        # The labels of each zone and capacity type, with its options.
        self.of_offering_labels = [
            (dict(sorted(offering_labels)), mask) for offering_labels, mask in merged.items() if mask
        ]
        self.ordinary = sum(mask for each, mask in self.of_type.items() if not each.exotic)
        self._values: dict[str, dict[str | None, int]] = {}
        self._matching: dict[Requirement, int] = {}
        self._thresholds: dict[tuple[str, bool], Thresholds] = {}
        self.reserved = self.values(labels.CAPACITY_TYPE).get(labels.RESERVED, 0)

    def values(self, key: str) -> dict[str | None, int]:
        """The options that give a well-known label each of its values."""
        if key not in self._values:
            found: dict[str | None, int] = {}
            of_types = ((each.labels, mask) for each, mask in self.of_type.items())
            for own, mask in self.of_offering_labels if key in labels.OFFERING_LABELS else of_types:
                value = own.get(key)
                found[value] = found.get(value, 0) | mask
            self._values[key] = found
        return self._values[key]

    def matching(self, requirement: Requirement) -> int:
        if requirement not in self._matching:
            values = self.values(requirement.key)
            self._matching[requirement] = sum(mask for value, mask in values.items() if requirement.allows(value))
        return self._matching[requirement]

    def allocating(self, resource: str, amount: int) -> int:
        """The options with at least this much allocatable."""
        return self._threshold(resource, capacity=False).at_least(amount)

    def no_larger_than(self, capacity: Mapping[str, int]) -> int:
        mask = self.everything
        for resource, amount in capacity.items():
            mask &= ~self._threshold(resource, capacity=True).at_least(amount + 1)
        return mask

    def types_in(self, mask: int) -> Iterator[Option]:
        """The cheapest option of each type, cheapest first."""
        while mask:
            option = self.options[lowest(mask)]
            yield option
            mask &= ~self.of_type[option.instance_type]

    def _threshold(self, resource: str, *, capacity: bool) -> Thresholds:
        if (resource, capacity) not in self._thresholds:
            masks: dict[int, int] = {}
            for each, mask in self.of_type.items():
                amount = each.capacity.get(resource, 0) if capacity else self.volumes.allocatable(each, resource)
                masks[amount] = masks.get(amount, 0) | mask
            self._thresholds[resource, capacity] = Thresholds(masks)
        return self._thresholds[resource, capacity]


@lru_cache(maxsize=64)
def index_of(types: tuple[InstanceType, ...], requirements: Requirements, volumes: VolumeLimits) -> OptionIndex:
    return OptionIndex(types, requirements, volumes)


def _allowed(
    types: Sequence[InstanceType], requirements: Requirements
) -> tuple[list[Option], dict[int, Mapping[str, str]]]:
    """The options in order, and their offerings' label maps by identity: thousands of offerings share a few."""
    for requirement in requirements.on(labels.INSTANCE_TYPE_LABELS):
        key = requirement.key
        allowed = set(filter(requirement.allows, {each.labels.get(key) for each in types}))
        types = [each for each in types if each.labels.get(key) in allowed]
    seen = {id(offering.labels): offering.labels for each in types for offering in each.offerings}
    of_offering = requirements.on(labels.OFFERING_LABELS)
    label_maps = {key: own for key, own in seen.items() if of_offering.matches(own)}
    if not asks_for_dedicated(requirements):
        # Pools of one class share its types, so these are there for another pool. A reservation is already paid for.
        label_maps = {
            key: own
            for key, own in label_maps.items()
            if own.get(labels.TENANCY) != DEDICATED or own[labels.CAPACITY_TYPE] == labels.RESERVED
        }
    preferences = {key: _PREFERENCE.get(own[labels.CAPACITY_TYPE], len(_PREFERENCE)) for key, own in label_maps.items()}
    ranked = [
        (offering.rank, preference, each, offering)
        for each in types
        for offering in each.offerings
        if (preference := preferences.get(id(offering.labels))) is not None
    ]
    ranked.sort(key=lambda row: row[:2])
    return [Option(cost, each, offering) for cost, _, each, offering in ranked], label_maps
