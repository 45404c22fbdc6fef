"""A pass asks admission whether its pods can be steered, and plans for kube-scheduler if they cannot."""

import pytest

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.controllers.node.steering import would_be_refused
from tests.support import cluster
from tests.support.cluster import deployment, node_class, one_of, pool


def launched(memory, small=12):
    """Four of the smaller type cost least, but a small pod on each of them would strand the large pods."""
    memory.sell("c5.2xlarge", "c5.9xlarge")
    memory.apply([node_class(), deployment("large", 2, cpu="7500m"), deployment("small", small, cpu="1250m")])
    cluster.await_unschedulable(memory, 2 + small)
    memory.apply(pool("default", one_of(labels.INSTANCE_FAMILY, "c5")))
    return sorted(each.instance_type for each in memory.wait_until(memory.cloud.instances))


def test_pods_that_can_be_steered_get_the_cheapest_nodes_and_only_their_tolerations(memory):
    assert launched(memory) == ["c5.2xlarge"] * 4
    assert {len(pod.spec.steered_to) for pod in cluster.await_running(memory, 14)} == {1}


@pytest.mark.parametrize("status", [400, 403, 422, 500, 504])
def test_a_refusal_buys_a_node_on_which_no_pod_is_stranded(memory, status):
    memory.api_server.refuse("pods", "PATCH", status=status)
    assert launched(memory) == ["c5.9xlarge"]
    cluster.await_running(memory, 14)
    assert len(memory.cloud.instances(all=True)) == 1


@pytest.mark.parametrize("status", [404, 409, 429])
def test_a_pod_that_has_gone_or_a_busy_server_is_no_refusal(memory, status):
    memory.api_server.refuse("pods", "PATCH", status=status)
    assert launched(memory) == ["c5.2xlarge"] * 4


def test_a_few_pods_do_not_wait_for_the_question(memory):
    cluster.by_hand(memory, "lifecycle")
    launched(memory, small=7)
    assert not [path for method, path in memory.api_server.writes if method == "PATCH" and "/default/pods/" in path]


def pending(memory, namespace, count, name=None, *, refused=False, **spec):
    if namespace != "default":
        memory.kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    spec |= {"containers": [{"name": "app", "image": "app"}], "schedulerName": "none"}
    kind = {"apiVersion": "v1", "kind": "Pod", "spec": spec}
    metadata = ({"name": f"{name or namespace}-{number}", "namespace": namespace} for number in range(count))
    pods = [Pod.model_validate(memory.kube.apply(kind | {"metadata": each})) for each in metadata]
    for pod in pods if refused else ():
        memory.api_server.refuse("pods", "PATCH", name=pod.name)
    return pods


def test_a_pod_that_tolerates_every_taint_does_not_answer_for_the_others(memory):
    pods = pending(memory, "default", 1, "tolerant", tolerations=[{"operator": "Exists"}])
    assert would_be_refused(memory.context(), pods + pending(memory, "default", 11, refused=True))


@pytest.mark.parametrize(
    ("guarded", "open_", "refused"), [(1, 11, False), (9, 9, False), (7, 5, True), (10, 30, True), (12, 0, True)]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_refusal_in_one_namespace_counts_by_its_pods(memory, guarded, open_, refused, order):
    pods = pending(memory, "guarded", guarded, refused=True) + pending(memory, "open", open_)
    assert would_be_refused(memory.context(), pods[::order]) == refused


def test_an_answer_is_kept_for_its_own_namespace_alone(memory):
    ctx, guarded = memory.context(), pending(memory, "guarded", 10, refused=True)
    open_ = pending(memory, "open", 10)
    before = len(memory.api_server.writes)
    assert [would_be_refused(ctx, pods) for pods in (guarded, open_, guarded, open_)] == [True, False, True, False]
    assert len(memory.api_server.writes) - before == 2


def test_pods_of_many_namespaces_cost_few_dry_runs(memory):
    pods = [pod for number in range(20) for pod in pending(memory, f"team{number}", 1, refused=True)]
    before = len(memory.api_server.writes)
    assert would_be_refused(memory.context(), pods)
    assert len(memory.api_server.writes) - before == 5


def test_a_pod_that_has_gone_does_not_answer_for_the_others(memory):
    (gone,) = pending(memory, "default", 1, "gone")
    memory.kube.delete(gone)
    assert would_be_refused(memory.context(), [gone, *pending(memory, "default", 11, refused=True)])


def test_pods_that_need_no_toleration_are_not_refused_with_their_namespace(memory):
    pods = pending(memory, "default", 30, "tolerant", tolerations=[{"operator": "Exists"}])
    assert not would_be_refused(memory.context(), pods + pending(memory, "default", 1, refused=True))
