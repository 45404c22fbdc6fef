"""Each sample in `events/`, through its real handler."""

import json
import time
from pathlib import Path

import pytest

from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Disruption
from joiner_sandbox.loopback import Reply, Server
from tests.support import cluster
from tests.support.cluster import deployment, node_class, pool

EVENTS = Path(__file__).parents[2] / "events"


def samples(function):
    return sorted(f"{function}/{path.stem}" for path in (EVENTS / function).iterdir())


def run(sandbox, sample, claim=None, url=""):
    """The sample's names and time are replaced with live ones."""
    text = (EVENTS / f"{sample}.json").read_text().replace("http://127.0.0.1:9", url)
    text = text.replace("1798185600.2", str(time.time())).replace("1798185600250", str(int(time.time() * 1000)))
    if claim:
        text = text.replace("default-k7x2mq", claim.name).replace("i-0123456789abcdef0", claim.instance_id)
        text = text.replace("ip-10-0-1-7.ec2.internal", cluster.nodes(sandbox)[0].name)
    reply = sandbox.invoke(sample.partition("/")[0], json.loads(text))
    assert "Records" not in text or reply == {"batchItemFailures": []}
    return claim and sandbox.kube.get(NodeClaim, claim.name)


def pending_pod(sandbox):
    cluster.by_hand(sandbox, "provision", "lifecycle", "sweep")
    sandbox.apply([node_class(), pool(), deployment()])
    cluster.await_unschedulable(sandbox, 1)


def joined_node(sandbox):
    pending_pod(sandbox)
    cluster.provision(sandbox)
    sandbox.wait_until(lambda: cluster.nodes(sandbox), what="a node")
    return cluster.claims(sandbox)[0]


def test_every_function_has_samples():
    functions = {path.stem for path in (EVENTS.parent / "functions/joiner_functions").glob("*.py")}
    assert {path.name for path in EVENTS.iterdir()} == functions - {"__init__", "batches", "wiring"}


@pytest.mark.parametrize("sample", ["provision/pending-pods", "provision/changed-pool"])
def test_a_hint_launches_a_node(sandbox, sample):
    pending_pod(sandbox)
    run(sandbox, sample)
    assert len(sandbox.cloud.instances()) == 1


def test_a_proposal_is_committed_only_once_it_holds(sandbox):
    claim = joined_node(sandbox)
    sandbox.lambdas.resume("lifecycle")
    cluster.await_running(sandbox, 1)
    cluster.await_settled(sandbox)
    cluster.by_hand(sandbox, "lifecycle")
    assert Disruption.on(run(sandbox, "provision/proposed-disruption", claim)) is None

    cluster.scale(sandbox, "web", 0)
    mark = sandbox.wait_until(lambda: Disruption.on(run(sandbox, "provision/proposed-disruption", claim)))
    assert mark.reason == "Empty"


@pytest.mark.parametrize("sample", samples("lifecycle"))
def test_a_change_registers_the_claim(sandbox, sample):
    assert run(sandbox, sample, joined_node(sandbox)).status.is_true("Registered")


@pytest.mark.parametrize("sample", samples("interruption"))
def test_a_notice_retires_only_the_claim_that_it_is_about(sandbox, sample):
    claim = joined_node(sandbox)
    run(sandbox, sample)
    assert not cluster.claims(sandbox)[0].deleting
    assert run(sandbox, sample, claim).deleting == ("rebalance" not in sample)


def test_the_sweeps_schedule_finds_a_pending_pod(sandbox):
    sandbox.stop_shim()
    pending_pod(sandbox)
    sandbox.cloud.queues.purge()
    sandbox.lambdas.resume("provision")
    run(sandbox, "sweep/schedule")
    assert sandbox.wait_until(sandbox.cloud.instances, what="an instance")


def test_the_refresh_schedule_publishes_a_catalogue(sandbox):
    cluster.by_hand(sandbox, "provision", "sweep")
    sandbox.storage.empty_table()
    run(sandbox, "refresh/schedule")
    assert any("catalog" in item["pk"]["S"] for item in sandbox.storage.items())


def test_cloudformation_is_answered_under_one_physical_id(sandbox):
    answers = []
    sandbox.installation.changed = True
    with Server(lambda path, answer: answers.append(answer) or Reply({})) as server:
        server.start()
        for sample in ("install/update", "install/delete", "install/create"):
            run(sandbox, sample, url=server.url)

    assert [(each["Status"], each["PhysicalResourceId"]) for each in answers] == [("SUCCESS", "joiner")] * 3
