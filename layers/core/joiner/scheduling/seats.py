"""Gives pods the places that an earlier plan chose, where every rule still allows it.

A tight plan that is fitted a second time, by first fit, leaves pods over and buys nodes for them.
"""

from collections import deque
from collections.abc import Mapping, Sequence

from joiner.api.k8s.pod import Pod
from joiner.scheduling.assignment import Assignment
from joiner.scheduling.cutoff import checked
from joiner.scheduling.draft import DraftPlan
from joiner.scheduling.groups import Group
from joiner.scheduling.problem import ExistingNode, identity


def return_to_seats(draft: DraftPlan, groups: Sequence[Group], waiting: Mapping[Group, deque[Pod]]) -> None:
    """Takes the pods that it places out of `waiting`."""
    prepared, seats = draft.prepared, draft.prepared.problem.seats
    nodes = {node.name: node for node in prepared.open_nodes} if seats else {}
    left: list[tuple[Assignment, Pod, ExistingNode]] = []
    for group in checked(groups, draft.cutoff) if seats else ():
        if seated := [(pod, node) for pod in waiting[group] if (node := nodes.get(seats.get(identity(pod), "")))]:
            # The earlier plan has weighed the preferences.
            *_, required = prepared.relaxed_constraints(group)
            assignment = Assignment(draft, required, deque(), direct=False)
            left += ((assignment, pod, node) for pod, node in seated)
    tried = {identity(pod) for _, pod, _ in left}
    # Goes round until nothing moves, as a spread constraint admits pods only in an order that keeps the skew.
    while len(still := [each for each in checked(left, draft.cutoff) if not each[0].onto(each[1], each[2])]) < len(
        left
    ):
        left = still
    placed = tried - {identity(pod) for _, pod, _ in left}
    for group in groups if placed else ():
        rest = [pod for pod in waiting[group] if identity(pod) not in placed]
        waiting[group].clear()
        waiting[group].extend(rest)
