"""Single steps of a claim whose writes lose a race, or get no answer."""

from contextlib import suppress
from dataclasses import replace

import pytest

from joiner.api import labels
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.controllers.node.drain import drain
from joiner.controllers.nodeclaim.initialization import initialize
from joiner.controllers.nodeclaim.registration import register
from joiner.kube.client import Kube
from joiner.kube.errors import Conflict, Unanswered
from tests.support.builders import pod_spec

LONG_AGO = {"status": "True", "reason": "Done", "lastTransitionTime": "2020-01-01T00:00:00Z"}


@pytest.fixture
def ctx(memory):
    return memory.context()


def registered(ctx, name, *stages, **metadata):
    provider_id, ready = f"aws:///us-east-1a/i-{name}", {"conditions": [{"type": "Ready", **LONG_AGO}]}
    node = ctx.kube.create(Node, {"metadata": {"name": name}, "spec": {"providerID": provider_id}, "status": ready})
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    spec = {"nodeClassRef": reference, "requirements": []}
    claim = ctx.kube.create(NodeClaim, {"metadata": {"name": name, **metadata}, "spec": spec})
    conditions = [{"type": stage, **LONG_AGO} for stage in ("Launched", "Registered")]
    status = {"providerID": provider_id, "nodeName": name, "conditions": conditions + list(stages)}
    return ctx.kube.patch_status(claim, status), node


def test_an_instance_is_tagged_once(ctx, memory):
    claim, _ = registered(ctx, "tagged")
    node = ctx.kube.patch(ctx.kube.get(Node, "tagged"), {"spec": {"taints": []}})
    initialize(ctx, claim, node)
    with pytest.raises(Conflict):
        initialize(ctx, claim, node)
    assert len(memory.cloud.calls_to("CreateTags")) == 1


def test_a_forced_drain_is_counted_once(ctx):
    counted = []
    ctx = replace(ctx, metric=lambda name, _: counted.append(name))
    draining = LONG_AGO | {"type": "Drained", "status": "Unknown"}
    metadata = {
        "annotations": {labels.TERMINATION_TIMESTAMP: "2020-01-01T00:00:00Z"},
        "finalizers": [labels.TERMINATION_FINALIZER],
    }
    claim, _ = registered(ctx, "forced", draining, **metadata)
    ctx.kube.create(Pod, {"metadata": {"name": "web", "namespace": "default"}, "spec": pod_spec(nodeName="forced")})
    ctx.kube.delete(claim)
    claim = ctx.kube.get(NodeClaim, "forced")
    for _ in range(2):
        with suppress(Conflict):
            drain(ctx, claim, ctx.kube.get(Node, "forced"))
    assert counted == ["DrainsForced"]


def test_a_node_whose_update_is_never_answered_is_given_up_at_the_timeout(ctx, monkeypatch):
    def request(self, method, path, **more):
        if method == "PATCH" and path.startswith("/api/v1/nodes/"):
            raise Unanswered(0, "timed out")
        return answer(self, method, path, **more)

    claim, _ = registered(ctx, "hung", labels={labels.LAUNCH_ID: "1"})
    claim = ctx.kube.patch_status(claim, {"conditions": [{"type": "Launched", **LONG_AGO}]})
    answer = Kube.request
    monkeypatch.setattr(Kube, "request", request)
    register(ctx, claim)
    assert ctx.kube.get(NodeClaim, "hung") is None


def test_a_patch_that_meets_a_successor_of_the_same_name_is_a_conflict(ctx):
    manifest = {"metadata": {"name": "reborn", "namespace": "default"}, "spec": pod_spec()}
    pod = ctx.kube.create(Pod, manifest)
    ctx.kube.delete(pod, grace_seconds=0)
    ctx.kube.create(Pod, manifest)
    with pytest.raises(Conflict):
        ctx.kube.patch(pod, {"metadata": {"labels": {"for": "the-first"}}})
