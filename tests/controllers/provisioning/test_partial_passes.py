"""Passes that have no time for more than the least part of a plan."""

import pytest

from joiner.api import labels
from joiner.controllers.provisioning import provisioner
from joiner.provisioning import static
from joiner.scheduling import partial
from joiner.store.provisioning import Backoff
from tests.support import cluster
from tests.support.cluster import deployment, node_class, one_of, pool


@pytest.fixture(autouse=True)
def _no_time(monkeypatch, memory):
    monkeypatch.setattr(provisioner, "LONGEST_SOLVE_SECONDS", 0)
    monkeypatch.setattr(partial, "_FIRST_PODS", (2, 2))
    monkeypatch.setattr(static, "_FIRST_NODES", 1)
    memory.sweep_seconds = None


def prepare(memory, *manifests):
    memory.apply([node_class(), *manifests])
    memory.invoke("sweep")


def test_passes_go_on_past_pods_that_cannot_run_and_blame_no_other(memory):
    prepare(memory, pool("intel", one_of(labels.ARCH, "amd64")))
    memory.apply([deployment("stuck", replicas=5, nodeSelector={labels.ARCH: "arm64"}), deployment(replicas=5)])

    cluster.await_running(memory, 5, "web")

    told = {name for name, _ in cluster.events(memory, "NoNodeFits")}
    assert told == {each.name for each in cluster.pods(memory, "stuck")}
    used = {each.spec.node_name for each in cluster.pods(memory, "web")}
    assert {each.status.node_name for each in cluster.claims(memory)} == used


def test_passes_end_once_each_pod_has_had_a_turn_and_begin_no_rest(memory):
    prepare(memory, pool("intel", one_of(labels.ARCH, "amd64")))
    memory.apply(deployment("stuck", replicas=5, nodeSelector={labels.ARCH: "arm64"}))
    memory.advance(20)
    invocations = len(memory.lambdas.invocations)

    memory.advance(20)

    assert len(memory.lambdas.invocations) == invocations
    assert len({name for name, _ in cluster.events(memory, "NoNodeFits")}) == 5
    stored = memory.table.get(Backoff)
    assert (stored.fruitless, stored.resume_at) == ("", "")


def test_a_static_pool_reaches_its_size_over_several_passes(memory):
    fixed = pool()
    fixed["spec"]["replicas"] = 3
    prepare(memory, fixed)

    memory.advance(20)

    assert len(cluster.claims(memory)) == 3
    assert not any(labels.PLAN in each.labels for each in cluster.claims(memory))
