"""Finds a place for each pending pod: on a node that exists, or on new nodes that cost as little as possible.

Topology is settled first, pod by pod, which leaves batches of pods that differ only in size and in the options that
suit them. Those are then packed by price.
"""

from collections import deque
from collections.abc import Sequence
from itertools import groupby

from joiner.api.clock import Deadline
from joiner.api.labels import HOSTNAME
from joiner.scheduling.affinity import AffinityRule
from joiner.scheduling.assignment import Assignment
from joiner.scheduling.buying import SearchBudget, buy
from joiner.scheduling.cutoff import checked
from joiner.scheduling.draft import DraftPlan, PreparedProblem
from joiner.scheduling.groups import Group
from joiner.scheduling.nodes import planned_nodes
from joiner.scheduling.problem import Plan, Problem, Unschedulable
from joiner.scheduling.reasons import explain
from joiner.scheduling.seats import return_to_seats
from joiner.scheduling.topology import Constraints


def solve(problem: Problem, *, deadline: Deadline | None = None, effort: float = 1) -> Plan:
    """`deadline` ends the search for a cheaper plan. The plan is valid and whole anyway.

    `effort` scales that search. With none, new nodes are packed in one pass.
    """
    prepared, budget = PreparedProblem(problem), SearchBudget(effort, deadline, problem.cutoff, problem.unsteered)
    attempt = _Attempt(prepared, budget, scarce=False)
    if not attempt.place(prepared.groups):
        # Limits have left pods over. So who goes first matters, and a pod may count on another only once it has a node.
        attempt = _Attempt(prepared, budget, scarce=True)
        for _, groups in groupby(prepared.groups, key=lambda group: group.sample.spec.priority):
            attempt.place(list(groups))
        attempt.place(prepared.groups)
    return attempt.plan()


class _Attempt:
    def __init__(self, prepared: PreparedProblem, budget: SearchBudget, *, scarce: bool) -> None:
        self._prepared, self._budget, self._scarce = prepared, budget, scarce
        self._draft = DraftPlan(prepared)
        self._waiting = {group: deque(group.pods) for group in prepared.groups}
        self._last_constraints: dict[Group, Constraints] = {}
        self._ranked = len({group.sample.spec.priority for group in prepared.groups}) > 1
        # Pods that must share a node cannot be packed apart from each other.
        self._tied: set[Group] = set()
        for (group, rule), topology_group in checked(prepared.topology_groups.of_rule.items(), self._draft.cutoff):
            if isinstance(rule, AffinityRule) and rule.key == HOSTNAME:
                self._tied |= {group, *topology_group.members}

    def place(self, groups: Sequence[Group]) -> bool:
        """Returns False if pods were left over in a way that spoils the attempt."""
        return_to_seats(self._draft, groups, self._waiting)
        untried = {group: self._prepared.relaxed_constraints(group) for group in groups}
        while True:
            assignments: list[Assignment] = []
            # Preferences are given up only when no pod at all can be placed with them.
            while fresh := [
                self._assignment(constraints)
                for g in checked(untried, self._draft.cutoff)
                if self._waiting[g] and (constraints := next(untried[g], None))
            ]:
                assignments += fresh
                latest = {each.constraints.group: each for each in assignments}
                self._assign(list(latest.values()))
            batches = [batch for each in assignments for batch in each.batches.values()]
            buy(self._draft, batches, self._budget)
            if not (left := [batch for batch in batches if batch.pods]):
                return True
            if not self._scarce and (self._ranked or any(batch.constraints.keys for batch in left)):
                return False
            for batch in left:
                self._waiting[batch.constraints.group] += batch.pods

    def plan(self) -> Plan:
        draft, prepared = self._draft, self._prepared
        existing = {name: list(pods) for name, pods in prepared.pinned.items()}
        for name, draft_node in draft.existing.items():
            if draft_node.pods:
                existing.setdefault(name, []).extend(draft_node.pods)
        unschedulable = list(prepared.refused)
        for group, pods in checked(self._waiting.items(), draft.cutoff):
            if pods:
                reason = explain(self._last_constraints[group], draft)
                unschedulable += [Unschedulable(pod, reason) for pod in pods]
        return Plan(planned_nodes(draft.new, draft.limits, draft.cutoff), existing, unschedulable)

    def _assignment(self, constraints: Constraints) -> Assignment:
        self._last_constraints[constraints.group] = constraints
        direct = (
            constraints.group in self._tied
            or (self._scarce and bool(constraints.keys))
            or not self._draft.launchable(constraints.mask)
        )
        return Assignment(self._draft, constraints, self._waiting[constraints.group], direct=direct)

    def _assign(self, assignments: Sequence[Assignment]) -> None:
        """Goes round until nothing moves, since placing one pod can make way for another."""
        while assignments := [each for each in assignments if each.waiting]:
            # Tied groups advance in step, so that each node gets its share of all of them.
            rounds = min((len(each.waiting) for each in assignments if each.constraints.group in self._tied), default=1)
            shares = (
                len(each.waiting) // (rounds if each.constraints.group in self._tied else 1) for each in assignments
            )
            if not sum(each.advance(share) for each, share in zip(assignments, shares, strict=True)):
                return
