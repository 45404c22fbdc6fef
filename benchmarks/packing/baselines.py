"""Prices to hold a plan against."""

from collections import deque

from joiner.api.quantity import CPU, MEMORY
from joiner.scheduling.assignment import Assignment
from joiner.scheduling.draft import DraftPlan, PodBatch, PreparedProblem
from joiner.scheduling.packing.model import Effort, PackingProblem
from joiner.scheduling.packing.search import lower_bound
from joiner.scheduling.packinginput import PackingInput
from joiner.scheduling.problem import Problem


def resource_bound(problem: Problem) -> float:
    """No plan is cheaper. It ignores selectors, topology and that pods are whole, so none need come near it."""
    draft, batches = _batches(problem)
    packing_input = PackingInput(draft, batches, {template: template.index.available for template in draft.templates})
    bin_types = [packing_input.bin_type(each, each.cost) for each in packing_input.candidates]
    return lower_bound(PackingProblem(packing_input.items, bin_types, Effort(0, None)))


def karpenter_model(problem: Problem) -> float:
    """A model of one Karpenter pass: the largest pod first, onto the node with the fewest pods that can still grow."""
    draft, batches = _batches(problem)
    for batch in sorted(
        batches, key=lambda each: (-each.constraints.requests.get(CPU, 0), -each.constraints.requests.get(MEMORY, 0))
    ):
        while batch.pods:
            claims = (*sorted(draft.new, key=lambda claim: len(claim.pods)), *map(draft.blank, draft.templates))
            draft.load(next(claim for claim in claims if draft.quote(claim, batch, 1)), [(batch, 1)])
    return sum(claim.cost for claim in draft.new)


def _batches(problem: Problem) -> tuple[DraftPlan, list[PodBatch]]:
    prepared = PreparedProblem(problem)
    draft, batches = DraftPlan(prepared), list[PodBatch]()
    for group in prepared.groups:
        assignment = Assignment(draft, next(prepared.relaxed_constraints(group)), deque(group.pods), direct=False)
        assignment.advance(len(group.pods))
        batches += assignment.batches.values()
    return draft, batches
