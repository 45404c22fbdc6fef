"""Buys new nodes for batches of pods: heavier pools first, and within a weight, reservations first."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations, groupby
from statistics import median
from typing import NamedTuple

from joiner.api.clock import Deadline
from joiner.scheduling.draft import DraftPlan, PodBatch
from joiner.scheduling.nodes import DraftNodeClaim, attainable, required_options_of
from joiner.scheduling.packing.masks import lowest
from joiner.scheduling.packing.model import STEERED, Bin, BinType, Effort, Item, PackingProblem
from joiner.scheduling.packing.search import pack
from joiner.scheduling.templates import NodeClaimTemplate
from joiner.scheduling.topologygroups import TopologyGroup

_UNLIMITED = 2**31
# A pod's rent is a share of this, so it must not be zero.
_LEAST_COST = 1e-9
# Steps of search. About twelve million take a second.
_STEPS_PER_POD = 14_000
_MOST_STEPS = 7_000_000
# When limits bind, price only breaks ties between packings that use as much of them.
_PRICE_WEIGHT = 0.05


class Candidate(NamedTuple):
    template: NodeClaimTemplate
    option: int
    room: Mapping[str, int]
    # Indexes of the alike pods that it suits.
    alike_pods: frozenset[int]

    @property
    def cost(self) -> float:
        return max(self.template.index.options[self.option].cost, _LEAST_COST)


class _AlikePods(NamedTuple):
    """Batches that the packer need not tell apart."""

    batches: list[PodBatch]
    max_per_bin: int
    sets: tuple[int, ...]
    limits: tuple[tuple[int, int], ...]

    @property
    def pods(self) -> int:
        return sum(len(batch.pods) for batch in self.batches)


class PackingInput:
    """Some batches, and the options among `usable` that are worth considering for them."""

    def __init__(self, draft: DraftPlan, batches: Sequence[PodBatch], usable: Mapping[NodeClaimTemplate, int]) -> None:
        self._draft = draft
        alike_pods = _alike_pods(batches)
        demand: dict[str, int] = defaultdict(int)
        for alike in alike_pods:
            for resource, amount in alike.batches[0].constraints.requests.items():
                demand[resource] += amount * alike.pods
        found = (
            each for template, mask in usable.items() for each in self._candidates(template, mask, alike_pods, demand)
        )
        self.candidates = sorted(found, key=lambda each: each.cost)
        served = sorted(frozenset().union(*(each.alike_pods for each in self.candidates)))
        self._alike_pods = [alike_pods[each] for each in served]
        self._numbers = {old: new for new, old in enumerate(served)}
        # The names that pad the list are requested by nobody.
        self._resources = sorted(demand, key=lambda name: -self._pressure(name, demand[name]))
        self._resources += [""] * (STEERED - len(self._resources))
        self.items = [
            Item(
                self._vector(each.batches[0].constraints.requests), each.pods, each.max_per_bin, each.sets, each.limits
            )
            for each in self._alike_pods
        ]

    def bin_type(self, candidate: Candidate, cost: float) -> BinType:
        return BinType(
            cost, self._vector(candidate.room), frozenset(map(self._numbers.__getitem__, candidate.alike_pods))
        )

    def item_numbers(self) -> dict[PodBatch, int]:
        """A batch that no option suits has none."""
        return {batch: number for number, alike in enumerate(self._alike_pods) for batch in alike.batches}

    def pod_counts(self, full: Bin) -> list[tuple[PodBatch, int]]:
        """Draws on an item's batches in proportion, so that no node needlessly gets all replicas of one workload."""
        pod_counts = []
        for index, wanted in full.load.items():
            batches = [batch for batch in self._alike_pods[index].batches if batch.pods]
            left = sum(len(batch.pods) for batch in batches)
            for batch in batches:
                if count := -(-wanted * len(batch.pods) // left):
                    pod_counts.append((batch, count))
                wanted, left = wanted - count, left - len(batch.pods)
        return pod_counts

    def _vector(self, amounts: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(amounts.get(name, 0) for name in self._resources)

    def _pressure(self, resource: str, demand: int) -> float:
        """Roughly what it would cost to buy this resource alone."""
        rates = [each.cost / each.room[resource] for each in self.candidates if each.room[resource] > 0]
        return demand * median(rates) if rates else 0

    def _candidates(
        self, template: NodeClaimTemplate, usable: int, alike_pods: Sequence[_AlikePods], demand: Mapping[str, int]
    ) -> Iterator[Candidate]:
        """Cheapest first, each offering something that no cheaper one does."""
        option_index, affordable = template.index, self._draft.limits.affordable(template)
        by_mask: dict[int, list[int]] = defaultdict(list)
        for index, alike in enumerate(alike_pods):
            by_mask[self._draft.templates.within(template, alike.batches[0].mask) & usable].append(index)
        # A launch takes metal or an accelerator only for pods that nothing else suits, or when it is reserved.
        left = 0
        for mask in by_mask:
            left |= mask & (option_index.ordinary | option_index.reserved) or mask
        while left:
            bit, option = left & -left, lowest(left)
            room = {resource: max(template.room(option, resource), 0) for resource in demand}
            suited, others = [], 0
            for mask, indexes in by_mask.items():
                if mask & bit and (
                    not template.min_values or _meets_min_values(template, mask, room, demand, affordable)
                ):
                    suited += indexes
                else:
                    others |= mask
            for resource, amount in room.items():
                if amount < demand[resource]:
                    others |= template.fitting({resource: amount + 1})
            left &= others & ~bit
            if suited:
                yield Candidate(template, option, room, frozenset(suited))
            else:
                left &= ~option_index.of_type[option_index.options[option].instance_type]


def _meets_min_values(
    template: NodeClaimTemplate, mask: int, room: Mapping[str, int], demand: Mapping[str, int], affordable: int
) -> bool:
    """Whether a node this full would still leave the choice that `minValues` calls for."""
    full = {resource: min(amount, demand[resource]) for resource, amount in room.items() if amount}
    minimums = attainable(template, mask, affordable)
    return bool(required_options_of(template, mask & template.fitting(full), affordable, minimums))


def _alike_pods(batches: Sequence[PodBatch]) -> list[_AlikePods]:
    shared = _shared_topology_groups(batches)
    found: dict[Hashable, _AlikePods] = {}
    for batch in batches:
        constraints = batch.constraints
        max_per_bin = min(
            (each.most for each in constraints.hostname_limits if constraints.group in each.topology_group.members),
            default=_UNLIMITED,
        )
        sets = tuple(shared[each] for each in constraints.hostname_counted if each in shared)
        limits = tuple(
            (shared[each.topology_group], each.most)
            for each in constraints.hostname_limits
            if each.topology_group in shared
        )
        free = max_per_bin >= len(batch.pods) and not sets and not limits
        key = (frozenset(constraints.requests.items()), batch.mask) if free else batch
        found.setdefault(key, _AlikePods([], _UNLIMITED if free else max_per_bin, sets, limits)).batches.append(batch)
    return list(found.values())


def _shared_topology_groups(batches: Sequence[PodBatch]) -> dict[TopologyGroup, int]:
    """Numbers the topology groups that involve two batches which could meet on a node."""
    involved: dict[TopologyGroup, dict[PodBatch, None]] = defaultdict(dict)
    for batch in batches:
        for limit in batch.constraints.hostname_limits:
            involved[limit.topology_group][batch] = None
    for batch in batches:
        for topology_group in batch.constraints.hostname_counted:
            if topology_group in involved:
                involved[topology_group][batch] = None
    meeting = (
        topology_group
        for topology_group, own in involved.items()
        if any(a.mask & b.mask for a, b in combinations(own, 2))
    )
    return {topology_group: number for number, topology_group in enumerate(meeting)}


class SearchBudget(NamedTuple):
    effort: float
    deadline: Deadline | None

    def for_pods(self, count: int) -> Effort:
        return Effort(self.effort * min(count * _STEPS_PER_POD, _MOST_STEPS), self.deadline)


def buy(draft: DraftPlan, batches: Sequence[PodBatch], budget: SearchBudget) -> None:
    """Pods that nothing can be bought for stay in their batches."""
    for weight, equals in groupby(draft.templates, key=lambda template: template.weight):
        templates = list(equals)
        batches = [batch for batch in batches if batch.pods]
        _use_spare_room(draft, batches, [claim for claim in draft.new if claim.template.weight == weight])
        if sum(len(batch.pods) for batch in batches) > 1:
            reserved = {each: each.index.reserved for each in templates}
            while _buy_packed(draft, batches, reserved, budget._replace(effort=0)):
                pass
            share = budget
            while _buy_packed(draft, batches, {each: each.index.everything for each in templates}, share):
                share = share._replace(effort=share.effort / 4)
        for batch in batches:
            _buy_singly(draft, batch, templates)


def _use_spare_room(draft: DraftPlan, batches: Sequence[PodBatch], claims: Sequence[DraftNodeClaim]) -> None:
    for batch in batches:
        for claim in claims:
            count = draft.room_on(claim, batch.constraints, len(batch.pods))
            if count and draft.quote(claim, batch, count) == claim.required_options:
                draft.load(claim, [(batch, count)])


def _buy_packed(
    draft: DraftPlan, batches: Sequence[PodBatch], options: Mapping[NodeClaimTemplate, int], budget: SearchBudget
) -> bool:
    """Returns whether it bought anything. It may stop short, when a limit or a reservation is used up."""
    usable = {
        each: mask for each in options if (mask := options[each] and options[each] & draft.limits.affordable(each))
    }
    batches = [
        batch
        for batch in batches
        if batch.pods and any(draft.templates.within(s, batch.mask) & usable[s] for s in usable)
    ]
    if not batches or not (packing_input := PackingInput(draft, batches, usable)).items:
        return False
    packed = _packed(packing_input, [each.cost for each in packing_input.candidates], budget)
    if _overruns(draft, [candidate for candidate, _ in packed]) and all(draft.limits.headroom[s.name] for s in usable):
        price = sum(candidate.cost for candidate, _ in packed)
        costs = [
            max(_shares(draft, each).values()) + _PRICE_WEIGHT * each.cost / price for each in packing_input.candidates
        ]
        packed = _packed(packing_input, costs, budget._replace(effort=budget.effort / 4))
    before = len(draft.new)
    for candidate, full in packed:
        if draft.limits.affordable(candidate.template) >> candidate.option & 1:
            draft.load(draft.blank(candidate.template), packing_input.pod_counts(full))
    return len(draft.new) > before


def _packed(packing_input: PackingInput, costs: Sequence[float], budget: SearchBudget) -> list[tuple[Candidate, Bin]]:
    ranked = sorted(zip(costs, packing_input.candidates, strict=True), key=lambda each: each[0])
    bin_types = [packing_input.bin_type(candidate, cost) for cost, candidate in ranked]
    effort = budget.for_pods(sum(item.count for item in packing_input.items))
    bins = pack(PackingProblem(packing_input.items, bin_types, effort))
    return [(ranked[each.bin_type][1], each) for each in bins]


def _shares(draft: DraftPlan, candidate: Candidate) -> dict[tuple[str, str], float]:
    """How much one such node takes of what is left of each of its pool's limits."""
    charge = draft.limits.charge_for(candidate.template, 1 << candidate.option)
    left = draft.limits.headroom[charge.pool]
    return {(charge.pool, name): amount / max(left[name], 1) for name, amount in charge.capacity.items()}


def _overruns(draft: DraftPlan, candidates: Sequence[Candidate]) -> bool:
    used: dict[tuple[str, str], float] = defaultdict(float)
    for candidate in candidates:
        for limit, share in _shares(draft, candidate).items():
            used[limit] += share
    return any(share > 1 + 1e-9 for share in used.values())


def _buy_singly(draft: DraftPlan, batch: PodBatch, templates: Sequence[NodeClaimTemplate]) -> None:
    """For what packing could not place: a new node if one is allowed, or else a planned one made larger."""
    growing = [claim for claim in draft.new if claim.template in templates] if batch.pods else []
    while batch.pods:
        while growing and not draft.quote(growing[-1], batch, 1):
            growing.pop()
        bids = [
            (claim.template.cost(required_options) - claim.cost, claim)
            for claim in (*growing[-1:], *map(draft.blank, templates))
            if (required_options := draft.quote(claim, batch, 1))
        ]
        if not bids:
            return
        _, claim = min(bids, key=lambda bid: bid[0])
        growing += [] if claim.pods else [claim]
        draft.load(claim, [(batch, 1)])
