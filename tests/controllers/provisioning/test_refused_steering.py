"""A pass asks admission whether its pods can be steered, and plans for kube-scheduler if they cannot."""

import pytest

from joiner.api import labels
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
