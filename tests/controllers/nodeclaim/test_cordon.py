"""A new node takes DaemonSets' pods from its registration, and other pods once it can run them."""

import re

import pytest

from joiner.api import labels
from joiner.api.base import condition
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.taints import UNREGISTERED
from joiner.api.reservation import NO_RESERVATION
from joiner.kube.client import Kube
from joiner.runtime.recorder import set_conditions
from tests.support.cluster import await_running, await_settled, by_hand, claims, deployment, events, nodes, pods
from tests.support.steering import astray, bound, cordoned, hold_scheduler, is_all_open, launch, tainted

STARTUP = {"key": "example.com/starting", "effect": "NoSchedule"}


def agent(cpu="10m", **pod_spec):
    manifest = deployment("agent", cpu=cpu, **pod_spec) | {"kind": "DaemonSet"}
    del manifest["spec"]["replicas"]
    return manifest


def test_no_pod_binds_in_the_moment_that_the_unregistered_taint_goes(memory):
    launch(memory, deployment())
    (node,) = memory.wait_until(lambda: cordoned(memory), what="the cordon")
    assert not any(map(UNREGISTERED.same_as, node.spec.taints))
    memory.advance(1)
    assert bound(memory) == []
    memory.advance(1)
    assert len(bound(memory)) == 1


def test_an_agent_starts_under_the_cordon_and_the_pods_wait_until_it_has_lifted_its_taint(memory):
    starter = agent(tolerations=[{"key": STARTUP["key"], "operator": "Exists"}])
    launch(memory, deployment(), starter, template={"startupTaints": [STARTUP]})
    await_running(memory, 1, "agent")
    memory.advance(20)
    assert (len(cordoned(memory)), bound(memory, "web")) == (1, [])
    memory.kubectl("taint", "node", nodes(memory)[0].name, f"{STARTUP['key']}:NoSchedule-")
    memory.advance(2)
    assert (len(bound(memory, "web")), is_all_open(memory)) == (1, True)


def test_the_taint_waits_for_the_pods_of_daemon_sets_but_not_for_long(memory):
    launch(memory, deployment(), agent())
    hold_scheduler(memory)
    memory.wait_until(lambda: cordoned(memory), what="the cordon")
    memory.advance(9)
    assert (len(cordoned(memory)), tainted(memory)) == (1, [])
    memory.advance(5)
    assert (cordoned(memory), len(tainted(memory))) == ([], 1)


def test_a_node_that_does_not_get_ready_is_uncordoned_at_the_deadline(memory):
    launch(memory, deployment(), template={"startupTaints": [STARTUP]})
    memory.wait_until(lambda: cordoned(memory), what="the cordon")
    by_hand(memory, "sweep")
    memory.advance(121)
    assert is_all_open(memory)
    assert "was not ready in time" in events(memory, "Opened")[0][1]


def test_a_ready_node_that_joiner_comes_back_to_late_still_gets_its_planned_pods(memory):
    plan = launch(memory, deployment("large", 3, cpu="1100m"), deployment("small", 6, cpu="400m"))
    memory.wait_until(lambda: len(cordoned(memory)) == 3, what="the cordons")
    by_hand(memory, "lifecycle")
    memory.advance(130)
    memory.lambdas.resume("lifecycle")
    memory.advance(4)
    assert (astray(memory, plan), events(memory, "Opened"), is_all_open(memory)) == ([], [], True)


def test_somebody_elses_cordon_stays(memory):
    launch(memory, deployment())
    by_hand(memory, "lifecycle", "sweep")
    (node,) = memory.wait_until(lambda: nodes(memory), what="the node")
    memory.kubectl("cordon", node.name)
    memory.lambdas.resume("lifecycle")
    memory.advance(125)
    assert [each.name for each in cordoned(memory)] == [node.name]


