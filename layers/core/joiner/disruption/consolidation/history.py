"""What past moves came to save, which pods they moved, and which way demand is going.

A pod that was not steered may be stranded. Its new node then eats the saving, and looks as removable as the last did.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, cached_property

from joiner.api import labels
from joiner.api.base import digest
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner.disruption.consolidation.rules import min_saving
from joiner.disruption.drain import weight
from joiner.disruption.search_state import History, Proposed
from joiner.provisioning.workloads import wanting_nodes
from joiner.scheduling.pods import bound_requests
from joiner.state.prices import ROUNDING, Prices, label_of
from joiner.state.snapshot import Snapshot, StateNode

# A drain or a boot that takes longer is stuck, and must not stop the rest of the cluster from shrinking.
_STUCK_AFTER = timedelta(minutes=10)
# The longest that a proposal can be delayed, and then some.
_PROPOSAL_LIFE = timedelta(minutes=20)
_REMEMBERED_FOR = timedelta(days=7)
_MOST_REMEMBERED = 500
_MOST_FAILURES = 3
_MOST_UNJUDGED = 100
_MOVED_FOR = timedelta(hours=1)
_MOST_MOVED = 2000
# A fleet that costs no more than this times what its destination was to cost has arrived there.
_ARRIVED = 1.02
# In shares of what the pool pays for the room that its average pod uses.
_MOVED_AGAIN = 0.15
_PROHIBITIVE = 1e6
# A node that waits through a fall has fewer pods to evict.
_WHILE_FALLING = 1.5
# The pods will no longer go by themselves, but the saving may not last.
_WHILE_CHANGING = 1.1
# Of demand, from one sweep to the next. At this rate a new node is a tenth too large within five minutes.
_FAST = 0.02
# The same rate, between two sweeps.
_FURTHER = _FAST / 2
# So large a fall at once is more likely a single step than the beginning of a decline.
_STEP = 0.2
# In sweeps. Demand that has moved for so long is likely to move again soon, which would undo any fine packing.
_LONG_TREND = 3
_CHANGING_FOR = timedelta(minutes=10)
# Demand that never rests must not keep a fleet from being consolidated, so a break as long as that follows.
_CHANGING_AT_MOST = timedelta(minutes=30)


def _workload(pod: Pod) -> str:
    owner = pod.controller
    return f"{pod.namespace}/{owner.name if owner else pod.name}"


def _key(pod: Pod) -> str:
    return digest([_workload(pod)])[:8]


def _likeness(state_node: StateNode) -> str:
    """The same for two nodes of one type that run as many pods of the same workloads."""
    return digest([label_of(state_node, labels.INSTANCE_TYPE) or "", *map(_workload, state_node.workloads)])


def under_way(claims: Iterable[NodeClaim], now: datetime, reasons: Collection[str] = ("Underutilized",)) -> bool:
    """Whether the last round of moves has yet to end. Until it has, nobody can tell where its pods will be."""
    return any(
        (mark := Disruption.if_readable(claim))
        and mark.reason in reasons
        and not claim.status.is_true("InstanceTerminating")
        and (claim.metadata.deletion_timestamp or now) > now - _STUCK_AFTER
        for claim in claims
    )


def _size(snapshot: Snapshot) -> int:
    return sum(round(weight(bound_requests(pod))) for pod in wanting_nodes(snapshot))


def has_fallen_further(history: History, snapshot: Snapshot) -> bool:
    """Whether the last sweep saw demand decline, and that has gone on since."""
    return history.declining and _size(snapshot) < history.size * (1 - _FURTHER)


class MoveOutcomes:
    """`history` is brought up to date with the snapshot. While `waiting`, the last round cannot be judged yet."""

    def __init__(
        self,
        history: History,
        snapshot: Snapshot,
        prices: Prices,
        supply: str,
        unschedulable: Callable[[], Collection[str]],
        *,
        in_a_fall: bool = False,
    ) -> None:
        """`supply` is a digest of the pools and prices. A look `in_a_fall` is no sweep, and leaves the trend alone.

        `unschedulable` gives the UIDs of the pods that a plan refuses. It is costly, and asked once at most.
        """
        self._snapshot, self._prices, self._unschedulable = snapshot, prices, cache(unschedulable)
        self.history, self.waiting = history, under_way(snapshot.claims, snapshot.now)
        # Whether demand has fallen, and is expected to go on.
        self.falling = in_a_fall
        if not in_a_fall:
            self._follow_demand()
        self.conditions = digest([self.demand, str(self.history.size), supply])
        if not self.waiting:
            self._forget()
            self._judge()

    def blocked_by(self, state_node: StateNode) -> str | None:
        if len(self.history.failures) >= _MOST_FAILURES:
            return f"the last {_MOST_FAILURES} rounds of moves saved nothing, and the workloads have not changed since"
        if self.history.futile and _likeness(state_node) in self.history.futile:
            return "a recent move of these pods saved nothing, as kube-scheduler did not place them as planned"
        return None

    @property
    def changing(self) -> bool:
        return self.history.changing_until is not None and self._snapshot.now < self.history.changing_until

    def surcharge(self, pod: Pod, *, falling: bool) -> float:
        """How much more than usual its eviction counts for. Each cause passes by itself."""
        history = self.history
        extra = _WHILE_FALLING if falling else _WHILE_CHANGING if self.changing else 0.0
        # It seems to be the successor of a pod that a recent move evicted.
        since, created = history.moved.get(_key(pod)), pod.metadata.creation_timestamp
        if since and created and created >= since:
            extra += _PROHIBITIVE if self._arrived else _MOVED_AGAIN
        return extra

    @property
    def overdue(self) -> bool:
        """Whether rounds have followed each other for so long that the next must wait until they are judged."""
        if not self.waiting:
            return False
        gone = self._gone()
        return len(gone) >= _MOST_UNJUDGED or any(each.at < self._snapshot.now - _STUCK_AFTER for each in gone)

    def proposing(self, state_nodes: Sequence[StateNode]) -> History:
        proposed, now = dict(self.history.proposed), self._snapshot.now.replace(microsecond=0)
        moved = {_key(pod): now for each in state_nodes for pod in each.workloads} | self.history.moved
        for state_node in state_nodes:
            price, names = self._prices.of(state_node) or 0, [*map(_workload, state_node.workloads)]
            proposed[state_node.name] = Proposed(
                # An earlier proposal may be the one that is committed.
                at=proposed[state_node.name].at if state_node.name in proposed else now,
                price=price,
                least_saving=price * min_saving(state_node, self._snapshot),
                likeness=_likeness(state_node),
                workloads={name: self._replicas[name] for name in names},
                unbound={name: count for name in names if name in self._unbound and (count := self._unplaceable[name])},
            )
        if state_nodes:
            self._note(proposed=proposed, moved=dict([*moved.items()][:_MOST_MOVED]), moved_under=self.conditions)
        return self.history

    def expecting(self, saving: float) -> None:
        """Of a destination that has just been chosen."""
        self._note(expected_price=self._fleet_price - saving)

    @cached_property
    def _fleet_price(self) -> float:
        return self._price_of(each for each in self._snapshot.state_nodes.values() if not each.marked_for_deletion)

    @cached_property
    def _arrived(self) -> bool:
        """At the last destination, under the demand and prices that it was chosen for."""
        history = self.history
        return history.moved_under == self.conditions and self._fleet_price <= history.expected_price * _ARRIVED

    @cached_property
    def _replicas(self) -> Counter[str]:
        return Counter(_workload(pod) for pod in self._snapshot.pods if pod.is_workload)

    @cached_property
    def _unbound(self) -> dict[str, list[Pod]]:
        found: dict[str, list[Pod]] = {}
        for pod in self._snapshot.cluster_pods.nodeless:
            if pod.is_workload:
                found.setdefault(_workload(pod), []).append(pod)
        return found

    @cached_property
    def _unplaceable(self) -> Counter[str]:
        return Counter(name for name, pods in self._unbound.items() for pod in pods if not self._may_get_a_node(pod))

    def _may_get_a_node(self, pod: Pod) -> bool:
        """A pod that the plan has not considered may yet get one, unless it is gated."""
        return not pod.spec.scheduling_gates and pod.metadata.uid not in self._unschedulable()

    @cached_property
    def demand(self) -> str:
        return digest(f"{name} {count}" for name, count in self._replicas.items())

    def _grown_since(self, proposed: Proposed) -> Iterator[str]:
        """The workloads with more pods, or more on nodes, as when a move has freed some of a pool's limit."""
        for name, count in proposed.workloads.items():
            bound = self._replicas[name] - len(self._unbound.get(name, ()))
            if self._replicas[name] > count or bound > count - proposed.unbound.get(name, 0):
                yield name

    def _note(self, **changes: object) -> None:
        self.history = self.history.model_copy(update=changes)

    def _price_of(self, state_nodes: Iterable[StateNode]) -> float:
        return math.fsum(self._prices.of(each) or 0 for each in state_nodes)

    def _follow_demand(self) -> None:
        size = _size(self._snapshot)
        before, trend = self.history.size or size, self.history.trend
        if (until := self.history.changing_until) and until + _CHANGING_FOR <= self._snapshot.now:
            self._note(changing_since=None, changing_until=None)
        stepped = False
        if size < before * (1 - _FAST):
            trend, steep = max(min(trend, 0) - 1, -_LONG_TREND), size <= before * (1 - _STEP)
            stepped = steep and trend == -1
            # A sweep can come in the middle of a step, and the next then sees the rest of it.
            self.falling = not stepped and (steep or not self.history.stepped)
        else:
            trend = min(max(trend, 0) + 1, _LONG_TREND) if size > before * (1 + _FAST) else 0
        self._note(size=size, trend=trend, stepped=stepped)
        if abs(trend) == _LONG_TREND:
            now = self._snapshot.now.replace(microsecond=0)
            since = self.history.changing_since or now
            self._note(changing_since=since, changing_until=min(now + _CHANGING_FOR, since + _CHANGING_AT_MOST))

    def _gone(self) -> list[Proposed]:
        known = self._snapshot.state_nodes
        return [each for name, each in self.history.proposed.items() if name not in known or known[name].deleting]

    def _awaits_successors(self, gone: Sequence[Proposed]) -> bool:
        """Replicas that could get no node before the move are counted, as one may swap with a successor."""
        now, young = self._snapshot.now, []
        for name in self._unbound.keys() & {name for each in gone for name in each.workloads}:
            pods = self._unbound[name]
            fresh = [pod for pod in pods if (pod.metadata.creation_timestamp or now) > now - _STUCK_AFTER]
            if fresh and any(len(pods) > each.unbound.get(name, 0) for each in gone if name in each.workloads):
                return True
            young += fresh
        return any(map(self._may_get_a_node, young))

    def _forget(self) -> None:
        history, since = self.history, self._snapshot.now - _REMEMBERED_FOR
        self._note(futile={likeness: at for likeness, at in history.futile.items() if at > since})
        self._note(moved={key: at for key, at in history.moved.items() if at > self._snapshot.now - _MOVED_FOR})
        if history.failures and (history.demand != self.demand or history.failures[-1] < since):
            self._note(failures=(), lowest=None)

    def _judge(self) -> None:
        now, state_nodes, proposed = self._snapshot.now, self._snapshot.state_nodes, self.history.proposed
        if not (gone := self._gone()):
            self._note(proposed={name: each for name, each in proposed.items() if each.at > now - _PROPOSAL_LIFE})
            return
        # Later ones are no successors, and a workload that is at its limit may always have one.
        if now < max(each.at for each in gone) + _PROPOSAL_LIFE + _STUCK_AFTER and self._awaits_successors(gone):
            self.waiting = True
            return
        began = min(each.at for each in gone)
        staying = [each for each in state_nodes.values() if not each.deleting]
        # A workload that has grown meanwhile has its own need of nodes.
        steady = {name for each in gone for name in each.workloads}.difference(*map(self._grown_since, gone))
        successors = [
            each
            for each in staying
            if (created := each.claim.metadata.creation_timestamp)
            and created >= began
            and not steady.isdisjoint(map(_workload, each.workloads))
        ]
        removed = math.fsum(each.price for each in gone)
        saved, price = removed - self._price_of(successors), self._price_of(staying)
        # Prices move, so a round that made half of its least saving has not failed.
        failed = saved <= math.fsum(each.least_saving for each in gone) / 2 + ROUNDING
        if self.history.demand != self.demand or self.history.lowest is None:
            self._note(demand=self.demand, lowest=price + saved, failures=())
        if failed:
            fresh = dict.fromkeys([*(each.likeness for each in gone), *map(_likeness, successors)], now)
            futile = dict([*(self.history.futile | fresh).items()][-_MOST_REMEMBERED:])
            self._note(futile=futile, failures=(*self.history.failures, now))
        elif price < (self.history.lowest or 0) - ROUNDING:
            self._note(lowest=price, failures=())
        self._note(proposed={})
