"""Plans that run out of time. The clock counts the looks at it, so every phase is cut off on every machine alike."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from joiner.api.clock import Deadline
from joiner.api.labels import HOSTNAME
from joiner.scheduling import partial
from joiner.scheduling.cutoff import CutOff
from joiner.scheduling.partial import solve_in_time
from joiner.scheduling.problem import Problem
from joiner.scheduling.scheduler import solve
from tests.scheduling.checker import check
from tests.scheduling.manifests import apart, spread, term, together
from tests.scheduling.random_problems import random_problem
from tests.support.builders import node, pod, pods, pool
from tests.support.fakes.clock import CountingClock, FakeClock

LATE = Deadline.after(0, FakeClock())


def solver(problem, deadline, effort):
    return solve(problem, deadline=deadline, effort=effort)


def distinct(count, name="web", **more):
    return [pod(f"{name}-{i:03}", f"{100 + i}m", "100Mi", **more) for i in range(count)]


def placed(plan):
    return {each.name for own in (*plan.existing.values(), *(each.pods for each in plan.nodes)) for each in own}


def test_a_plan_is_valid_and_accounts_for_every_pod_wherever_it_is_cut_off(monkeypatch):
    monkeypatch.setattr(partial, "_FIRST_PODS", (2, 2))
    cut = 0
    for seed in range(40):
        problem = random_problem(seed)
        plan = solve_in_time(problem, solver, Deadline.after(15 * seed, CountingClock()), effort=0.1)
        left_out = {each.key for each in plan.unreached}
        check(replace(problem, pods=[each for each in problem.pods if each.key not in left_out]), plan)
        cut += bool(left_out and placed(plan))
    assert cut > 10


def workloads(count, rule):
    return [each for i in range(count) for each in pods(2, f"app{i}", f"{100 + i}m", "100Mi", **rule(f"app{i}"))]


LARGE = {
    "distinct pods": lambda n: Problem(distinct(n), [pool()]),
    "spread": lambda n: Problem(workloads(n, lambda app: {"topologySpreadConstraints": [spread(app=app)]}), [pool()]),
    "anti-affinity": lambda n: Problem(workloads(n, lambda app: {"affinity": apart(term(HOSTNAME, app))}), [pool()]),
    "affinity": lambda n: Problem(workloads(n, lambda app: {"affinity": together(term(HOSTNAME, app))}), [pool()]),
    "existing nodes": lambda n: Problem(distinct(1), [pool()], [node(f"full-{i}", cpu=0) for i in range(n)]),
    "pools": lambda n: Problem(distinct(1, nodeSelector={"team": "x"}), [pool(f"p{i}") for i in range(n)]),
}


@pytest.mark.parametrize("kind", LARGE)
def test_solving_looks_at_the_clock_as_often_as_its_input_is_large_and_stops_at_the_first_late_look(kind):
    problem, whole = LARGE[kind](30), CountingClock()
    solve(replace(problem, cutoff=Deadline.after(10**9, whole)), effort=0)
    assert whole.looks > 60
    for looks in range(1, whole.looks - 1, whole.looks // 8):
        with pytest.raises(CutOff):
            solve(replace(problem, cutoff=Deadline.after(looks, clock := CountingClock())), effort=0)
        assert clock.looks == looks + 1


def test_with_time_enough_the_plan_is_the_one_that_has_no_deadline_wherever_it_resumes():
    problem = Problem(distinct(130), [pool()])
    resume_at = solve_in_time(problem, solver, LATE).resume_at
    plan = solve_in_time(problem, solver, Deadline.after(8, FakeClock()), effort=0.02, resume_at=resume_at)
    assert resume_at
    assert plan == solve(problem, effort=0.02)


def test_a_late_plan_serves_the_highest_priority_and_keeps_every_pin():
    pinned = pods(3, "pinned", priority=-1)
    waiting = [*distinct(150), pod("zz-urgent", priority=5), *pinned]
    pins = {each.metadata.uid: "booting" for each in pinned}
    plan = solve_in_time(Problem(waiting, [pool()], [node("booting")], pinned=pins), solver, LATE)
    assert placed(plan) >= {"zz-urgent", *(each.name for each in pinned)}
    assert (len(placed(plan)), len(plan.unreached), plan.unschedulable) == (103, 51, [])


def test_late_plans_that_resume_give_every_pod_one_turn_though_none_can_run():
    problem, told, resume_at = Problem(distinct(250, nodeSelector={"team": "none"}), [pool()]), set(), ""
    for more in (True, True, False):
        plan = solve_in_time(problem, solver, LATE, resume_at=resume_at)
        told, resume_at = told | {each.pod.name for each in plan.unschedulable}, plan.resume_at
        assert (bool(resume_at), len(plan.unschedulable)) == (more, 100)
    assert len(told) == 250


def urgent(name, day, **more):
    made = pod(name, priority=5, **more)
    metadata = made.metadata.model_copy(update={"creation_timestamp": datetime(2026, 1, day, tzinfo=UTC)})
    return made.model_copy(update={"metadata": metadata})


def test_a_new_pod_of_higher_priority_does_not_wait_for_its_turn_even_behind_others_that_cannot_run():
    waiting = [*(urgent(f"stuck-{i}", 1, nodeSelector={"team": "none"}) for i in range(80)), *distinct(250)]
    resume_at = solve_in_time(Problem(waiting, [pool()]), solver, LATE).resume_at
    plan = solve_in_time(Problem([*waiting, urgent("zz-new", 2)], [pool()]), solver, LATE, resume_at=resume_at)
    assert placed(plan) == {"zz-new", *(f"web-{i:03}" for i in range(20, 70))}


def test_pods_of_higher_priority_that_cannot_run_take_no_pods_turn():
    waiting = [*(urgent(f"stuck-{i}", 1, nodeSelector={"team": "none"}) for i in range(120)), *distinct(150)]
    served, resume_at = set(), ""
    for more in (True, True, True, False):
        plan = solve_in_time(Problem(waiting, [pool()]), solver, LATE, resume_at=resume_at)
        served, resume_at = served | placed(plan), plan.resume_at
        assert bool(resume_at) == more
    assert len(served) == 150


def test_a_pod_whose_partner_was_not_reached_is_not_called_unschedulable():
    follower = pod("a-follower", affinity=together(term(HOSTNAME, "z-leader")))
    plan = solve_in_time(Problem([follower, *distinct(120), *pods(1, "z-leader")], [pool()]), solver, LATE)
    assert plan.unschedulable == []
    assert follower in plan.unreached
