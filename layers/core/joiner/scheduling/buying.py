"""Buys new nodes for lots of pods."""

from collections.abc import Sequence

from joiner.scheduling.layout import Layout, Lot


def buy(layout: Layout, lots: Sequence[Lot], deadline: float | None) -> None:
    """Pods that nothing can be bought for stay in their lots."""
    to_come = sum(len(lot.pods) for lot in lots)
    for lot in lots:
        while lot.pods:
            hosts = (*layout.new[-30:], *map(layout.blank, layout.market.sources))
            bids = [
                ((-host.source.weight, (host.source.cost(core) - host.cost) / (to_come if host.pods else 1)), host)
                for host in hosts
                if (core := layout.quote(host, lot, 1))
            ]
            if not bids:
                break
            layout.load(min(bids, key=lambda bid: bid[0])[1], [(lot, 1)])
            to_come -= 1
