"""A pod that is parsed beside a replica is the pod that it would be alone."""

import copy
import json
import random

from joiner.api import labels
from joiner.api.base import ObjectMeta
from joiner.api.k8s.pod import Pod, PodSpec, PodStatus
from joiner.kube.pages import Listing

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}
POD = {
    "metadata": {"name": "web", "namespace": "a", "labels": {"app": "web"}, "ownerReferences": [OWNER]},
    "spec": {"containers": [{"name": "web", "resources": {"requests": {"cpu": "1"}}}], "nodeName": "a"},
    "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
}
STEERING = {"key": labels.RESERVED_TAINT, "value": "claim"}
STAGES = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
ABSENT = object()
CHOICES = {
    ("metadata", "labels"): [{"app": "other"}, {}, None, {"app": 1}],
    ("metadata", "annotations"): [{"a": "\u00e9"}],
    ("metadata", "deletionTimestamp"): ["2026-01-01T00:00:00Z", "never"],
    ("metadata", "ownerReferences"): [[OWNER | {"controller": True}], [OWNER | {"uid": "2"}], []],
    ("spec", "containers"): [[{"resources": {"requests": {"cpu": each}}}] for each in ("2", 2, "lots", None)],
    ("spec", "initContainers"): [[{"restartPolicy": "Always", "ports": [{"hostPort": 80, "hostIP": "::"}]}], None],
    ("spec", "tolerations"): [[STEERING], [STEERING | {"value": "other"}, {"key": "a"}], [{"key": "a"}]],
    ("spec", "affinity"): [None, {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}, {}],
    ("spec", "nodeName"): ["b", None],
    ("spec", "priority"): [1, "2", 0.5],
    ("spec", "resources"): [{"limits": {"cpu": "1"}}, None],
    ("status", "startTime"): ["2026-01-01T00:00:00Z", "0000-01-01T00:00:00Z", None],
    ("spec", "nodeSelector"): [{"a": "b"}],
    ("spec", "overhead"): [{"cpu": "250m"}],
    ("spec", "volumes"): [[{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}, {"name": "token"}]],
    ("status", "containerStatuses"): [[{"name": "web", "allocatedResources": {"cpu": each}}] for each in "12"],
    ("status", "conditions"): [
        [{"type": "example.com/gate", "status": "True"}, {"type": "Ready", "status": "False"}],
        [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
        *([{"type": each, "status": status} for each in STAGES] for status in ("True", "False")),
    ],
}


def listed(*pods):
    listing = Listing(Pod, {}, None)
    listing.add(json.dumps({"metadata": {}, "items": pods}).encode())
    return listing.items


def described(pod):
    return pod, pod.model_dump(exclude_unset=True)


def test_random_replicas_are_read_as_each_would_be_alone():
    rng, pods = random.Random(0), [POD]
    for _ in range(400):
        pods.append(pod := copy.deepcopy(POD if rng.random() < 0.2 else pods[-1]))
        (part, field), values = rng.choice(list(CHOICES.items()))
        if (value := rng.choice([*values, ABSENT])) is ABSENT:
            pod[part].pop(field, None)
        else:
            pod[part][field] = value

    pods[100::50] = [{"metadata": each["metadata"]} for each in pods[100::50]]
    together = listed(*pods)

    assert list(map(described, together)) == [described(*listed(each)) for each in pods]
    assert 0 < sum(bool(each.unreadable) for each in together) < 200


def test_the_parts_of_a_pod_have_no_validator_that_a_replica_would_go_without():
    declared = (each.__pydantic_decorators__ for each in (Pod, ObjectMeta, PodSpec, PodStatus))

    assert [name for each in declared for name in each.model_validators | each.field_validators] == [
        "_with_steering_apart"
    ]
