"""What is left of the pools' limits, and of reservations, as a plan grows."""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, Self

from joiner.api.quantity import Resources
from joiner.scheduling.options import Stock
from joiner.scheduling.packing.masks import lowest
from joiner.scheduling.problem import NODES
from joiner.scheduling.templates import NodeClaimTemplate


class Charge(NamedTuple):
    """What one new node uses up."""

    pool: str
    capacity: Resources
    stock: Stock | None


class RemainingLimits:
    def __init__(self, templates: Iterable[NodeClaimTemplate]) -> None:
        self.headroom: dict[str, Resources] = {}
        self.stocks: dict[Stock, int] = {}
        for template in templates:
            limits, usage = template.pool.node_pool.spec.limits, template.pool.usage
            self.headroom[template.name] = {name: amount - usage.get(name, 0) for name, amount in limits.items()}
            for stock, mask in template.index.stocks.items():
                self.stocks[stock] = template.index.options[lowest(mask)].offering.remaining or 0

    def copy(self) -> Self:
        other = copy(self)
        other.headroom = {pool: dict(left) for pool, left in self.headroom.items()}
        other.stocks = dict(self.stocks)
        return other

    def affordable(self, template: NodeClaimTemplate, instead_of: Charge | None = None) -> int:
        """The available options of which one more may be launched."""
        index, left = template.index, dict(self.headroom[template.name])
        if instead_of:
            left = {name: amount + instead_of.capacity[name] for name, amount in left.items()}
        if left.pop(NODES, 1) < 1:
            return 0
        mask = index.available & index.no_larger_than(left) if left else index.available
        for stock, options in index.stocks.items():
            if self.stocks[stock] < 1 and not (instead_of and instead_of.stock == stock):
                mask &= ~options
        return mask

    def charge_for(self, template: NodeClaimTemplate, mask: int) -> Charge:
        """A launch that may get any of these options counts as the largest."""
        limited = self.headroom[template.name]
        types = [each.instance_type for each in template.index.types_in(mask)] if limited else []
        capacity = {name: 1 if name == NODES else max(each.capacity.get(name, 0) for each in types) for name in limited}
        return Charge(template.name, capacity, template.index.options[lowest(mask)].stock)

    def take(self, charge: Charge, times: int = 1) -> None:
        left = self.headroom[charge.pool]
        for name, amount in charge.capacity.items():
            left[name] -= amount * times
        if charge.stock:
            self.stocks[charge.stock] -= times
