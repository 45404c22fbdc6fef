"""Seats pods on the booting nodes where they leave most room for the pods that are expected.

First fit takes the last memory of a node that has CPU to spare, or the reverse, and the rest is paid for unused.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from joiner.api.k8s.pod import Pod
from joiner.api.quantity import CPU, MEMORY, subtract, total
from joiner.scheduling.assignment import Assignment
from joiner.scheduling.draft import DraftPlan, PreparedProblem
from joiner.scheduling.pods import pod_requests
from joiner.scheduling.problem import ExistingNode, Plan, Problem, identity

# Each pod is weighed against each booting node.
_MOST_PAIRS = 10_000


def seated_by_shape(problem: Problem, plan: Plan, expected: Sequence[Pod]) -> Problem:
    """`problem` with a seat for each pod that may choose among booting nodes, or itself if `plan` has them there."""
    booting = {node.name for node in problem.nodes if node.booting and node.schedulable}
    housed = {identity(pod): name for name, pods in plan.existing.items() for pod in pods}
    # kube-scheduler is not steered on a node that is open, and an earlier plan's pods have their tolerations.
    settled = problem.pinned.keys() | problem.seats.keys()
    kept = {key: name for key, name in housed.items() if name not in booting or key in settled}
    asked = total(pod_requests(pod.spec) for pod in expected)
    mix = {name: amount for name, amount in asked.items() if amount and name in (CPU, MEMORY)}
    if not mix or len(kept) == len(housed) or not 1 < len(booting) <= _MOST_PAIRS / (len(problem.pods) - len(kept)):
        return problem
    draft, seats = DraftPlan(PreparedProblem(replace(problem, pinned=kept))), {}
    nodes = [node for node in draft.prepared.open_nodes if node.name in booting]
    for group in draft.prepared.groups:
        constraints = next(draft.prepared.relaxed_constraints(group))
        assignment = Assignment(draft, constraints, deque(), direct=False)
        for pod in group.pods:
            ranked = sorted(nodes, key=partial(_room_lost, draft, constraints.requests, mix))
            if node := next((each for each in ranked if assignment.onto(pod, each)), None):
                seats[identity(pod)] = node.name
    if seats.items() <= housed.items():
        return problem
    return replace(problem, seats={**problem.seats, **kept, **seats})


def _room_lost(draft: DraftPlan, requests: Mapping[str, int], mix: Mapping[str, int], node: ExistingNode) -> float:
    """How much less of the mix fits on the node once it has the pod. Rounded, so that ties go to the first node."""

    def share(room: Mapping[str, int]) -> float:
        return min(room.get(name, 0) / amount for name, amount in mix.items())

    free = draft.draft_node_of(node).free
    return round(share(free) - share(subtract(free, requests)), 9)
