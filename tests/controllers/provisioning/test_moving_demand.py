"""Pods that trickle in, and pods that are gone before their node has come."""

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from tests.support import cluster
from tests.support.builders import pod_spec
from tests.support.cluster import deployment, node_class, one_of, pool

M5 = one_of(labels.INSTANCE_FAMILY, "m5")


def launched(memory):
    return [each.instance_type for each in memory.cloud.instances(all=True)]


def ramp(memory, replicas, steps, *manifests, **spec):
    """From so many replicas, with 4 more every 15 s."""
    memory.apply([node_class(), *(manifests or [pool("default", M5)]), deployment(replicas=replicas, **spec)])
    cluster.await_running(memory, replicas)
    memory.advance(30)
    for step in range(1, steps + 1):
        cluster.scale(memory, "web", replicas + 4 * step)
        memory.advance(15)


def test_a_ramp_gets_few_large_nodes_whose_events_say_what_the_room_is_for(memory):
    ramp(memory, 10, 8, cpu="400m")

    cluster.await_running(memory, 42)
    # The first pods get two nodes. Each step alone would fill an m5.large, but only the first is taken for a batch.
    first, *later = launched(memory)[2:]
    assert first == "m5.large"
    assert 0 < len(later) <= 4
    assert "m5.large" not in later
    assert any("that rising demand is expected to bring" in why for _, why in cluster.events(memory, "Planned"))


def test_once_a_ramp_has_ended_a_lone_pod_gets_the_cheapest_node_at_once(memory):
    ramp(memory, 10, 5, cpu="400m")
    memory.advance(60)
    before = launched(memory)

    # Or it could take room that was bought ahead.
    for node in cluster.nodes(memory):
        memory.kubectl("cordon", node.name)
    memory.apply(deployment("lone"))
    memory.advance()

    assert launched(memory)[len(before) :] == ["m5.large"]


def test_room_that_was_bought_ahead_is_kept_while_pods_keep_coming_and_then_given_back(memory):
    budget = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    ramp(memory, 10, 2, pool("default", M5, disruption=budget), cpu="400m")
    roomy = memory.cloud.instances()[-1]
    assert roomy.instance_type != "m5.large"

    cluster.scale(memory, "web", 0)
    memory.advance(40)
    memory.apply(deployment("late", cpu="10m"))
    memory.advance(40)
    memory.invoke("sweep")
    memory.advance(20)
    assert roomy.state == "running"
    assert any("rising demand" in why for _, why in cluster.events(memory, "DisruptionBlocked"))

    memory.wait_until(lambda: roomy.state != "running", what="the unused node to go")


def test_the_room_on_a_booting_node_is_used_again_once_its_pods_have_gone(memory):
    memory.kubelets.boot_seconds = 60
    memory.apply([node_class(), pool("default", one_of(labels.INSTANCE_TYPE, "m5.large"))])
    alive = []
    for number in range(20):
        if alive[2:]:
            memory.kube.delete(alive.pop(0))
        metadata = {"name": f"job-{number}", "namespace": "default"}
        alive.append(memory.kube.create(Pod, {"metadata": metadata, "spec": pod_spec("600m", "100Mi")}))
        memory.advance(2)

    cluster.await_running(memory, 3)
    assert launched(memory) == ["m5.large"]
