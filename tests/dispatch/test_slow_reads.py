"""A cluster that a cold `provision` cannot read in one invocation."""

from dataclasses import replace

from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.messages import ProvisionHint
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.dispatch import provision
from joiner.kube import client
from joiner.kube.pages import Listing
from tests.support.cluster import pool
from tests.support.launch import class_spec

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


def test_each_try_gets_further_until_the_pod_has_its_claim(memory, monkeypatch):
    ctx = memory.context()
    ctx.kube.create(EC2NodeClass, {"metadata": {"name": "default"}, "spec": class_spec()})
    ctx.kube.create(NodePool, pool())
    for name, node in [*((f"bound-{number}", "elsewhere") for number in range(11)), ("waiting", None)]:
        spec = {"nodeName": node, "containers": [{"name": "app", "image": "app"}]}
        pod = ctx.kube.create(Pod, {"metadata": {"name": name, "namespace": "default"}, "spec": spec})
    ctx.kube.patch_status(pod, UNSCHEDULABLE, locked=False)

    # Parsing a bound pod takes a minute of a clock that only this test moves.
    read, parsed = Listing.read, []

    def read_slowly(listing, data):
        if b'"elsewhere"' in data:
            parsed.append(data)
            memory.clock.sleep(60)
        return read(listing, data)

    monkeypatch.setattr(Listing, "read", read_slowly)
    monkeypatch.setattr(client, "_PAGE_SIZE", 2)

    progress = []
    for _ in range(3):
        hint = ProvisionHint(version=1, kind="provision", first_sent=memory.clock.time())
        provision.handle(replace(ctx, deadline=Deadline.after(240, memory.clock)), hint)
        progress.append((len(parsed), len(ctx.kube.list(NodeClaim))))

    assert progress == [(4, 0), (8, 0), (11, 1)]
    assert sum('"hops":1' in each.body for each in memory.cloud.queues.peek("provisioning")) == 2
