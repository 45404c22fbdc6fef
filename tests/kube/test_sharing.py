"""What is shared between listed objects, and what is not."""

import json

import pytest

from joiner.api.k8s.node import Node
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


def test_a_changed_copy_of_a_node_leaves_the_others_as_they_were():
    items = [{"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready"}]}} for name in "ab"]
    listing = Listing(Node, {}, None)
    listing.add(json.dumps({"metadata": {}, "items": items}).encode())
    first, second = (node.status.conditions[0] for node in listing.items)

    assert first.model_copy(update={"status": "True"}).model_fields_set == {"type", "status"}
    assert first.model_fields_set is second.model_fields_set
    assert second.model_fields_set == {"type"}


def node(version="1", heartbeat="00:00", ready="True", spec=None, **metadata):
    condition = {"type": "Ready", "status": ready, "lastHeartbeatTime": f"2026-01-01T{heartbeat}:00Z"}
    metadata = {"name": "a", "uid": "1", "resourceVersion": version} | metadata
    return json.dumps({"metadata": metadata, "spec": spec or {}, "status": {"conditions": [condition]}}).encode()


def test_a_heartbeat_changes_only_the_version_of_a_node():
    before, after = map(Listing(Node, {}, None).read, (node(), node("2", heartbeat="00:05")))

    assert after.status is before.status
    assert (before, after) == (Node.model_validate_json(node()), Node.model_validate_json(node("2")))


@pytest.mark.parametrize(
    "change",
    [
        {"ready": "False"},
        {"spec": {"unschedulable": True}},
        {"uid": "2"},
        {"labels": {"a": "b"}},
        {"annotations": {"a": "b"}},
        {"deletionTimestamp": "2026-01-01T00:00:00Z"},
        {"version": "opaque"},
    ],
)
def test_any_other_change_to_a_node_shows(change):
    before, after = map(Listing(Node, {}, None).read, (node(), node(**change)))

    assert before != after == Node.model_validate_json(node(**change))
