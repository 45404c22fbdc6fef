"""Which booting node a pod is given during a ramp."""

import random
from dataclasses import replace

from joiner.scheduling.problem import Problem
from joiner.scheduling.scheduler import solve
from joiner.scheduling.shapes import seated_by_shape
from tests.scheduling.checker import check
from tests.scheduling.random_problems import random_problem
from tests.support import builders

EXPECTED = builders.pods(4, "next", "1", "4Gi")
CACHE, WORKER = builders.pod("cache", "1", "12Gi"), builders.pod("worker", "3", "2Gi")


def nodes(**state):
    return [builders.node("general", "4", "14Gi", **state), builders.node("memory", "4", "32Gi", **state)]


def places(problem, expected=EXPECTED):
    plan = solve(seated_by_shape(problem, solve(problem), expected))
    return {pod.name: name for name, pods in plan.existing.items() for pod in pods}


def test_a_pod_goes_where_it_leaves_most_room_for_those_that_are_expected():
    problem = Problem([CACHE], [], nodes(booting=True))
    assert places(problem, expected=[]) == {"cache": "general"}
    assert places(problem) == {"cache": "memory"}
    assert places(replace(problem, pods=[WORKER], nodes=problem.nodes[::-1])) == {"worker": "general"}


def test_pods_of_one_shape_fill_the_first_node():
    problem = Problem(builders.pods(3, "web", "1", "4Gi"), [], nodes(booting=True))
    assert set(places(problem).values()) == {"general"}


def test_a_pod_keeps_the_place_that_an_earlier_plan_gave_it():
    problem, place = Problem([CACHE, WORKER], [], nodes(booting=True)), {CACHE.metadata.uid: "general"}
    assert places(replace(problem, pinned=place))["cache"] == "general"
    assert places(replace(problem, seats=place))["cache"] == "general"


def test_a_pod_with_room_on_a_ready_node_does_not_wait_for_a_better_one():
    ready = builders.node("ready", "4", "14Gi")
    assert places(Problem([CACHE, WORKER], [], [ready, *nodes(booting=True)]))["cache"] == "ready"


def test_a_plan_with_seats_by_shape_is_valid():
    changed = 0
    for seed in range(250):
        problem = random_problem(seed)
        problem = replace(problem, nodes=[replace(each, booting=True) for each in problem.nodes])
        if (seated := seated_by_shape(problem, solve(problem, effort=0), EXPECTED)) is not problem:
            check(problem, solve(seated, effort=0), random.Random(seed))
            changed += 1
    assert changed > 10
