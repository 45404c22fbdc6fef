"""Plans for as many pods as there is time for.

A plan for some of the pods is as valid as if the others had not been created yet. So a small part is planned first,
then larger and larger ones, and the last that was finished stands. An attempt that is cut off is thrown away whole.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from heapq import nlargest
from typing import TypeVar

from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.scheduling.cutoff import CutOff
from joiner.scheduling.problem import Plan, Problem, identity

T = TypeVar("T")
# Given a problem, when to end the search for a cheaper plan, and the effort of that search.
Solver = Callable[[Problem, Deadline | None, float], Plan]

# The first part is planned however late it is, so that every pass gets somewhere. Each of its pods may be held against
# every node and pool, so it is smaller in a large cluster.
_FIRST_PODS = 10, 100
_FIRST_COMPARISONS = 100_000
_COMPARISONS_PER_POOL = 10
_LEAST_GROWTH = 2
_HIGHEST_PRIORITY = 2**31


def first_part(problem: Problem) -> int:
    """How many pods are planned however late it is."""
    fewest, most = _FIRST_PODS
    comparisons = len(problem.nodes) + _COMPARISONS_PER_POOL * len(problem.pools)
    return max(fewest, min(most, _FIRST_COMPARISONS // max(comparisons, 1)))


def largest_in_time(first: int, whole: int, deadline: Deadline, attempt: Callable[[int, Deadline | None], T]) -> T:
    """The result of the largest attempt that was not cut off. `attempt` is given its size and its cutoff."""
    size, before = min(first, whole), deadline.seconds_left()
    found = attempt(size, None)
    while size < whole and (left := deadline.seconds_left()) > 0:
        # As large as would still be in time if the work grew with the square of the size.
        growth = max(math.sqrt(left / (before - left)), _LEAST_GROWTH) if before > left else whole
        size, before = min(int(size * growth), whole), left
        try:
            found = attempt(size, deadline)
        except CutOff:
            break
    return found


def solve_in_time(
    problem: Problem, solver: Solver, deadline: Deadline | None, *, effort: float = 1, resume_at: str = ""
) -> Plan:
    """Pods are taken by priority and name. They begin at an earlier plan's `resume_at`, so that each gets its turn."""
    first = first_part(problem)
    pinned = [pod for pod in problem.pods if identity(pod) in problem.pinned]
    if deadline is None or len(problem.pods) - len(pinned) <= first:
        return solver(problem, deadline, effort)
    ordered = sorted((pod for pod in problem.pods if identity(pod) not in problem.pinned), key=_turn)
    start = bisect_left(ordered, resume_at, key=_turn) % len(ordered)
    # Half of the first part at most, or pods that cannot run would keep the others from their turn.
    urgent = _newest_above(ordered[start].spec.priority, ordered[:start], first // 2)
    due, taken = [*urgent, *ordered[start:]], set(map(identity, urgent))
    pods = due + [pod for pod in ordered[:start] if identity(pod) not in taken]

    def attempt(size: int, cutoff: Deadline | None) -> Plan:
        # The packer leaves time to build what it has found.
        hurry = deadline.within(deadline.seconds_left() / 2)
        if size == len(pods):
            return solver(replace(problem, cutoff=cutoff), hurry, effort)
        plan = solver(replace(problem, pods=[*pinned, *pods[:size]], cutoff=cutoff), hurry, 0)
        return replace(
            plan,
            unschedulable=[each for each in plan.unschedulable if not _may_need_others(each.pod)],
            unreached=[*(each.pod for each in plan.unschedulable if _may_need_others(each.pod)), *pods[size:]],
            resume_at=_turn(pods[size]) if size < len(due) else "",
        )

    return largest_in_time(first, len(pods), deadline, attempt)


def _newest_above(priority: int, pods: list[Pod], most: int) -> list[Pod]:
    """Those that have arrived since their turn went by are among them."""

    def created(pod: Pod) -> float:
        return when.timestamp() if (when := pod.metadata.creation_timestamp) else 0

    return nlargest(most, (pod for pod in pods if pod.spec.priority > priority), key=created)


def _turn(pod: Pod) -> str:
    return f"{_HIGHEST_PRIORITY - pod.spec.priority:010} {pod.key}"


def _may_need_others(pod: Pod) -> bool:
    """Whether a pod that was left out could give it a place."""
    affinity = pod.spec.affinity and pod.spec.affinity.pod_affinity
    return bool(pod.spec.topology_spread_constraints or (affinity and affinity.required))