def test_a_node_whose_cordon_is_refused_joins_without_it(memory):
    launch(memory, deployment())
    memory.api_server.refuse("nodes", "PATCH", times=1)
    memory.advance(31)
    assert (len(bound(memory)), events(memory, "WriteRefused")) == (1, [])


@pytest.mark.parametrize("how", ["off", "refused"])
def test_without_steering_kube_scheduler_sees_the_nodes_of_a_plan_at_once(memory, how):
    if how == "off":
        memory.tune(steering=False)
    else:
        memory.api_server.refuse("pods", "PATCH")
    launch(memory, deployment(replicas=3, alone=True), late=(0, 8, 17))
    memory.wait_until(lambda: bound(memory), what="a pod to bind")
    assert (len(bound(memory)), tainted(memory)) == (3, [])
    assert not any(pod.spec.steered_to for pod in pods(memory))
    memory.advance(1)
    assert is_all_open(memory)


def test_without_steering_a_node_that_never_joins_holds_the_others_up_only_briefly(memory):
    memory.tune(steering=False)
    launch(memory, deployment(replicas=3, alone=True), late=(0, 5, 600))
    memory.advance(63)
    assert (len(bound(memory)), cordoned(memory)) == (2, [])


def test_a_node_that_an_earlier_release_left_waiting_for_its_plan_opens_and_stays(memory):
    (claim,) = launch(memory, deployment())
    by_hand(memory, "lifecycle")
    (node,) = memory.wait_until(lambda: nodes(memory), what="the node")
    memory.kube.patch(node, {"metadata": {"labels": {labels.REGISTERED: "true", labels.NODE_POOL: "default"}}})
    old = {**NO_RESERVATION["labels"], "joiner/cohort": "c81e728d", "joiner/arrived": "1769074200"}
    left = memory.kube.patch(claim, {"metadata": {**NO_RESERVATION, "labels": old}})
    waiting = condition("Registered", True), condition("Initialized", None, "AwaitingOtherNodes")
    set_conditions(memory.context(), left, *waiting, nodeName=node.name)
    memory.lambdas.resume("lifecycle")
    await_running(memory, 1)
    assert [each.name for each in await_settled(memory)] == [each.name for each in claims(memory)] == [claim.name]


def lists_by_node(memory):
    return [each for each in memory.api_server.reads if "/pods?" in each and re.search(r"nodeName%3D\w", each)]


@pytest.fixture
def cache_has_no_pods(monkeypatch):
    current = Kube.list

    def lagging(kube, kind, *args, **options):
        return [] if kind is Pod and options.get("not_older_than") else current(kube, kind, *args, **options)

    monkeypatch.setattr(Kube, "list", lagging)


def test_the_pods_of_a_joining_node_are_listed_from_the_api_servers_cache(memory):
    launch(memory, deployment(), agent())
    await_running(memory, 1, "web")
    memory.wait_until(lambda: is_all_open(memory), what="the node to open")
    assert lists_by_node(memory)
    assert all("resourceVersion=0" in each for each in lists_by_node(memory))


@pytest.mark.usefixtures("cache_has_no_pods")
def test_a_cache_that_is_behind_keeps_no_node_closed_and_buys_none(memory):
    plan = launch(memory, deployment(replicas=2, cpu="1500m"), agent())
    memory.wait_until(lambda: cordoned(memory), what="the cordons")
    memory.advance(15)
    assert (len(bound(memory, "web")), is_all_open(memory)) == (2, True)
    memory.advance(120)
    assert len(memory.cloud.instances(all=True)) == len(plan) == 2


@pytest.mark.usefixtures("cache_has_no_pods")
def test_a_drain_does_not_trust_the_cache(memory):
    kept = deployment()
    kept["spec"]["template"]["metadata"]["annotations"] = {labels.DO_NOT_DISRUPT: "true"}
    (claim,) = launch(memory, kept)
    await_running(memory, 1)
    memory.kube.delete(claim)
    memory.advance(60)
    assert memory.cloud.calls_to("TerminateInstances") == []
