"""Buys new nodes for batches of pods: heavier pools first, and within a weight, reservations first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from joiner.api.clock import Deadline
from joiner.scheduling.cutoff import check, checked
from joiner.scheduling.draft import DraftPlan, PodBatch
from joiner.scheduling.nodes import DraftNodeClaim
from joiner.scheduling.packing.masks import lowest, positions
from joiner.scheduling.packing.model import Bin, Effort, PackingProblem
from joiner.scheduling.packing.search import pack
from joiner.scheduling.packing.unsteered import for_kube_scheduler
from joiner.scheduling.packinginput import Candidate, PackingInput
from joiner.scheduling.templates import NodeClaimTemplate

# Steps of search. About twelve million take a second.
_STEPS_PER_POD = 16_000
_MOST_STEPS = 7_000_000
# Rehearsing gets so many times the steps of packing.
_FOR_REHEARSING = 4
# When limits bind, price only breaks ties between packings that use as much of them.
_PRICE_WEIGHT = 0.05


class SearchBudget(NamedTuple):
    effort: float
    deadline: Deadline | None
    cutoff: Deadline | None
    unsteered: bool = False

    def for_pods(self, count: int) -> Effort:
        return Effort(self.effort * count * _STEPS_PER_POD, self.deadline, self.cutoff)


def buy(draft: DraftPlan, batches: Sequence[PodBatch], budget: SearchBudget) -> None:
    """Pods that nothing can be bought for stay in their batches."""
    suited: dict[NodeClaimTemplate, list[PodBatch]] = {each: [] for each in draft.templates}
    for batch in checked(batches, draft.cutoff):
        for template, _ in draft.templates.parts(batch.mask):
            suited[template].append(batch)
    steps = _STEPS_PER_POD * sum(len(batch.pods) for batch in batches)
    budget = budget._replace(effort=budget.effort * _MOST_STEPS / max(steps, _MOST_STEPS))
    order = {batch: position for position, batch in enumerate(batches)}
    for _, equals in groupby(draft.templates, key=lambda template: template.weight):
        for templates, own in _apart({each: suited[each] for each in equals}, draft.cutoff):
            _buy_from(draft, sorted(own, key=order.__getitem__), templates, budget)


def _apart(
    suited: Mapping[NodeClaimTemplate, Sequence[PodBatch]], cutoff: Deadline | None
) -> Iterator[tuple[list[NodeClaimTemplate], list[PodBatch]]]:
    """Sets of templates that share no batch, each with its batches. Small problems are far quicker than their sum."""
    templates, choices = list(suited), dict[PodBatch, int]()
    for number, template in enumerate(checked(templates, cutoff)):
        for batch in suited[template]:
            if batch.pods:
                choices[batch] = choices.get(batch, 0) | 1 << number
    linked: list[int] = []
    for own in checked(dict.fromkeys(choices.values()), cutoff):
        linked = [*(each for each in linked if not each & own), own | sum(each for each in linked if each & own)]
    for own in sorted(linked, key=lowest):
        members = [templates[number] for number in positions(own)]
        yield members, [*{batch: None for each in checked(members, cutoff) for batch in suited[each] if batch.pods}]


def _buy_from(
    draft: DraftPlan, batches: Sequence[PodBatch], templates: Sequence[NodeClaimTemplate], budget: SearchBudget
) -> None:
    among = frozenset(templates)
    _use_spare_room(draft, batches, [claim for claim in draft.new if claim.template in among])
    if sum(len(batch.pods) for batch in batches) > 1:
        reserved = {each: each.index.reserved for each in templates}
        while _buy_packed(draft, batches, reserved, budget._replace(effort=0)):
            pass
        while _buy_packed(draft, batches, {each: each.index.everything for each in templates}, budget):
            budget = budget._replace(effort=budget.effort / 4)
    for batch in batches:
        if batch.pods:
            _buy_singly(draft, batch, among)


def _use_spare_room(draft: DraftPlan, batches: Sequence[PodBatch], claims: Sequence[DraftNodeClaim]) -> None:
    for batch in checked(batches, draft.cutoff):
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
        for batch in (checked(batches, draft.cutoff) if usable else ())
        if batch.pods and any(own & usable.get(each, 0) for each, own in draft.templates.parts(batch.mask))
    ]
    if not batches or not (packing_input := PackingInput(draft, batches, usable)).items:
        return False
    packed = _packed(packing_input, [each.cost for each in packing_input.candidates], budget)
    if _overruns(draft, [candidate for candidate, _ in packed]) and all(draft.limits.headroom[s.name] for s in usable):
        price = sum(candidate.cost for candidate, _ in packed)
        costs = [
            max(_shares(draft, each).values()) + _PRICE_WEIGHT * each.cost / price for each in packing_input.candidates
        ]
        packed = _packed(packing_input, costs, budget._replace(effort=budget.effort / 4, unsteered=False))
    before = len(draft.new)
    for candidate, full in packed:
        # Where a limit has been reached, another pool may sell the same.
        for template, option in checked(packing_input.sellers(candidate), draft.cutoff):
            if draft.limits.affordable(template) >> option & 1:
                draft.load(draft.blank(template), packing_input.pod_counts(full))
                break
    return len(draft.new) > before


def _packed(packing_input: PackingInput, costs: Sequence[float], budget: SearchBudget) -> list[tuple[Candidate, Bin]]:
    ranked = sorted(zip(costs, packing_input.candidates, strict=True), key=lambda each: each[0])
    bin_types = [packing_input.bin_type(candidate, cost) for cost, candidate in ranked]
    effort = budget.for_pods(sum(item.count for item in packing_input.items))
    steps, problem = effort.left, PackingProblem(packing_input.items, bin_types, effort)
    bins = pack(problem)
    rehearsing = budget.unsteered and steps and len(bins) > 1 and not effort.late
    if rehearsing and (scoring := packing_input.scoring([candidate for _, candidate in ranked])):
        effort.left = _FOR_REHEARSING * steps
        bins = for_kube_scheduler(problem, bins, scoring)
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


def _buy_singly(draft: DraftPlan, batch: PodBatch, among: frozenset[NodeClaimTemplate]) -> None:
    """For what packing could not place: a new node if one is allowed, or else a planned one made larger."""
    templates = [each for each, _ in draft.templates.parts(batch.mask) if each in among]
    growing = [claim for claim in draft.new if claim.template in among]
    while batch.pods:
        check(draft.cutoff)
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
