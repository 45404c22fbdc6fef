"""How the sweep shares out its time."""

from dataclasses import MISSING, fields

import pytest

from joiner import parallel
from joiner.api.clock import Deadline
from joiner.api.k8s.node import Node
from joiner.dispatch import sweep
from joiner.parallel import in_parallel
from joiner.runtime.context import Context
from tests.support.fakes.clock import FakeClock
from tests.support.memory.functions import Log


def bare_context(deadline, **more):
    parts = dict.fromkeys(each.name for each in fields(Context) if each.default is each.default_factory is MISSING)
    return Context(**parts | {"metric": lambda *_: None, "deadline": deadline, "clock": deadline.clock} | more)


def seconds_given(monkeypatch, *, left, spending):
    """To each duty, if each spends that part of what it is given. The clock moves only then."""
    clock, given = FakeClock(), []

    def duty(ctx, _):
        given.append(ctx.seconds_left())
        clock.sleep(given[-1] * spending)

    budgets = [seconds for *_, seconds in sweep._DUTIES]
    monkeypatch.setattr(sweep, "_DUTIES", tuple(("duty", duty, seconds) for seconds in budgets))
    monkeypatch.setattr(sweep.gate, "enter", lambda ctx: ctx)
    sweep.take_turns(bare_context(Deadline.after(left, clock)), None)
    return given, budgets


def test_with_time_enough_each_duty_has_its_whole_budget(monkeypatch):
    given, budgets = seconds_given(monkeypatch, left=295, spending=1)

    assert given == pytest.approx(budgets)


def test_when_time_is_short_busy_duties_leave_the_last_its_share(monkeypatch):
    given, budgets = seconds_given(monkeypatch, left=60, spending=1)

    assert given == pytest.approx([each * sum(given) / sum(budgets) for each in budgets])
    assert 50 < sum(given) < 60


def test_time_that_the_first_duties_do_not_need_goes_to_the_last(monkeypatch):
    given, _ = seconds_given(monkeypatch, left=60, spending=0)

    assert 50 < given[-1] < 60


def test_a_sweep_that_has_lost_its_lease_begins_no_further_duty(monkeypatch):
    done = []
    monkeypatch.setattr(sweep, "_DUTIES", (("duty", lambda *_: done.append(1), 1),) * 3)
    monkeypatch.setattr(sweep.gate, "enter", lambda ctx: ctx)
    ctx = bare_context(Deadline.after(2**40), is_leader=lambda: not done)

    with pytest.raises(sweep.SweepIncomplete, match="lease"):
        sweep.take_turns(ctx, None)

    assert done == [1]


def test_busy_duties_leave_time_for_the_metrics_and_the_history(monkeypatch):
    given, _ = seconds_given(monkeypatch, left=200, spending=1)

    assert 200 - sum(given) > sweep._CLOSING_SECONDS + 10


def test_duties_whose_calls_hang_leave_each_of_the_others_its_turn(monkeypatch, memory):
    ctx, given = memory.context(), []

    def hang(method, url, headers, body, timeout):
        memory.clock.sleep(timeout[1])
        raise TimeoutError

    def duty(ctx, _):
        given.append(ctx.seconds_left())
        in_parallel(lambda _: ctx.kube.list(Node), range(20))

    budgets = [seconds for *_, seconds in sweep._DUTIES]
    monkeypatch.setattr(sweep, "_DUTIES", tuple(("duty", duty, seconds) for seconds in budgets))
    monkeypatch.setattr(sweep.gate, "enter", lambda ctx: ctx)
    # One thread, since the waits of several would add up on this clock.
    monkeypatch.setattr(parallel, "_THREADS", 1)
    monkeypatch.setattr(memory.api_server, "request", hang)

    with pytest.raises(sweep.SweepIncomplete):
        sweep.take_turns(ctx, None)

    assert all(got > 0.49 * budget for got, budget in zip(given, budgets, strict=True))
    assert ctx.seconds_left() > sweep._CLOSING_SECONDS


def test_duties_that_there_is_no_time_for_are_reported_and_not_begun(monkeypatch):
    clock, done = FakeClock(), []
    duties = ("slow", lambda *_: clock.sleep(58), 10), ("last", lambda *_: done.append(1), 10)
    monkeypatch.setattr(sweep, "_DUTIES", duties)
    monkeypatch.setattr(sweep.gate, "enter", lambda ctx: ctx)

    with pytest.raises(sweep.SweepIncomplete, match=r"^last$"):
        sweep.take_turns(bare_context(Deadline.after(60, clock), log=Log("sweep", clock, [])), None)

    assert not done


def test_the_gate_is_asked_again_once_a_second_has_passed(monkeypatch):
    clock, asked, done = FakeClock(), [], []
    waits = 0, 0.5, 0.5, 0
    duties = tuple(("duty", lambda *_, wait=wait: (done.append(wait), clock.sleep(wait))[1], 10) for wait in waits)
    monkeypatch.setattr(sweep, "_DUTIES", duties)
    monkeypatch.setattr(sweep.gate, "enter", lambda ctx: asked.append(len(done)) or (None if done else ctx))

    sweep.take_turns(bare_context(Deadline.after(300, clock)), None)

    assert (asked, done) == ([0, 3], [0, 0.5, 0.5])


def test_a_duty_that_computes_for_too_long_leaves_the_next_able_to_make_its_calls(monkeypatch, memory):
    slow, next_ = (lambda *_: memory.clock.sleep(250)), (lambda ctx, _: read.append(ctx.kube.list(Node)))
    read = []
    monkeypatch.setattr(sweep, "_DUTIES", (("slow", slow, 10), ("next", next_, 10), ("last", next_, 250)))

    sweep.take_turns(memory.context(), None)

    assert read == [[], []]
