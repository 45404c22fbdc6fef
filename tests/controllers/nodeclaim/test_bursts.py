"""Many nodes join at once, and none is bought twice however far Joiner or Kubernetes falls behind."""

from dataclasses import replace

import pytest

from joiner.api.clock import Deadline
from joiner.api.messages import LifecycleHint
from joiner.controllers.nodeclaim import reservation
from joiner.controllers.nodepool import registrationhealth
from joiner.controllers.provisioning import provisioner
from joiner.dispatch import lifecycle
from joiner.kube import writes
from joiner.runtime.queues import wake_provision_once_settled
from joiner_shim.subjects import is_node_news, node_state
from tests.support.bursts import burst
from tests.support.cluster import await_running, by_hand, claims, deployment, events, node_class, nodes, pool
from tests.support.cluster import lifecycle as lifecycle_by_hand
from tests.support.steering import astray, cordoned, hold_scheduler, is_all_open, launch, tainted

_NODES = 3


@pytest.fixture
def few_are_a_burst(monkeypatch):
    monkeypatch.setattr(reservation, "_PODS_OF_A_BURST", _NODES)


def assert_joined_as_planned(memory, plan):
    await_running(memory, len(plan))
    memory.wait_until(lambda: is_all_open(memory), what="the nodes to open")
    assert len(memory.cloud.instances(all=True)) == len(plan)
    assert astray(memory, plan) == events(memory, "Opened") == []


def reads_of(memory, path):
    return sum(path in each for each in memory.api_server.reads)


@pytest.mark.parametrize("until", [claims, nodes, cordoned, tainted])
def test_a_backlog_of_lifecycle_buys_no_nodes(memory, until):
    plan = burst(memory, _NODES)
    memory.wait_until(lambda: until(memory))
    by_hand(memory, "lifecycle")
    memory.advance(240)
    memory.lambdas.resume("lifecycle")
    assert_joined_as_planned(memory, plan)


@pytest.mark.usefixtures("few_are_a_burst")
def test_a_scheduler_that_is_minutes_behind_a_burst_buys_no_nodes(memory):
    plan = burst(memory, _NODES)
    resume = hold_scheduler(memory)
    memory.wait_until(lambda: len(tainted(memory)) == _NODES, what="the taints")
    memory.api_server.writes.clear()
    memory.advance(200)
    assert len(tainted(memory)) == _NODES
    # The new deadline, and what sweeps note. A pass that keeps a pod's seat writes nothing.
    assert sum(path.endswith(plan[0].name) for _, path in memory.api_server.writes) <= 2
    resume()
    assert_joined_as_planned(memory, plan)


@pytest.mark.usefixtures("few_are_a_burst")
def test_nodes_whose_network_plugin_is_minutes_behind_a_burst_stay_reserved(memory):
    memory.kubelets.not_ready_because = "no network"
    plan = burst(memory, _NODES)
    memory.wait_until(lambda: len(cordoned(memory)) == _NODES, what="the cordons")
    memory.advance(200)
    for node in sorted(nodes(memory), key=lambda each: -each.status.allocatable["cpu"]):
        memory.kubelets.set_condition(node.name, "Ready", "True")
        memory.advance(2)
    assert_joined_as_planned(memory, plan)


@pytest.mark.usefixtures("few_are_a_burst")
@pytest.mark.parametrize("unready", ["", "no network"])
def test_even_a_burst_keeps_no_node_closed_for_more_than_five_minutes(memory, unready):
    memory.kubelets.not_ready_because = unready
    burst(memory, _NODES)
    hold_scheduler(memory)
    by_hand(memory, "sweep", "provision")
    memory.wait_until(lambda: len((cordoned if unready else tainted)(memory)) == _NODES)
    memory.advance(301)
    assert is_all_open(memory)


@pytest.mark.usefixtures("few_are_a_burst")
@pytest.mark.parametrize(("ungated", "reserved"), [(_NODES - 1, 0), (_NODES, _NODES)])
def test_pods_with_scheduling_gates_neither_make_a_burst_nor_hide_one(memory, ungated, reserved):
    burst(memory, ungated)
    hold_scheduler(memory)
    memory.apply(deployment("a-queue", 2 * _NODES, schedulingGates=[{"name": "example.com/queue"}]))
    by_hand(memory, "sweep", "provision")
    memory.wait_until(lambda: len(tainted(memory)) == ungated, what="the taints")
    memory.advance(150)
    assert len(tainted(memory)) == reserved


