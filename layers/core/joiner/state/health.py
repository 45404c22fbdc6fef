"""How many nodes are failing, and how far that holds back a pool's launches."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import zip_longest

from joiner.api.nodeclaim import NodeClaim
from joiner.api.requirements import Requirements
from joiner.scheduling.problem import PlannedNode
from joiner.state.snapshot import Snapshot, StateNode, initialized_at

REGISTRATION_HEALTHY = "NodeRegistrationHealthy"

NEW_FOR = timedelta(minutes=5)


def max_unhealthy(total: int) -> int:
    """More failures than this at once have a common cause, which terminating their nodes would not mend."""
    return math.ceil(total / 5)


def is_booting(claim: NodeClaim) -> bool:
    """Neither initialized nor given up on."""
    found = claim.status.condition("Initialized")
    return found is None or found.status == "Unknown"


def is_new(claim: NodeClaim, now: datetime, within: timedelta = NEW_FOR) -> bool:
    """Booting, or initialized lately: by default, too lately to show that its pool's instances last."""
    since = initialized_at(claim)
    return now < since + within if since else is_booting(claim)


def launched_at(claim: NodeClaim) -> datetime | None:
    launched = claim.status.condition("Launched")
    return (launched.last_transition_time if launched else None) or claim.metadata.creation_timestamp


def by_pool(snapshot: Snapshot) -> dict[str | None, list[StateNode]]:
    pools = defaultdict(list)
    for state_node in snapshot.state_nodes.values():
        pools[state_node.pool_name].append(state_node)
    return dict(pools)


@dataclass(frozen=True)
class LaunchThrottle:
    """How many more nodes a pool may launch before some of those that are booting are ready."""

    nodes: int
    why: str


def throttles(snapshot: Snapshot) -> dict[str, LaunchThrottle]:
    """By pool, for those that are held back."""
    state_nodes, found = by_pool(snapshot), {}
    for name, pool in snapshot.supply.pools.items():
        own, registration = state_nodes.get(name, ()), pool.status.condition(REGISTRATION_HEALTHY)
        failing = registration is not None and registration.status == "False"
        if not failing and all(each.ready if each.node else not each.initialized_at for each in own):
            continue
        staying = [state_node for state_node in own if not state_node.deleting]
        # What ails a shifted zone's nodes is known, and says nothing against a launch elsewhere.
        staying = [state_node for state_node in staying if not snapshot.shifted(state_node)]
        if failing:
            found[name] = _throttle(1, staying, "its nodes keep failing to join")
            continue
        started = [state_node for state_node in staying if state_node.initialized_at]
        dead = sum(not (state_node.node and state_node.node.ready) for state_node in started)
        # Slowed, not stopped: when a zone fails, its pods do need nodes in the others.
        if dead > (most := max_unhealthy(len(started))):
            found[name] = _throttle(most, staying, f"{dead} of its {len(started)} nodes are not Ready")
    return found


def without_throttled_pools(snapshot: Snapshot) -> Snapshot:
    """A pool whose throttle is used up cannot launch in it, so that pods turn to the others."""
    spent = {name: throttle.why for name, throttle in throttles(snapshot).items() if not throttle.nodes}
    return replace(snapshot, supply=snapshot.supply.holding_back(spent)) if spent else snapshot


def within_throttles(nodes: Sequence[PlannedNode], snapshot: Snapshot) -> list[PlannedNode]:
    """A pool that is held back takes its nodes by lot, or one that can never boot would always have the only place."""
    left = {name: throttle.nodes for name, throttle in throttles(snapshot).items()}
    lots = random.Random(snapshot.now.timestamp())
    kinds: dict[tuple[str, Requirements], list[PlannedNode]] = defaultdict(list)
    for node in nodes:
        if node.pool.name in left:
            kinds[node.pool.name, node.requirements].append(node)
    allowed = [node for node in nodes if node.pool.name not in left]
    for turn in zip_longest(*lots.sample(list(kinds.values()), len(kinds))):
        for node in filter(None, turn):
            if left[node.pool.name] > 0:
                left[node.pool.name] -= 1
                allowed.append(node)
    return allowed


def _throttle(at_once: int, state_nodes: Sequence[StateNode], cause: str) -> LaunchThrottle:
    booting = sum(is_booting(state_node.claim) for state_node in state_nodes)
    return LaunchThrottle(max(at_once - booting, 0), f"{cause}, so it lets only {at_once} boot at a time")
