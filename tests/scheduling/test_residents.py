"""What is kept for a node's pods never outlives a change to them."""

import random

import pytest

from joiner.api.k8s.pod import Pod
from joiner.scheduling.problem import ExistingNode
from joiner.scheduling.residents import ClusterPods


def pod(name, node, cpu=1, phase="Running"):
    metadata = {"name": name, "namespace": "default", "uid": f"{name} {cpu}", "labels": {"size": str(cpu)}}
    spec = {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": str(cpu)}}}]}
    return Pod.model_validate({"metadata": metadata, "spec": spec, "status": {"phase": phase}})


def as_scheduled(pods):
    nodes = (ExistingNode(name, {}, (), {"cpu": 64000}, own) for name, own in pods.by_node.items())
    return {each.name: (each.free, each.identities, each.residents_by_label) for each in nodes}


@pytest.mark.parametrize("seed", range(5))
def test_pods_that_follow_changes_equal_pods_that_are_read_afresh(seed):
    rng, truth, kept = random.Random(seed), {}, ClusterPods.by_key([])
    for _ in range(60):
        changes = {}
        for name in (f"p{number}" for number in rng.sample(range(14), rng.randrange(5))):
            new = pod(
                name, rng.choice(["", "a", "b", "c"]), rng.randint(1, 3), rng.choice(["Running"] * 5 + ["Failed"])
            )
            changes[new.key] = new if rng.random() < 0.7 else None
        earlier, said = kept, (list(kept), as_scheduled(kept))
        truth, kept = truth | changes, kept.after(changes)

        fresh = ClusterPods.by_key(filter(None, truth.values()))
        assert (kept, kept.by_node, kept.nodeless) == (fresh, fresh.by_node, fresh.nodeless)
        assert as_scheduled(kept) == as_scheduled(fresh)
        assert (earlier, as_scheduled(earlier)) == said


def test_only_a_node_whose_pods_have_changed_is_looked_at_again():
    looked_at = []

    def look(pods):
        looked_at.extend(each.name for each in pods)

    pods = ClusterPods.by_key([pod("same", "a"), pod("stays", "b"), pod("goes", "b"), pod("waits", "")])
    list(pods.each(look))
    looked_at.clear()

    list(pods.after({"default/goes": None}).each(look))

    assert looked_at == ["stays"]
