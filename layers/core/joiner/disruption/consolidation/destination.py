"""Chooses the fleet to end with: which nodes go, in which moves, and where their pods will run.

It removes and restores a few nodes at a time, places the pods concerned again, and keeps the change unless the price
and the evictions together get worse. Nothing is evicted meanwhile, so a pod may change its place any number of times.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.disruption.consolidation.estimates import NO_NODES, Estimate, Estimates
from joiner.disruption.consolidation.placements import Host, MovablePod, NewNodes, Place, Placements
from joiner.disruption.consolidation.rules import MoveRules
from joiner.disruption.drain import BYTES_PER_MILLICORE
from joiner.state.prices import ROUNDING

# Work is counted, not timed, so that the same cluster gets the same destination. About five million take a second.
_MOST_STEPS = 12_000_000
_STEPS_TO_MOVE_A_POD = 60
# The search also ends after so many changes for each node.
_CHANGES_PER_NODE = 100
# At first a change may cost this share of an average node's price, which lets the search leave a local optimum.
_TOLERANCE = 0.08
# How far new nodes count by what their pods ask for. By price alone, no small step towards a smaller node would show.
_BY_VALUE = 0.2
_NOISE = 0.4
# Of a node's price. If its evictions count for no more than this above that, a fall will soon make it worth removing.
_NEARLY = 0.5

# The nodes of one move.
Nodes = tuple[Host, ...]


class Outcome(NamedTuple):
    """Of a move. `gain` is its saving less the cost of its evictions."""

    gain: float
    launches: Estimate


class Search:
    def __init__(self, placements: Placements, rules: MoveRules, *, compact: bool) -> None:
        """`compact` fills few nodes, which leaves the others free to go once a later search comes to them."""
        self.placements, self.rules, self._compact = placements, rules, compact
        self.estimates = Estimates(placements)
        self.moves: dict[Nodes, Outcome] = {}
        self._random = random.Random(0)
        self._steps = 0
        self._shunned: dict[Host, float] = {}
        self._was: dict[MovablePod, Place | None] = {}

    def expect_a_fall(self) -> None:
        """Launches nothing, and keeps pods off the nodes that are nearest to being worth removing."""
        rules, hosts = self.rules, self.placements.candidates
        rules.unreplaceable.update(hosts)
        self._shunned = {host: max(rules.worth([host]) / rules.price(host) + _NEARLY, 0) for host in hosts}

    def remove(self, host: Host) -> None:
        """If that is a gain."""
        if not host.removed:
            self._change([(host,)], [], [], 0)

    def restore(self, hosts: Collection[Host]) -> None:
        """Whatever it costs. Spread can make the other moves depend on them, and then no move is left."""
        moves = [move for move in self.moves if any(host in hosts for host in move)]
        if not self._change([], moves, [], math.inf):
            self._change([], [*self.moves], [], math.inf)

    def improve(self, effort: float, deadline: Deadline | None) -> None:
        hosts = self.placements.candidates
        if not hosts:
            return
        tolerance = _TOLERANCE * math.fsum(map(self.rules.price, hosts)) / len(hosts)
        changes, began = effort * _CHANGES_PER_NODE * len(hosts), self._steps + self.estimates.steps
        best = self._saved()
        for number in range(int(changes)):
            done = max(number / changes, (self._steps + self.estimates.steps - began) / (effort * _MOST_STEPS))
            # Where many tries have found no move at all, more will not.
            if done >= 1 or (done > 0.1 and number > 30 and not best[0]) or (deadline and deadline.passed()):
                break
            allowed = tolerance * (1 - done) * self._random.expovariate(1)
            if self._change(*self._any_change(), allowed) and _gain(self.moves) > _gain(best[0]) + ROUNDING:
                best = self._saved()
        self.moves, places = best
        for pod, place in places:
            pod.move(place)
        self._mark()

    def alone(self, host: Host) -> Estimate | None:
        """The new nodes that its pods would need beside the other moves. None if one could go nowhere."""
        host.removed = True
        placed = self._place(host.own, ())
        found = self.estimates.of(left_over([host]), self.rules.most_launches([host])) if placed else None
        self._undo()
        return found

    def _saved(self) -> tuple[dict[Nodes, Outcome], list[tuple[MovablePod, Place | None]]]:
        return dict(self.moves), [(pod, pod.place) for host in self.placements.candidates for pod in host.own]

    def _any_change(self) -> tuple[list[Nodes], list[Nodes], list[Host]]:
        """Moves to add, moves to drop, and nodes whose incoming pods are placed again."""
        chance, moves = self._random, [*self.moves]
        staying = [host for host in self.placements.candidates if not host.removed]
        replacing = [move for move in moves if self.moves[move].launches.nodes]
        filled = [host for host in self.placements.receivers if host.incoming]
        shaken = chance.sample(filled, min(len(filled), chance.randint(0, 3)))
        added: list[Nodes] = []
        dropped: list[Nodes] = []
        kind = chance.random()
        if staying and (kind < 0.55 or not moves):
            first = chance.choice(staying)
            added = [self._with_neighbours(first, staying) if chance.random() < 0.3 else (first,)]
            if moves and kind < 0.4:
                dropped = [min(chance.choices(moves, k=2), key=lambda move: self._unlike(move[0], first))]
                added += [(host,) for host in dropped[0][1:]]
        elif moves and kind < 0.6:
            dropped = [chance.choice(moves)]
            added = [(host,) for host in chance.sample(dropped[0], len(dropped[0]) - 1)]
        elif replacing and kind < 0.72:
            move = chance.choice(replacing)
            other = chance.choice(replacing if kind < 0.66 else [*moves, *((host,) for host in staying)])
            if other != move:
                added, dropped = [move + other], [each for each in (move, other) if each in self.moves]
        return added, dropped, shaken

    def _unlike(self, one: Host, other: Host) -> float:
        """Pods that are spread over zones, or tied to one, can use only the room of their neighbours."""
        apart = sum(one.node.labels.get(key) != other.node.labels.get(key) for key in (labels.NODE_POOL, labels.ZONE))
        return apart + self._random.random() * 1.2

    def _with_neighbours(self, first: Host, staying: Sequence[Host]) -> Nodes:
        most = self.rules.most_nodes(first, sum(map(len, self.moves)))
        size = round(most ** self._random.random())
        others = sorted((host for host in staying if host is not first), key=lambda host: self._unlike(host, first))
        return first, *others[: min(max(size, 2), max(most, 1)) - 1]

    def _change(self, added: Sequence[Nodes], dropped: Sequence[Nodes], shaken: Sequence[Host], allowed: float) -> bool:
        """Keeps the change if it loses no more than is `allowed`."""
        moves = [*(move for move in self.moves if move not in dropped), *added]
        going = [host for move in added for host in move if not host.removed]
        again = {host for move in added for host in move}
        back = [host for move in dropped for host in move if host not in again]
        replacing = [move for move in self.moves if self.moves[move].launches.nodes]
        if allowed < math.inf and not self.rules.within_budgets(moves):
            return False
        pods = [pod for host in going for pod in (*host.own, *host.incoming)]
        pods += (pod for host in shaken for pod in host.incoming)
        for move in self._random.sample(replacing, min(len(replacing), 2)):
            pods += (pod for host in move for pod in host.own if isinstance(pod.place, NewNodes))
        for host in going:
            host.removed = True
        for host in back:
            host.removed = False
            for pod in host.own:
                self._move(pod, host)
        for host in back:
            pods += (other for pod in host.own for other in _crowded_out(pod))
        # New nodes go to moves that need some anyway, and not one to each move.
        last = {host for move in (*replacing, *added) for host in move}
        outcomes = None
        if self._place([pod for pod in dict.fromkeys(pods) if pod.home.removed], last):
            outcomes = self._outcomes(moves, _gain(self.moves) - allowed)
        if outcomes is None:
            self._undo()
            return False
        self.moves, self._was = outcomes, {}
        return True

    def _outcomes(self, moves: Sequence[Nodes], needed: float) -> dict[Nodes, Outcome] | None:
        """None unless each move keeps to the rules, and they gain what is needed."""
        rules, estimates = self.rules, self.estimates
        touched = {pod.home for pod, was in self._was.items() if NewNodes in (type(was), type(pod.place))}
        outcomes, left = {}, {}
        for move in moves:
            if move in self.moves and touched.isdisjoint(move):
                outcomes[move] = self.moves[move]
            else:
                left[move] = left_over(move)
                outcomes[move] = self._outcome(move, left[move], Estimate(estimates.at_least(left[move])))
        # The packer takes most of the time, so it is asked only while the lower bounds leave hope.
        for move, places in left.items():
            spare, least = _gain(outcomes) - needed, outcomes[move].launches.price
            ceiling = min(rules.ceiling(move), least + spare / (1 - _BY_VALUE)) + ROUNDING
            if least > ceiling:
                return None
            launches = estimates.of(places, rules.most_launches(move), ceiling)
            if launches.price > ceiling or rules.is_spot_to_spot(move, launches):
                return None
            outcomes[move] = self._outcome(move, places, launches)
        if _gain(outcomes) < needed or any(each.is_skewed() for each in {pod.replicas for pod in self._was}):
            return None
        return outcomes

    def _outcome(self, move: Nodes, places: Sequence[NewNodes], launches: Estimate) -> Outcome:
        if not places:
            return Outcome(self.rules.worth(move), NO_NODES)
        cost = (1 - _BY_VALUE) * launches.price + _BY_VALUE * self.estimates.value(places)
        return Outcome(self.rules.worth(move) - cost, launches)

    def _place(self, pods: Sequence[MovablePod], last: Collection[Host]) -> bool:
        """The largest first, but those of `last` after the others."""
        noise = self._random.random
        for pod in pods:
            self._move(pod, None)
        hosts = [host for host in self.placements.receivers if not host.removed]
        self._steps += 200 + len(pods) * (_STEPS_TO_MOVE_A_POD + 2 * len(hosts))
        tightly = noise() < 0.3
        for pod in sorted(pods, key=lambda pod: (pod.home in last, -pod.replicas.weight * (1 + _NOISE * noise()))):
            if (place := self._best_host(pod, hosts, tightly) or _new_nodes_for(pod)) is None:
                return False
            pod.move(place)
        return True

    def _best_host(self, pod: MovablePod, hosts: Iterable[Host], tightly: bool) -> Host | None:
        """The fullest, or the one whose room is most like the pod in shape, so that neither resource is stranded."""
        replicas = pod.replicas
        cpu, memory = replicas.cpu, replicas.memory
        # Both resources are about as scarce when measured so.
        scale = 2 / BYTES_PER_MILLICORE
        shape = (cpu + 1) / (cpu + memory * scale + 2)
        best, lowest = None, math.inf
        for host in hosts:
            if host.cpu >= cpu and host.memory >= memory:
                size = host.cpu + host.memory * scale + 2
                score = size if tightly else abs((host.cpu + 1) / size - shape) + self._shunned.get(host, 0)
                if self._compact and not host.incoming:
                    score += 1e9
                if score < lowest and replicas.allows(host, pod.home) and replicas.admits(host):
                    best, lowest = host, score
        return best

    def _move(self, pod: MovablePod, place: Place | None) -> None:
        self._was.setdefault(pod, pod.place)
        pod.move(place)

    def _undo(self) -> None:
        for pod, place in self._was.items():
            pod.move(place)
        self._was = {}
        self._mark()

    def _mark(self) -> None:
        removed = {host for move in self.moves for host in move}
        for host in self.placements.candidates:
            host.removed = host in removed


def left_over(move: Iterable[Host]) -> list[NewNodes]:
    return [pod.place for host in move for pod in host.own if isinstance(pod.place, NewNodes)]


def _gain(moves: Mapping[Nodes, Outcome]) -> float:
    return sum(each.gain for each in moves.values())


def _crowded_out(returned: MovablePod) -> Iterable[MovablePod]:
    """A pod that is back in its domain may leave no place there for the replicas that were to come."""
    replicas = returned.replicas
    return (pod for pod in replicas.pods if pod.home.removed) if replicas.is_skewed() else ()


def _new_nodes_for(pod: MovablePod) -> NewNodes | None:
    """Beside the node's other pods if possible, as each domain needs a node of its own."""
    replicas = pod.replicas
    allowed = [each for each in replicas.new_nodes if replicas.allows(each, pod.home)]
    # A new node belongs to one move, so its place cannot be traded for one that suits the order of the moves.
    allowed = [each for each in allowed if replicas.evens_out(each, pod.home)]
    if len(allowed) < 2:
        return allowed[0] if allowed else None
    used = Counter(each for place in left_over([pod.home]) for each in place.domains.items())
    home = pod.home.domains
    return max(allowed, key=lambda place: sum(2 * used[k, v] + (home[k] == v) for k, v in place.domains.items()))