def test_each_of_many_booting_claims_is_looked_at_less_often_than_a_lone_one(memory):
    memory.kubelets.never_join()
    by_hand(memory, "sweep")
    (lone,) = launch(memory, deployment("lone", cpu="1500m"))
    memory.advance(30)
    alone = reads_of(memory, f"/nodeclaims/{lone.name}")
    memory.apply(deployment("many", 30, cpu="1500m"))
    memory.advance(30)
    many = [reads_of(memory, f"/nodeclaims/{each.name}") for each in claims(memory) if each.name != lone.name]
    assert len(many) == 30
    assert sum(many) < 30 * alone / 2


def test_nodes_that_join_together_share_passes_and_each_has_one_once_it_has_settled(memory):
    ctx, settled = memory.context(), []
    for _ in range(300):
        wake_provision_once_settled(ctx)
        settled.append(memory.clock.time() + ctx.settings.settle_seconds)
        memory.clock.sleep(0.1)
    passes = [each.visible_at for each in memory.cloud.queues.peek("provisioning")]
    assert len(passes) <= 5
    assert all(any(0 <= due - each <= ctx.settings.settle_seconds + 1 for due in passes) for each in settled)


def test_nodes_that_fail_together_share_a_list_of_their_pools_claims(memory):
    by_hand(memory, "lifecycle", "sweep")
    plan = launch(memory, deployment(replicas=50, cpu="1500m"))
    ctx = memory.context()
    memory.api_server.reads.clear()
    for claim in plan[:5]:
        registrationhealth.failed(ctx, claim, "it did not join")
    assert reads_of(memory, "/nodeclaims?") == 1


def test_a_hint_for_nodes_that_there_is_no_time_for_is_sent_again_unread(memory):
    by_hand(memory, "lifecycle")
    launch(memory, deployment())
    (node,) = memory.wait_until(lambda: nodes(memory))
    memory.cloud.queues.purge()
    memory.api_server.reads.clear()
    hurried = replace(memory.context(), deadline=Deadline.after(2, memory.clock))
    lifecycle.handle(hurried, LifecycleHint(version=1, kind="lifecycle", nodes=(node.name,)))
    assert memory.api_server.reads == []
    memory.lambdas.resume("lifecycle")
    memory.advance()
    assert claims(memory)[0].status.node_name == node.name


def test_a_claim_whose_steps_outlast_the_invocation_is_left_to_the_next(memory, monkeypatch):
    by_hand(memory, "lifecycle")
    (claim,) = launch(memory, deployment())
    memory.wait_until(lambda: nodes(memory))
    memory.cloud.queues.purge()
    add_toleration = writes.add_toleration
    monkeypatch.setattr(writes, "add_toleration", lambda *a, **kw: (add_toleration(*a, **kw), memory.clock.sleep(25)))
    lifecycle_by_hand(memory, claim.name)
    assert not claims(memory)[0].status.is_true("Registered")
    memory.lambdas.resume("lifecycle")
    memory.advance()
    assert claims(memory)[0].status.is_true("Registered")


@pytest.mark.parametrize(
    ("before", "after", "news"),
    [
        (["karpenter.sh/unregistered"], [], False),
        (["joiner/reserved"], [], False),
        ([], ["node.kubernetes.io/unschedulable"], False),
        ([], ["joiner/reserved"], True),
        ([], ["karpenter.sh/unregistered"], True),
        (["karpenter.sh/unregistered", "example.com/starting"], [], True),
    ],
)
def test_the_shim_does_not_report_that_joiner_has_lifted_its_own_taints(before, after, news):
    def state(keys):
        taints = [{"key": key, "effect": "NoSchedule"} for key in keys]
        return node_state({"metadata": {"labels": {"karpenter.sh/nodepool": "a"}}, "spec": {"taints": taints}})

    assert is_node_news(state(before), state(after)) == news


def test_a_pass_that_runs_short_of_time_leaves_its_instances_for_lifecycle_to_record(memory, monkeypatch):
    start = provisioner.instances.start

    def slow(ctx, *arguments):
        record = start(ctx, *arguments)
        memory.clock.sleep(ctx.seconds_left() - 1)
        return record

    memory.sweep_seconds = None
    by_hand(memory, "lifecycle")
    monkeypatch.setattr(provisioner.instances, "start", slow)
    memory.apply([node_class(), pool(), deployment(replicas=_NODES, alone=True)])
    memory.wait_until(memory.cloud.instances)
    assert [each.instance_id for each in claims(memory)] == [None] * _NODES

    memory.lambdas.resume("lifecycle")
    await_running(memory, _NODES)
    assert sorted(each.instance_id for each in claims(memory)) == sorted(
        each.id for each in memory.cloud.instances(all=True)
    )
