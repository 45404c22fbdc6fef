"""From filled hosts to the nodes of a plan."""

from collections.abc import Sequence

from joiner.api.quantity import Resources, total
from joiner.scheduling.attachments import is_attachment
from joiner.scheduling.hosts import NewHost
from joiner.scheduling.limits import Allowance
from joiner.scheduling.offer import Offer, offer_of
from joiner.scheduling.options import lowest
from joiner.scheduling.plan import PlannedNode
from joiner.scheduling.problem import NODES
from joiner.scheduling.sources import Source


def planned_nodes(hosts: Sequence[NewHost], allowance: Allowance) -> list[PlannedNode]:
    charges = [(host, host.charge.capacity) for host in hosts if host.charge]
    charged = {pool: total(own for host, own in charges if host.source.name == pool) for pool in allowance.headroom}
    offers: dict[tuple[Source, int, int], Offer] = {}
    nodes = []
    for host, own in charges:
        source = host.source
        if (key := (source, host.core, host.suitable)) not in offers:
            ceiling = _share(own, charged[source.name], allowance.headroom[source.name])
            affordable = source.table.available & source.table.no_larger_than(ceiling)
            offers[key] = offer_of(source, host.core, host.suitable, affordable)
        nodes.append(_node(host, offers[key]))
    return nodes


def _share(own: Resources, charged: Resources, headroom: Resources) -> Resources:
    """How large a node may turn out. Each gets a part of the headroom, so that limits hold whatever EC2 picks."""
    return {
        name: amount + (headroom[name] * amount // charged[name] if amount else 0)
        for name, amount in own.items()
        if name != NODES
    }


def _node(host: NewHost, offer: Offer) -> PlannedNode:
    source, best = host.source, lowest(host.core)
    _, instance_type, offering = source.table.options[best]
    overhead = source.overhead(best).requests
    return PlannedNode(
        pool=source.pool.node_pool,
        instance_type=instance_type,
        offering=offering,
        pods=host.pods,
        requests={name: n for name, n in total((host.used, overhead)).items() if not is_attachment(name)},
        labels={**instance_type.labels, **offering.labels, **source.custom_labels},
        custom_labels=source.custom_labels,
        requirements=offer.requirements,
        alternatives=offer.types,
    )
