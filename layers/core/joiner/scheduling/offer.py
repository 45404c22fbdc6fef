"""From the options that suit a node's pods to the range that its launch may choose from.

Requirements can only say "these types, in these zones, in these markets", so the range must be such a product.
"""

from typing import NamedTuple

from joiner.api import labels
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.types import InstanceType
from joiner.scheduling.options import Table, lowest
from joiner.scheduling.sources import Source

# A launch offers at least this many types if they exist, and then more while they cost at most twice the cheapest.
_MIN_TYPES = 15
_MAX_TYPES = 60
_MAX_MARKUP = 2
# These follow from the zone.
_IMPLIED = (labels.REGION, labels.ZONE_ID)


class Offer(NamedTuple):
    types: list[InstanceType]
    requirements: Requirements


def core_of(source: Source, suitable: int, affordable: int) -> int:
    """The option to buy, as the lowest bit, with those that `minValues` calls for beside it. Zero if there is none."""
    table, mask = source.table, suitable & affordable
    if not source.floors:
        # Reserved capacity is used whatever its type.
        mask = mask & (table.ordinary | table.reserved) or mask
        return mask & -mask
    while mask:
        best = lowest(mask)
        market = table.values(labels.CAPACITY_TYPE)[table.options[best].offering.capacity_type]
        core = _reach_floors(source, best, _product(table, best, suitable)[0] & affordable, market)
        if core:
            return core
        mask &= ~market
        affordable &= ~market
    return 0


def _reach_floors(source: Source, best: int, mask: int, market: int) -> int:
    core = 1 << best
    for key, floor in source.floors.items():
        # One request buys in one market, so the other floors must be met within it.
        within = mask if key == labels.CAPACITY_TYPE else mask & market
        having = [each & within for value, each in source.values(key).items() if value is not None and each & within]
        if len(having) < floor:
            return 0
        missing = sorted(each & -each for each in having if not each & core)
        core |= sum(missing[: max(0, floor - len(having) + len(missing))])
    return core


def offer_of(source: Source, core: int, suitable: int, affordable: int) -> Offer:
    table, best = source.table, lowest(core)
    mask, values = _product(table, best, suitable)
    mask &= affordable
    if not source.floors and table.ordinary >> best & 1:
        mask &= table.ordinary
    ceiling = table.options[best].cost * _MAX_MARKUP
    types = {table.options[best].instance_type: None}
    for option in table.types_in(mask):
        if len(types) >= (_MAX_TYPES if option.cost <= ceiling else _MIN_TYPES):
            break
        types[option.instance_type] = None
    types |= {option.instance_type: None for option in table.types_in(core)}
    own = [Requirement(labels.INSTANCE_TYPE, only=frozenset(each.name for each in types))]
    for key, allowed in values.items():
        present = frozenset(value for value in allowed if value is not None)
        own.append(Requirement(key, only=present, may_be_absent=not present))
    requirements = source.pool.requirements & Requirements.from_labels(source.custom_labels) & Requirements(own)
    return Offer(list(types), requirements)


def _product(table: Table, best: int, suitable: int) -> tuple[int, dict[str, set[str | None]]]:
    """A product of types and offering labels that holds `best` and only suitable options, and those labels."""
    option = table.options[best]
    # A node is counted against one reservation or none, so it may draw on no other.
    suitable &= table.stocks[option.stock] if option.stock else ~sum(table.stocks.values())
    own, of_type = option.offering.labels, table.of_type[option.instance_type]
    keys = sorted({key for market, _ in table.markets for key in market if key not in _IMPLIED})
    values = {key: {own.get(key)} for key in keys}
    covered = _covered(table, values)
    for market, mask in table.markets:
        if mask & suitable and all((key in market) == (key in own) for key in keys):
            wider = {key: values[key] | {market.get(key)} for key in keys}
            if not (more := _covered(table, wider)) & of_type & ~suitable:
                values, covered = wider, more
    found = covered & suitable
    for each in table.types_in(found) if _is_ragged(table, covered, suitable) else ():
        if table.of_type[each.instance_type] & covered & ~suitable:
            found &= ~table.of_type[each.instance_type]
    return found | 1 << best, values


def _is_ragged(table: Table, covered: int, suitable: int) -> bool:
    return bool(covered & ~suitable) and sum(1 for _, mask in table.markets if mask & covered) > 1


def _covered(table: Table, values: dict[str, set[str | None]]) -> int:
    return sum(mask for market, mask in table.markets if all(market.get(key) in each for key, each in values.items()))
