"""What a warm pass leaves unread or uses again, and that it plans as a cold one would."""

from dataclasses import replace
from datetime import timedelta

import pytest

from joiner.api.k8s.node import Node
from joiner.api.k8s.workloads import PodDisruptionBudget
from joiner.api.messages import ProvisionHint
from joiner.controllers.nodepool.status import read_supply
from joiner.kube import reads
from joiner.provisioning import demand
from joiner.runtime.cluster import take_snapshot_to_plan
from joiner.runtime.queues import send_again
from joiner.scheduling.residents import ClusterPods
from tests.support import cluster


@pytest.fixture
def ctx(memory):
    memory.apply([cluster.node_class(), cluster.pool(), cluster.deployment("web", 1, "1")])
    cluster.await_running(memory, 1)
    memory.advance(60)
    return memory.context()


def snapshot(ctx):
    return take_snapshot_to_plan(ctx, read_supply(ctx), reads.claims(ctx.kube))


def room(ctx):
    (found,) = demand.problem(snapshot(ctx), timedelta()).nodes
    return found


def test_a_nodes_room_is_used_again_until_the_node_or_its_pods_change(ctx, memory):
    first = room(ctx)
    assert room(ctx) is first

    memory.apply(cluster.deployment("small", 1, "10m"))
    cluster.await_running(memory, 2)
    second = room(ctx)
    assert (second.free["cpu"], second.schedulable) == (first.free["cpu"] - 10, True)

    ctx.kube.patch(ctx.kube.list(Node)[0], {"spec": {"unschedulable": True}})
    assert not room(ctx).schedulable


def test_a_node_whose_claim_has_changed_is_joined_to_it_afresh(ctx):
    (before,) = snapshot(ctx).state_nodes.values()

    ctx.kube.delete(before.claim)

    assert snapshot(ctx).state_nodes[before.name].deleting


def test_a_pod_that_is_stopping_returns_only_until_it_is_stuck(ctx):
    taken = snapshot(ctx)
    pod = next(each for each in taken.pods if each.is_workload)
    owner = pod.controller.model_copy(update={"kind": "StatefulSet"})
    metadata = pod.metadata.model_copy(update={"deletion_timestamp": taken.now, "owner_references": (owner,)})
    stopping = replace(taken, pods=ClusterPods.of([pod.model_copy(update={"metadata": metadata})]))

    later = replace(stopping, now=taken.now + timedelta(hours=1), earlier=stopping.state_nodes)

    assert [len(each.returning) for one in (stopping, later) for each in one.state_nodes.values()] == [1, 0]


@pytest.mark.parametrize("deleted", ["claim", "node"])
def test_the_disruption_budgets_are_read_only_while_a_node_is_going(ctx, deleted):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 0}
    ctx.kube.create(PodDisruptionBudget, {"metadata": {"name": "web", "namespace": "default"}, "spec": spec})
    calm = snapshot(ctx)
    assert not calm.disruption_budgets

    ctx.kube.delete((calm.claims if deleted == "claim" else calm.nodes)[0])

    assert [each.name for each in snapshot(ctx).disruption_budgets] == ["web"]


def test_a_lone_launch_does_not_read_again_what_its_plan_has_just_read(ctx, memory):
    earlier = len(list(memory.cloud.calls))
    memory.apply(cluster.deployment("lone", 1, "5"))
    memory.advance(2)

    calls = list(memory.cloud.calls)[earlier:]
    until = next(index for index, each in enumerate(calls) if each.action == "CreateFleet")
    queried = [
        each.params["ExpressionAttributeValues"][":kind"]["S"] for each in calls[:until] if each.action == "Query"
    ]
    assert (queried.count("shortage"), queried.count("allocatable")) == (1, 1)


@pytest.mark.parametrize(("hops", "longest"), [(0, 1), (1, 2), (3, 4), (15, 4), (50, 11)])
def test_a_hint_that_keeps_losing_the_lease_soon_waits_longer(memory, monkeypatch, hops, longest):
    ctx, delays = memory.context(), []
    monkeypatch.setattr(ctx.ids, "whole_jitter", lambda _, most: most)
    monkeypatch.setattr(ctx.queues, "send", lambda _url, _message, delay: delays.append(delay))

    send_again(ctx, ProvisionHint(version=1, kind="provision", first_sent=0, hops=hops))

    assert delays == [longest]
