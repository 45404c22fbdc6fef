"""Chooses the new nodes of a plan again, as good buys for its pods together with those that are expected soon.

The packer would spread the pods that wait over all the nodes of the whole forecast. Here they go first, and the
expected ones fill what is left in the order of their arrival, as they will in the cluster.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from operator import ge, sub
from statistics import fmean
from typing import NamedTuple

from joiner.api.k8s.pod import Pod
from joiner.scheduling.assignment import Assignment
from joiner.scheduling.draft import DraftPlan, PodBatch, PreparedProblem
from joiner.scheduling.groups import Group
from joiner.scheduling.nodes import planned_nodes
from joiner.scheduling.packing.model import BinType, Counts, Effort, PackingProblem
from joiner.scheduling.packinginput import Candidate, PackingInput
from joiner.scheduling.problem import Plan, Problem, identity

# More pods than this fill good nodes by themselves, and the packer does it better.
_MOST_PODS = 60
_ORDERS = 6
# Of a node's price, for each average pod that this would pay for. A large node stands idle while it fills, gives
# later pods fewer shapes to choose from, and takes more evictions to give back when demand falls.
_FOR_SIZE = 0.004


class Expected(NamedTuple):
    """A pod that does not exist yet."""

    pod: Pod
    # What room for it is worth, as a share of the cheapest price of that room.
    weight: float
    # It gets a node. The others only fill the nodes that there are.
    imminent: bool = False


class _Entry(NamedTuple):
    batch: PodBatch
    item: int
    # The cheapest price of the room that the pod takes.
    rent: float
    # None for a pod that exists.
    weight: float | None


class _Load(NamedTuple):
    """What one node takes, by position among the pods that must be placed and among the others."""

    due: list[int]
    later: list[int]
    value: float
    # The part of the value that expected pods make.
    ahead: float


def with_room_ahead(problem: Problem, plan: Plan, expected: Sequence[Expected]) -> Plan:
    """`plan` itself, unless other nodes cost less extra than the room on them is worth. `expected` is in order."""
    waiting = dict.fromkeys(identity(pod) for node in plan.nodes for pod in node.pods)
    if not expected or len(waiting) > _MOST_PODS:
        return plan
    housed = {identity(pod): name for name, pods in plan.existing.items() for pod in pods}
    pods = [pod for pod in problem.pods if identity(pod) in waiting or identity(pod) in housed]
    draft = DraftPlan(PreparedProblem(replace(problem, pods=[*pods, *(each.pod for each in expected)], pinned=housed)))
    if draft.prepared.awaited or any(each.index.reserved & draft.limits.affordable(each) for each in draft.templates):
        # Pods that wait for partners are not packed freely, and a reservation is paid for whatever it holds.
        return plan
    batches = _batches(draft, set(waiting), expected)
    if not batches or not batches.keys() >= waiting.keys():
        return plan
    worth = _buy(draft, batches, {identity(each.pod): each for each in expected})
    nodes = [
        replace(
            node,
            pods=[pod for pod in node.pods if identity(pod) in waiting],
            expected=[pod for pod in node.pods if identity(pod) not in waiting],
        )
        for node in planned_nodes(draft.new, draft.limits)
    ]
    if sum(len(node.pods) for node in nodes) < len(waiting) or _is_near_a_limit(draft):
        return plan
    ahead = replace(plan, nodes=nodes)
    return ahead if worth and ahead.billed_price - plan.billed_price < worth else plan


def _batches(draft: DraftPlan, waiting: set[str], expected: Sequence[Expected]) -> dict[str, PodBatch]:
    """The batch of each pod that needs a new node. No pod that waits depends on where an expected one goes."""
    prepared = draft.prepared
    assignments: dict[Group, Assignment] = {}
    for group in prepared.groups:
        constraints = next(prepared.relaxed_constraints(group))
        if not constraints.hostname_affinities:
            own = deque(pod for pod in group.pods if identity(pod) in waiting)
            assignments[group] = Assignment(draft, constraints, own, direct=False)
    while sum(each.advance(len(each.waiting)) for each in assignments.values()):
        pass
    assignment_of = {identity(pod): assignment for group, assignment in assignments.items() for pod in group.pods}
    for each in expected:
        if (assignment := assignment_of.get(identity(each.pod))) and not assignment.waiting:
            assignment.waiting.append(each.pod)
            assignment.advance(1)
    batches = [batch for each in assignments.values() for batch in each.batches.values()]
    for batch in batches:
        batch.mask &= _of_the_heaviest_pools(draft, batch.mask)
    return {identity(pod): batch for batch in batches for pod in batch.pods}


def _of_the_heaviest_pools(draft: DraftPlan, mask: int) -> int:
    heaviest = max((template.weight for template, _ in draft.launchable(mask)), default=0)
    return draft.templates.where(lambda each: each.index.everything if each.weight == heaviest else 0)


def _buy(draft: DraftPlan, batches: Mapping[str, PodBatch], expected: Mapping[str, Expected]) -> float:
    """Buys the best value for money that holds the first pod still due, until none is.

    Returns what the room for expected pods is worth, in dollars an hour.
    """
    usable = {each: draft.limits.affordable(each) for each in draft.templates}
    offer = PackingInput(draft, list(dict.fromkeys(batches.values())), usable)
    bin_types = [offer.bin_type(each, each.cost) for each in offer.candidates]
    packing = PackingProblem(offer.items, bin_types, Effort(0, None))
    rents, items = packing.rents(), offer.item_numbers()
    entries = {
        key: _Entry(batch, items[batch], rents[items[batch]], expected[key].weight if key in expected else None)
        for key, batch in batches.items()
        if batch in items
    }
    due = [each for key, each in entries.items() if key not in expected or expected[key].imminent]
    due.sort(key=lambda each: (each.weight is not None, -each.rent))
    later, worth = [entries[key] for key, each in expected.items() if key in entries and not each.imminent], 0.0
    usual = fmean([each.rent for each in entries.values()] or [0]) or math.inf
    costs = [each.cost * (1 + _FOR_SIZE * each.cost / usual) for each in bin_types]
    while due:
        suitable = (index for index, each in enumerate(bin_types) if _Bin(packing, each).take(due[0].item))
        if not (bids := {index: _loads(packing, bin_types[index], due, later) for index in suitable}):
            break
        index = max(bids, key=lambda index: fmean(each.value for each in bids[index]) / costs[index])
        best, load = offer.candidates[index], max(bids[index], key=lambda each: each.value)
        taken = [*(due[each] for each in load.due), *(later[each] for each in load.later)]
        if not draft.load(draft.blank(best.template), list(Counter(each.batch for each in taken).items())):
            break
        worth += fmean(each.ahead for each in bids[index]) * _billed_price(best) / best.cost
        due = [each for position, each in enumerate(due) if position not in load.due]
        later = [each for position, each in enumerate(later) if position not in load.later]
    return worth


def _loads(packing: PackingProblem, bin_type: BinType, due: Sequence[_Entry], later: Sequence[_Entry]) -> list[_Load]:
    """The node as it would be filled in several orders of arrival. One order would favour a type that fits by luck."""
    base = _Bin(packing, bin_type)
    own = [position for position, each in enumerate(due) if base.take(each.item)]
    present = math.fsum(due[each].rent for each in own if due[each].weight is None)
    imminent = math.fsum(due[each].rent * (due[each].weight or 0) for each in own)
    loads, count = [], len(later)
    for first in sorted({count * turn // _ORDERS for turn in range(_ORDERS)}):
        node = copy(base)
        turns = {turn: position for turn in range(count) if node.take(later[position := (first + turn) % count].item)}
        ahead = imminent + math.fsum(later[each].rent * (later[turn].weight or 0) for turn, each in turns.items())
        loads.append(_Load(own, list(turns.values()), present + ahead, ahead))
    return loads


class _Bin:
    def __init__(self, packing: PackingProblem, bin_type: BinType) -> None:
        self._packing, self._suited, self._room = packing, bin_type.items, bin_type.room
        self._load: Counts = {}

    def take(self, item: int) -> bool:
        size = self._packing.items[item].size
        if item not in self._suited or not all(map(ge, self._room, size)):
            return False
        if not self._packing.may_share(load := self._load | {item: self._load.get(item, 0) + 1}):
            return False
        self._room, self._load = tuple(map(sub, self._room, size)), load
        return True


def _billed_price(candidate: Candidate) -> float:
    return candidate.template.index.options[candidate.option].offering.billed_price


def _is_near_a_limit(draft: DraftPlan) -> bool:
    """The last of a limit is kept for pods that exist: as much must be left as these nodes take."""
    limits = draft.limits.copy()
    charges = [each.charge for each in draft.new if each.charge]
    for charge in charges:
        limits.take(charge)
    return any(left < 0 for charge in charges for left in limits.headroom[charge.pool].values())
