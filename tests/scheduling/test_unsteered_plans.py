"""What is bought for pods that kube-scheduler will place as it likes."""

import random
from dataclasses import replace

import pytest

from joiner.provisioning import planner
from joiner.scheduling.packing.model import BinType, Effort, Item, PackingProblem
from joiner.scheduling.packing.rehearsal import Scoring, rehearse
from joiner.scheduling.scheduler import solve
from joiner.settings import Settings
from tests.disruption.consolidation.clusters import cluster, pod, pool, waiting
from tests.scheduling.checker import check
from tests.scheduling.random_problems import random_problem
from tests.support.builders import instance_type

TYPES = [instance_type("six", 6, "24Gi", 0.3), instance_type("all", 24, "96Gi", 1.27)]
LARGE_AND_SMALL = [*(pod(f"large-{i}", "6") for i in range(2)), *(pod(f"small-{i}", "1") for i in range(12))]


def bought(pods, **settings):
    snapshot = cluster(pools=[pool("default")], types=TYPES, pending=map(waiting, pods))
    plan = planner.within_caps(snapshot, Settings.model_construct(**settings))
    assert not plan.unschedulable
    return [each.instance_type.name for each in plan.nodes]


def test_a_dearer_node_is_bought_where_small_pods_would_strand_large_ones():
    assert bought(LARGE_AND_SMALL, steering=False) == ["all"]


def test_pods_that_are_steered_get_the_cheapest_nodes():
    assert bought(LARGE_AND_SMALL) == ["six"] * 4


def test_nothing_more_is_paid_for_pods_that_cannot_be_stranded():
    assert bought([pod(f"web-{i}", "2") for i in range(12)], steering=False) == ["six"] * 4


def test_room_for_kube_scheduler_costs_no_pod_its_node_under_a_cap():
    assert bought(LARGE_AND_SMALL, steering=False, max_price_per_hour=1.21) == ["six"] * 4


@pytest.mark.parametrize(("queue", "stranded"), [([(0, 1), (1, 4)], {}), ([(1, 4), (0, 1)], {0: 1})])
def test_a_rehearsal_strands_a_large_item_that_comes_last(queue, stranded):
    items = [Item((4, 4, 1), 1, 9), Item((1, 1, 1), 4, 9)]
    problem = PackingProblem(items, [BinType(1, (4, 4, 9), frozenset({0, 1}))], Effort(0, None))
    assert rehearse(problem, [0, 0], queue, Scoring(0, 1, (), ["a"])).stranded == stranded


def test_such_a_plan_is_valid_whichever_of_the_offered_instances_is_launched():
    placed = total = 0
    for seed in range(40):
        problem = replace(random_problem(seed), unsteered=True)
        plan = solve(problem, effort=0.2)
        check(problem, plan, random.Random(seed))
        placed, total = placed + len(problem.pods) - len(plan.unschedulable), total + len(problem.pods)
    assert placed > 0.6 * total
