"""Consolidation is wary once steering has failed, and a pod that needed no toleration is no sign of that."""

from joiner.api import labels
from joiner.api.records import Placement
from joiner.controllers.nodepool.status import read_supply
from joiner.disruption.consolidation.choice import steering_has_failed
from joiner.disruption.methods import compute_commands
from joiner.kube import reads
from joiner.runtime.cluster import take_snapshot
from joiner.settings import Settings
from tests.disruption.consolidation import clusters
from tests.support import cluster, static
from tests.support.buffers import buffer
from tests.support.builders import SMALL_TYPES, instance_type
from tests.support.cluster import deployment, node_class, pool


def has_failed(memory, pods):
    running = cluster.await_running(memory, pods)
    planned = {uid for claim in cluster.await_settled(memory) for uid in Placement.on(claim).pods}
    assert any(pod.metadata.uid in planned and not pod.spec.steered_to for pod in running)
    ctx = memory.context()
    return steering_has_failed(take_snapshot(ctx, read_supply(ctx), reads.claims(ctx.kube)))


def test_a_refused_toleration_is_a_failure(memory):
    memory.api_server.refuse("pods", "PATCH")
    memory.apply([node_class(), pool(), deployment()])
    assert has_failed(memory, 1)


def test_a_pod_that_tolerates_every_taint_is_none(memory):
    memory.apply([node_class(), pool(), deployment(tolerations=[{"operator": "Exists"}])])
    assert not has_failed(memory, 1)


def test_a_pod_on_a_static_node_is_none(memory):
    memory.apply([node_class(), static.pool(1)])
    memory.wait_until(memory.cloud.instances)
    memory.apply(deployment())
    assert not has_failed(memory, 1)


def test_a_pod_that_shares_its_node_with_a_buffer_is_none(memory):
    memory.apply([node_class(), buffer(replicas=1), deployment()])
    cluster.await_unschedulable(memory, 1)
    memory.apply(pool("default", cluster.one_of(labels.INSTANCE_TYPE, "m5.xlarge")))
    assert not has_failed(memory, 1)


def test_a_pod_that_comes_to_a_node_which_was_bought_ahead_is_none(memory):
    memory.apply([node_class(), pool("default", cluster.one_of(labels.INSTANCE_TYPE, "m5.large"))])
    for replicas in range(40, 64, 4):
        memory.apply(deployment(replicas=replicas, cpu="900m"))
        memory.advance(60 if replicas == 40 else 15)
    assert not has_failed(memory, 60)


def test_a_node_is_split_only_if_its_pods_will_be_steered():
    dear = instance_type("dear", 4, "16Gi", 0.5)
    full = clusters.machine("a", dear, clusters.pod("web-0", "2"), clusters.pod("web-1", "2"))
    snapshot = clusters.cluster(full, types=[SMALL_TYPES[0], dear])

    def moves(steering):
        return clusters.moves(compute_commands(snapshot, Settings.model_construct(steering=steering)))

    assert moves(steering=True) == [(["a"], ["m.small", "m.small"])]
    assert moves(steering=False) == []
