import json

import pytest

from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.api.records import Disruption, Origin
from joiner.state.hashes import CLASS_HASH, HASH_VERSION, POOL_HASH
from tests.support import cluster
from tests.support.cluster import node_class, pod_budget
from tests.support.scenes import LARGE, await_events, await_gone, current, running, terminated
from tests.support.watcher import CLAIMS, PODS, disrupted, holds, serving, watching


def pool(budget="100%", **more):
    """Each node holds one of `deployment`'s pods, and goes only if it drifts or expires."""
    return cluster.pool(
        "default", LARGE, disruption={"consolidateAfter": "Never", "budgets": [{"nodes": budget}]}, **more
    )


@pytest.mark.slow
def test_a_new_image_rolls_twenty_nodes_within_the_budget_and_the_pods_own(memory):
    old = running(memory, pool("25%"), pod_budget(maxUnavailable=3), replicas=20)
    with watching(memory, CLAIMS, disrupted) as leaving, watching(memory, PODS, serving) as ready:
        memory.cloud.publish_images()
        await_gone(memory, *old, timeout=360)
        cluster.await_running(memory, 20)
    assert (len(old), max(leaving)) == (20, 5)
    assert 17 <= min(ready) < 20
    new = cluster.await_settled(memory)
    assert len(memory.cloud.instances(all=True)) == len(old) + len(new) == 40
    assert {claim.status.image_id for claim in new}.isdisjoint(claim.status.image_id for claim in old)
    assert all(old[0].status.image_id in message for _, message in cluster.events(memory, "Drifted"))


def test_a_changed_tag_replaces_a_node_only_once_its_replacement_is_ready(memory):
    (old,) = running(memory, pool())

    def ready_claims(claims):
        usable = (each for each in claims if "status" in each and "deletionTimestamp" not in each["metadata"])
        return sum(holds(each, "Initialized") for each in usable)

    with watching(memory, CLAIMS, ready_claims) as ready:
        memory.kubelets.boot_seconds = 3
        memory.apply(node_class(tags={"team": "a"}))
        await_gone(memory, old)
    assert min(ready) == 1
    assert [instance.tags["team"] for instance in memory.cloud.instances()] == ["a"]
    assert "EC2NodeClass default has changed: tags" in await_events(memory, "Disrupting")[0][1]


def test_a_replacement_that_fails_undoes_the_disruption(memory):
    (old,) = running(memory, pool())
    (pod,) = cluster.pods(memory)
    memory.cloud.faults.no_capacity()
    memory.apply(node_class(tags={"team": "a"}))

    assert "did not come up" in await_events(memory, "DisruptionUndone")[0][1]
    memory.wait_until(lambda: not Disruption.on(current(memory, old)), what="the mark to go")
    assert [claim.name for claim in cluster.await_settled(memory)] == [old.name]
    assert [node.spec.taints for node in cluster.nodes(memory)] == [()]
    assert ([each.metadata.uid for each in cluster.pods(memory)], terminated(memory)) == ([pod.metadata.uid], set())


def test_a_move_whose_writer_died_before_creating_the_replacement_is_undone(memory):
    (old,) = running(memory, pool())
    mark = Disruption(reason="Drifted", message="old", replacements=("never-made",), deadline="2100-01-01T00:00:00Z")
    memory.kube.patch(old, {"metadata": {"annotations": mark.annotation()}})
    await_events(memory, "DisruptionUndone")
    memory.wait_until(lambda: not cluster.nodes(memory)[0].spec.taints, what="the taint to go")
    assert [each.id for each in memory.cloud.instances(all=True)] == [old.instance_id]


def test_incident_08_an_upgrade_a_failed_discovery_or_a_spelling_replaces_nothing(memory):
    earlier, later, theirs = running(memory, pool(), replicas=3)
    cluster.by_hand(memory, "sweep")
    record = Origin.on(earlier)
    fewer = record.model_copy(update={"node_class": {"role": record.node_class["role"]}}).annotation()
    unknown = {Origin.ANNOTATION: json.dumps({"version": 2})}
    foreign = {POOL_HASH: "123", f"{POOL_HASH}-version": "v3"}
    for obj, annotations in (
        (earlier, fewer),
        (later, unknown),
        (theirs, foreign | {Origin.ANNOTATION: None}),
        (memory.kube.get(NodePool, "default"), foreign),
    ):
        memory.kube.patch(obj, {"metadata": {"annotations": annotations}})

    memory.tune(discovery_cache_seconds=0)
    memory.apply(node_class(securityGroupSelectorTerms=[{"name": "no-such-group"}]))
    memory.invoke("sweep")
    assert not memory.kube.get(EC2NodeClass, "default").ready
    memory.apply(node_class(amiFamily="AL2023", detailedMonitoring=False))
    memory.wait_until(lambda: memory.kube.get(EC2NodeClass, "default").ready, what="the class to be ready")
    memory.invoke("sweep")
    memory.invoke("sweep")
    memory.lambdas.resume()
    memory.advance(120)

    assert not any(claim.status.condition("Drifted") for claim in cluster.claims(memory))
    assert (cluster.events(memory, "Drifted"), len(memory.cloud.instances(all=True))) == ([], 3)
    assert [Origin.on(current(memory, claim)) for claim in (earlier, theirs)] == [record, record]
    assert unknown.items() <= current(memory, later).annotations.items()
    assert memory.kube.get(NodePool, "default").annotations[f"{POOL_HASH}-version"] == HASH_VERSION
    assert memory.kube.get(EC2NodeClass, "default").annotations[f"{CLASS_HASH}-version"] == HASH_VERSION


def test_expiry_drains_at_once_and_graceful_expiry_waits_for_the_budget(sandbox):
    graceful = pool("0", annotations={"joiner/graceful-expiry": "true"}, template={"expireAfter": "1s"})
    (first,) = running(sandbox, graceful)
    assert "budget" in await_events(sandbox, "DisruptionBlocked")[0][1]

    # The replacement expires at once too, so it must not be ready before the budget is closed again.
    cluster.by_hand(sandbox, "lifecycle")
    graceful["spec"]["disruption"]["budgets"] = [{"nodes": "1"}]
    sandbox.apply(graceful)
    assert "it expired at" in await_events(sandbox, "Disrupting")[0][1]
    sandbox.wait_until(lambda: len(cluster.claims(sandbox)) == 2, what="the replacement")
    sandbox.apply(graceful | {"spec": pool("0")["spec"]})
    sandbox.lambdas.resume()
    await_gone(sandbox, first)
    (second,) = cluster.await_settled(sandbox)
    assert cluster.events(sandbox, "Expired") == []

    sandbox.apply(pool("0"))
    await_gone(sandbox, second)
    assert [name for name, _ in cluster.events(sandbox, "Expired")] == [second.name]
