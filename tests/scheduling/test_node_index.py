"""An index of nodes makes a plan cheaper to find, and never another."""

import random
from dataclasses import replace

from joiner.scheduling.problem import NodeIndex
from joiner.scheduling.scheduler import solve
from tests.scheduling.random_problems import random_problem


def outcome(problem):
    plan = solve(problem, effort=0)
    return [(each.requirements, each.pods) for each in plan.nodes], plan.existing, plan.unschedulable


def test_an_index_changes_no_plan_even_if_it_lacks_nodes_or_has_some_that_have_gone():
    for seed in range(40):
        rng, whole = random.Random(seed), random_problem(seed)
        problem = replace(whole, nodes=[node for node in whole.nodes if rng.random() < 0.8])
        index = NodeIndex(node for node in whole.nodes if rng.random() < 0.8)

        assert outcome(replace(problem, index=index)) == outcome(problem), seed
