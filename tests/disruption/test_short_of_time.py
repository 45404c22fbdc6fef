"""Checking proposed moves against a deadline. Time passes only when the scheduler is asked."""

from collections import Counter
from dataclasses import replace

import pytest

from joiner.api.clock import Deadline, Pace
from joiner.api.messages import Move
from joiner.controllers.disruption import controller
from joiner.disruption import buffers, replacement
from joiner.disruption.budgets import Budgets
from joiner.disruption.commands import after
from joiner.disruption.consolidation import evaluation
from joiner.disruption.methods import compute_commands
from joiner.kube.reads import with_buffers
from joiner.state.snapshot import is_marked_for_deletion
from tests.disruption.consolidation.clusters import TUNING, cluster, machine, pod
from tests.support import cluster as steps
from tests.support import scenes
from tests.support.buffers import buffer, pod_template
from tests.support.fakes.clock import FakeClock


def slow_down(monkeypatch, clock, seconds, name, *modules):
    for module in modules:

        def slowly(*given, real=getattr(module, name), **more):  # noqa: B008
            clock.sleep(seconds)
            return real(*given, **more)

        monkeypatch.setattr(module, name, slowly)


@pytest.fixture
def clock(monkeypatch):
    slow_down(monkeypatch, made := FakeClock(), 1, "solve", evaluation, replacement)
    return made


def small(name, *pods, **more):
    return machine(name, "m.small", *(pods or [pod(f"{name}-0", "100m", "100Mi")]), **more)


def roomy():
    return machine("roomy", "m.large", pod("bare", "100m", of=""))


def proposed(reason, *names):
    return [Move(reason=reason, claims=(name,)) for name in names]


def claims(moves):
    return [name for move in moves for name in move.claims]


def going(decisions):
    return claims(each.proposal() for each in decisions.approved)


@pytest.mark.parametrize(("seconds", "checked"), [(0, 1), (3, 3), (8, 6)])
def test_the_moves_that_were_checked_are_approved_and_the_rest_are_not_refused(clock, seconds, checked):
    names = [*"abcdef"]
    snapshot = cluster(roomy(), *map(small, names))

    found = compute_commands(snapshot, TUNING, proposed("Underutilized", *names), Deadline.after(seconds, clock))

    assert (going(found), claims(found.unchecked), found.refused) == (names[:checked], names[checked:], {})


def test_moves_that_are_left_over_are_judged_with_those_that_were_committed(clock):
    """Each pod alone has room on the node that stays."""
    stays = machine("stays", "m.small", pod("bare", "100m", of=""))
    snapshot = cluster(stays, small("a", pod("a-0", "1200m"), said=["Drifted"]), small("b", pod("b-0", "1200m")))
    moves = [*proposed("Drifted", "a"), Move(reason="Underutilized", claims=("b",), deletion=True)]

    first = compute_commands(snapshot, TUNING, moves, Deadline.after(1.5, clock))
    second = compute_commands(after(snapshot, first.approved, TUNING), TUNING, first.unchecked)

    assert going(compute_commands(snapshot, TUNING, moves[1:])) == ["b"]
    assert (going(first), first.unchecked, first.refused) == (["a"], moves[1:], {})
    assert (going(second), [*second.refused]) == ([], ["b"])


@pytest.mark.parametrize(
    "reason", ["RebalanceRecommended", "Expired", "Drifted", "NoRoomForDaemonSet", "Underutilized"]
)
def test_no_further_reason_is_begun_after_the_deadline(clock, reason):
    snapshot = cluster(machine("empty", "m.small"), roomy(), small("a", said=["Drifted"]))
    deadline = Deadline.after(0, clock)

    found = compute_commands(snapshot, TUNING, [*proposed(reason, "a"), *proposed("Empty", "empty")], deadline)

    assert (going(found), found.unchecked, found.refused) == (["empty"], proposed(reason, "a"), {})
    assert deadline.seconds_left() == 0


@pytest.mark.parametrize("moves", [proposed("Drifted", "a", "b"), None])
def test_a_node_is_not_approved_on_a_plan_that_failed_for_another(clock, moves):
    stuck = small("a", pod("a-0", nodeSelector={"no": "such"}), said=["Drifted"])
    snapshot = cluster(stuck, small("b", said=["Drifted"]))

    found = compute_commands(snapshot, TUNING, moves, Deadline.after(1.5, clock), reasons=["Drifted"])

    assert (going(found), found.proposal(), [*found.refused]) == ([], proposed("Drifted", "b"), ["a"])
    assert going(compute_commands(snapshot, TUNING, found.unchecked, Deadline.after(1.5, clock))) == ["b"]


def test_a_step_is_begun_only_with_time_for_the_longest_so_far():
    clock = FakeClock()
    pace, answers = Pace(Deadline.after(7, clock)), []
    for seconds in (3, 1, 0):
        answers.append(pace.has_time())
        clock.sleep(seconds)

    assert answers == [True, True, False]


def test_when_time_is_short_only_the_first_move_is_checked_against_buffers(memory, monkeypatch):
    memory.lambdas.pause()
    memory.apply([pod_template(cpu="100m"), buffer(podTemplateRef={"name": "shape"}, replicas=1)])
    snapshot = cluster(roomy(), *map(small, "abcd"))
    snapshot = replace(snapshot, supply=with_buffers(memory.kube, snapshot.supply))
    seats = buffers.BufferSeats(snapshot, TUNING, Deadline.after(0, memory.clock))
    decisions = compute_commands(snapshot, TUNING, proposed("Underutilized", *"abcd"))
    assert going(decisions) == [*"abcd"]

    def room_after(_, moves):
        return Counter() if len(moves) > 2 else Counter(spare=1)

    monkeypatch.setattr(buffers.BufferSeats, "_room_after", room_after)
    found = seats.cleared(decisions)

    assert (going(found), claims(found.unchecked), sorted(found.refused)) == (["a"], ["b"], ["c", "d"])


def test_moves_that_a_commit_had_no_time_for_are_made_before_the_next_sweep(memory, monkeypatch):
    own = steps.pool("default", scenes.LARGE, disruption=scenes.FREELY)
    old = scenes.running(memory, own, replicas=3)
    memory.sweep_seconds = None
    steps.scale(memory, "web", 2)
    memory.cloud.publish_images()
    memory.advance(120)
    memory.invoke("sweep")
    slow_down(monkeypatch, memory.clock, 5, "first_empty", Budgets)

    memory.advance(30)

    assert any("the time ran out" in line for _, line in memory.lambdas.lines)
    assert all(
        claim is None or is_marked_for_deletion(claim) for claim in (scenes.current(memory, each) for each in old)
    )


@pytest.mark.parametrize(("seconds", "reasons"), [(0.0001, ["Empty"]), (1, ["Empty", "Underutilized"])])
def test_a_sweep_with_no_time_for_a_search_still_proposes_the_other_moves(memory, monkeypatch, seconds, reasons):
    sent = []
    monkeypatch.setattr(controller, "propose", lambda _, moves, __: sent.extend(moves))
    monkeypatch.setattr(controller, "publish", lambda *_: None)
    snapshot = cluster(machine("empty", "m.small"), roomy(), small("a"))

    controller.propose_disruptions(memory.context().within(seconds), snapshot)

    assert [move.reason for move in sent] == reasons
