"""A node that registered long ago and has never been ready."""

from dataclasses import replace

import pytest

from joiner.api import labels
from joiner.api.k8s.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.pauses import Pause, Pauses
from joiner.controllers.nodeclaim.initialization import initialize

LONG_AGO = {"status": "True", "reason": "Done", "lastTransitionTime": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    ("name", "ours", "paused", "kept"),
    [("ours", True, False, False), ("adopted", False, False, True), ("paused", True, True, True)],
)
def test_it_is_given_up_unless_it_was_karpenters_or_joiner_is_paused(memory, name, ours, paused, kept):
    ctx = replace(memory.context(), pauses=Pauses({None: Pause()} if paused else {}))
    provider_id = f"aws:///us-east-1a/i-{name}"
    node = ctx.kube.create(Node, {"metadata": {"name": name}, "spec": {"providerID": provider_id}})
    metadata = {"name": name, "labels": {labels.LAUNCH_ID: "1"} if ours else {}}
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    claim = ctx.kube.create(NodeClaim, {"metadata": metadata, "spec": {"nodeClassRef": reference, "requirements": []}})
    conditions = [{"type": stage, **LONG_AGO} for stage in ("Launched", "Registered")]
    claim = ctx.kube.patch_status(claim, {"providerID": provider_id, "nodeName": name, "conditions": conditions})

    initialize(ctx, claim, node)

    left = ctx.kube.get(NodeClaim, name)
    assert (left and left.status.condition("Initialized").status) == ("False" if kept else None)
