"""What is shared between listed pods, and what is not."""

import json

from joiner.api.k8s.pod import Pod
from joiner.kube.pages import Listing


def listed(*specs):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web"}
    items = [{"metadata": {"name": f"web-{n}", "ownerReferences": [owner]}, "spec": s} for n, s in enumerate(specs)]
    listing = Listing(Pod, {}, None)
    listing.add(json.dumps({"metadata": {}, "items": items}).encode())
    return [pod.spec for pod in listing.items]


def test_only_the_volumes_with_a_claim_are_kept():
    volumes = [
        {"name": "token", "projected": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "scratch", "ephemeral": {}},
    ]

    (spec,) = listed({"volumes": volumes})

    assert [each.name for each in spec.volumes] == ["data", "scratch"]


def test_replicas_share_only_what_is_equal():
    first, second, third = listed(*({"nodeSelector": {"team": team}} for team in "aab"))

    assert first.node_selector is second.node_selector
    assert third.node_selector == {"team": "b"}
