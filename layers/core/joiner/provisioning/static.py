"""The nodes that static pools need: those that they are short of, and replacements for those that are to go."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption, Placement
from joiner.provisioning import demand
from joiner.provisioning.caps import Headroom, is_within, narrower
from joiner.scheduling.partial import largest_in_time
from joiner.scheduling.problem import PlannedNode, Pool
from joiner.scheduling.static import StaticNodes
from joiner.settings import Tuning
from joiner.state.snapshot import Snapshot, StateNode, is_marked_for_deletion
from joiner.state.static import StaticPool, static_pools

# The most that Kubernetes supports in a cluster. `replicas` may be two billion.
_MOST_NODES = 5000
# So many are planned however late it is, so that every pass gets somewhere.
_FIRST_NODES = 100


@dataclass(frozen=True)
class Growth:
    nodes: Sequence[PlannedNode] = ()
    # Why, for each pool that stays below its size even so.
    short: Mapping[str, str] = field(default_factory=dict)
    # Whether the time ran out first.
    partial: bool = False


def growth(snapshot: Snapshot, tuning: Tuning, deadline: Deadline | None = None) -> Growth:
    """It leaves at least half of the time for the pods."""
    supply = snapshot.supply
    pools = static_pools(supply, snapshot.claims)
    growing = {name: each for name, each in pools.items() if each.missing and name not in supply.cannot_launch}
    if not growing:
        return Growth()
    counts = {name: int(min(each.missing, each.room, _MOST_NODES)) for name, each in growing.items()}

    def attempt(most: int, cutoff: Deadline | None) -> Growth:
        return _growth(snapshot, tuning, growing, counts, most, cutoff)

    largest = max(counts.values())
    if deadline is None:
        return attempt(largest, None)
    first = max(_FIRST_NODES // len(growing), 1)
    return largest_in_time(first, largest, deadline.within(deadline.seconds_left() / 2), attempt)


def _growth(
    snapshot: Snapshot,
    tuning: Tuning,
    growing: Mapping[str, StaticPool],
    counts: Mapping[str, int],
    most: int,
    cutoff: Deadline | None,
) -> Growth:
    """With at `most` so many of the nodes that `counts` has for each pool."""
    supply, short, by_pool, partial = snapshot.supply, {}, [], False
    for name, each in growing.items():
        count, now = counts[name], min(counts[name], most)
        nodes, obstacle = _nodes(snapshot, tuning, each, _lately_lost(snapshot, each)[:now], now, cutoff)
        partial |= now < count and not obstacle
        by_pool.append(nodes)
        if obstacle or count < each.missing:
            beyond = f"Kubernetes supports at most {_MOST_NODES:,} nodes"
            short[name] = obstacle or (each.at_limit if count == each.room else beyond)
    # Pools take turns under a cap.
    wanted = [node for turn in zip_longest(*by_pool) for node in turn if node]
    headroom = Headroom.beside([each for each in snapshot.state_nodes.values() if not each.deleting], supply, tuning)
    count = bisect_left(range(len(wanted)), True, key=lambda last: headroom.admitted(wanted[: last + 1]) is None)
    if refusal := headroom.refusal(wanted[: count + 1]):
        short |= {node.pool.name: f"with another node, {refusal}" for node in wanted[count:]}
    return Growth(headroom.admitted(wanted[:count]) or (), short, partial and count == len(wanted))


def successors(
    snapshot: Snapshot, tuning: Tuning, leaving: Sequence[StateNode]
) -> tuple[dict[str, PlannedNode], dict[str, str]]:
    """By claim, for those of static pools: each one's replacement, or else why it can have none."""
    found, refused = dict[str, PlannedNode](), dict[str, str]()
    for name, pool in static_pools(snapshot.supply, snapshot.claims).items():
        own = [each for each in leaving if each.claim.pool_name == name]
        if pool.surplus:
            refused |= {each.name: f"NodePool {name} has more nodes than its replicas" for each in own}
            continue
        # The nodes that the pool is short of come first.
        count = int(min(len(own), max(pool.room - pool.missing, 0)))
        nodes, obstacle = _nodes(snapshot, tuning, pool, own[:count], count)
        found |= {each.name: node for each, node in zip(own, nodes, strict=False)}
        why = f"NodePool {name} cannot launch its replacement first: {obstacle or pool.at_limit}"
        refused |= {each.name: why for each in own[len(nodes) :]}
    return found, refused


def _nodes(
    snapshot: Snapshot,
    tuning: Tuning,
    static: StaticPool,
    followed: Sequence[StateNode],
    count: int,
    cutoff: Deadline | None = None,
) -> tuple[list[PlannedNode], str | None]:
    """So many new nodes, of which the first take the places of `followed`; and why, if there are fewer."""
    if not count:
        return [], None
    going = {each.name for each in followed}
    staying = (each for each in static.claims if not is_marked_for_deletion(each) and each.name not in going)
    group = snapshot.supply.classes[static.pool.node_class_name].status.placement_group
    zones = None if group and group.strategy == "cluster" else Counter(map(zone_of, staying))
    pool = demand.pool_of(static.pool, (), snapshot, tuning)

    def planned(pool: Pool) -> tuple[list[PlannedNode], str | None]:
        nodes = StaticNodes(
            pool, replace(demand.surroundings(snapshot), cutoff=cutoff), copy(zones), demand.pods_of(followed)
        )
        for _, old in zip_longest(range(count), followed):
            if not (nodes.add(demand.reschedulable(old), zone_of(old.claim)) if old else nodes.add()):
                return nodes.planned(), nodes.obstacle
        return nodes.planned(), None

    found, obstacle = planned(pool)
    dollars = Headroom.replacing(followed, snapshot, tuning).dollars
    for [cheaper] in narrower([pool], found, dollars):
        if len(other := planned(cheaper)[0]) == len(found) and is_within(other, dollars):
            return other, obstacle
    return found, obstacle


def _lately_lost(snapshot: Snapshot, static: StaticPool) -> list[StateNode]:
    """The nodes that are being deleted with no replacement of their own, and whose pods need room. Latest first."""
    lost = (each for each in static.claims if each.deleting and Disruption.ANNOTATION not in each.annotations)
    latest = sorted(lost, key=lambda each: each.metadata.deletion_timestamp or snapshot.now, reverse=True)
    return [state_node for each in latest if demand.reschedulable(state_node := snapshot.state_nodes[each.name])]


def zone_of(claim: NodeClaim) -> str | None:
    """Where it was launched, or else where it is expected."""
    if zone := claim.labels.get(labels.ZONE):
        return zone
    return placement.zone if (placement := Placement.if_readable(claim)) else None
