from dataclasses import replace

import pytest

from joiner.api import labels
from joiner.api.base import OwnerReference
from joiner.disruption.review import review
from tests.consolidation.clusters import TUNING, cluster, machine, moves, pod, pool, waiting
from tests.support.builders import daemon_set

OPTED_IN = {"joiner/room-for-daemonsets": "true"}
AGENT = daemon_set(cpu="500m", memory="1Gi")


def agent_for(node, cpu="500m"):
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    made = waiting(pod(f"agent-{node}", cpu, affinity=affinity))
    owner = OwnerReference(api_version="apps/v1", kind="DaemonSet", name="agent", controller=True)
    return made.model_copy(update={"metadata": made.metadata.model_copy(update={"owner_references": (owner,)})})


def verdicts(*, used="2", asked="500m", annotations=OPTED_IN, of="web"):
    machines = [machine(name, "m.small", pod(f"web-{name}", used, of=of)) for name in "ab"]
    pools = [pool(budget="1", after="Never", annotations=annotations)]
    pending = [agent_for(name, asked) for name in "ab"]
    return review(cluster(*machines, pools=pools, pending=pending, daemon_sets=[AGENT]), TUNING)


def test_a_node_without_room_for_a_daemon_is_replaced_within_the_budget():
    found = verdicts()
    assert moves(found) == [(["a"], ["m.medium"])]
    assert (found.approved[0].reason, found.approved[0].message) == (
        "NoRoomForDaemonSet",
        "it has no room for the pod of DaemonSet default/agent",
    )
    assert "budget" in found.refused["b"]


def test_nothing_is_replaced_unless_the_pool_opts_in_and_room_is_what_is_lacking():
    assert moves(verdicts(annotations={})) == []
    assert moves(verdicts(used="1")) == []


def test_a_node_is_kept_if_its_replacement_would_do_no_better_or_a_pod_would_be_lost():
    assert "ask for more than its template" in verdicts(asked="600m").refused["a"]
    assert "has no controller" in verdicts(of="").refused["a"]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [({labels.ARCH: "amd64", labels.INITIALIZED: "true"}, [(["a"], ["m.medium"])]), ({"discovered": "true"}, [])],
)
def test_a_node_is_kept_if_the_daemon_came_for_a_label_that_no_plan_foresees(selector, expected):
    claim, node, pods = machine("a", "m.small", pod("web-a", "2"))
    labelled = node.model_copy(update={"metadata": node.metadata.model_copy(update={"labels": node.labels | selector})})
    snapshot = cluster((claim, labelled, pods), pools=[pool(annotations=OPTED_IN)], pending=[agent_for("a")])
    agent = daemon_set(cpu="500m", memory="1Gi", nodeSelector=selector)
    assert moves(review(replace(snapshot, daemon_sets=[agent]), TUNING)) == expected
