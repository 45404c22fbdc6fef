"""Admission refuses what Joiner writes. The claim says so, and every timeout and deadline still holds."""

import re
from pathlib import Path

import pytest
import yaml

from joiner.api import labels, metrics
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.notices import Notice, NoticeKind
from joiner.controllers import interruption
from joiner.kube.errors import Refused
from tests.support import cluster
from tests.support.admission import IS_JOINER, WEBHOOK, dead_webhook, denial, deny, refusing, rule
from tests.support.cluster import deployment, node_class
from tests.support.scenes import await_condition, await_events, await_gone, current, pool, running, state

NODE_UPDATES = rule("UPDATE", "nodes")
NEVER = {"consolidateAfter": "Never"}


def outage(*rules, **more):
    # No server of another test can take this port, as it could a free one.
    return dead_webhook(9, *rules, **more)


def alone_in(name, **spec):
    return deployment(name, nodeSelector={labels.NODE_POOL: name}, **spec)


def launched(sandbox, *pools):
    """The one claim of each pool."""

    def found():
        by_pool = {each.pool_name: each for each in cluster.claims(sandbox) if each.instance_id}
        return by_pool.keys() == set(pools) and [by_pool[name] for name in pools]

    return sandbox.wait_until(found, what="a claim in each pool")


def await_told(sandbox, reason, *objects):
    def found():
        return [text for name, text in cluster.events(sandbox, reason) if name in {each.name for each in objects}]

    return " ".join(sandbox.wait_until(found, what=f"a {reason} event"))


def documented_exemption():
    page = (Path(__file__).parents[3] / "docs/failures.md").read_text()
    return yaml.safe_load(re.search(r"```yaml\n(matchConditions:.*?)```", page, re.DOTALL)[1])["matchConditions"]


def test_a_dead_webhook_is_named_on_the_claim_and_the_node_joins_once_joiner_is_exempt(sandbox):
    with refusing(sandbox, outage, NODE_UPDATES):
        sandbox.apply([node_class(), pool(), deployment()])
        [claim] = launched(sandbox, "default")

        assert WEBHOOK in await_condition(sandbox, claim, "Registered", "WriteRefused").message
        name, message = await_events(sandbox, "WriteRefused")[0]
        assert (name, WEBHOOK in message) == (claim.name, True)
        sandbox.wait_until(lambda: metrics.WRITES_REFUSED in sandbox.logs("lifecycle"), what="the metric")

        sandbox.apply(outage(NODE_UPDATES, conditions=documented_exemption()))
        cluster.await_running(sandbox, 1)
        assert [each.name for each in cluster.await_settled(sandbox)] == [claim.name]


def test_a_node_that_may_not_be_updated_is_terminated_at_the_timeout_unless_it_runs_a_workload(sandbox):
    barred = {"unregistered": labels.REGISTERED, "uninitialized": labels.INITIALIZED}
    own = "object.metadata.labels"
    short_of = (f"({own}['{labels.NODE_POOL}'] == '{name}' && !('{label}' in {own}))" for name, label in barred.items())
    allow = f"!({IS_JOINER}) || (object.kind == 'Node' && ({' || '.join(short_of)}))"
    anywhere = alone_in("busy", tolerations=[{"key": labels.UNREGISTERED_TAINT, "operator": "Exists"}])
    pools = [*(cluster.pool(name, disruption=NEVER) for name in barred), pool("busy")]
    with refusing(sandbox, denial, NODE_UPDATES, allow=allow):
        sandbox.apply([node_class(), *pools, *map(alone_in, barred), anywhere])
        unregistered, uninitialized, busy = launched(sandbox, *barred, "busy")
        for claim, stage in ((unregistered, "Registered"), (uninitialized, "Initialized"), (busy, "Registered")):
            await_condition(sandbox, claim, stage, "WriteRefused")
        cluster.await_running(sandbox, 1, "busy")
        sandbox.kubectl("scale", "deployment", *barred, "--replicas=0")
        sandbox.wait_until(lambda: len(sandbox.kube.list(Pod, "default")) == 1, what="two nodes to be idle")

        sandbox.kubectl("annotate", "nodepools", "--all", "joiner/registration-timeout=1s")

        for claim, reason in ((unregistered, "RegistrationTimedOut"), (uninitialized, "InitializationTimedOut")):
            assert "ValidatingAdmissionPolicy 'guard'" in await_told(sandbox, reason, claim)
        await_gone(sandbox, unregistered, uninitialized)
        assert "Keeping the node" in await_told(sandbox, "RegistrationTimedOut", busy)
        assert not current(sandbox, busy).deleting
    assert [each.name for each in cluster.await_settled(sandbox)] == [busy.name]


def test_a_drain_ends_at_its_deadline_whatever_is_refused(sandbox):
    def only(obj, *what):
        return rule(*what) | {"resourceNames": [obj.name]}

    reasons = {"pods": "DrainBlocked", "nodes": "WriteRefused", "claims": "WriteRefused"}
    pools = [pool(name, template={"terminationGracePeriod": "8s"}) for name in reasons]
    sandbox.apply([node_class(), *pools, *(alone_in(name, terminationGracePeriodSeconds=3) for name in reasons)])
    pod = {each.labels["app"]: each for each in cluster.await_running(sandbox, 3)}
    claim = {each.pool_name: each for each in cluster.await_settled(sandbox)}
    cluster.by_hand(sandbox, "provision")
    rules = [
        only(pod["pods"], "CREATE", "pods/eviction"),
        only(pod["pods"], "DELETE", "pods"),
        only(sandbox.kube.get(Node, claim["nodes"].status.node_name), "UPDATE", "nodes"),
        only(claim["claims"], "UPDATE", "nodeclaims", "nodeclaims/status"),
        only(pod["claims"], "CREATE", "pods/eviction"),
    ]
    with refusing(sandbox, denial, *rules):
        sandbox.kubectl("delete", "nodeclaims", "--all", "--wait=false")

        sandbox.wait_until(lambda: not sandbox.cloud.instances(), what="the instances to go")
        for name, reason in reasons.items():
            assert "Policy 'guard'" in await_told(sandbox, reason, claim[name], pod[name])
    await_gone(sandbox, *claim.values())


def test_pods_are_not_evicted_from_a_node_that_cannot_be_closed_to_their_successors(memory):
    (claim,) = running(memory, pool())
    (pod,) = cluster.pods(memory)
    cluster.by_hand(memory, "lifecycle", "provision")
    deny(memory.api_server, "guard", "PATCH", "nodes")
    memory.kubectl("delete", "nodeclaim", claim.name, "--wait=false")

    for _ in range(2):
        cluster.lifecycle(memory, claim.name)
    assert "Policy 'guard'" in await_condition(memory, claim, "Drained", "Blocked").message
    assert [each.name for each in cluster.pods(memory)] == [pod.name]

    cluster.scale(memory, "web", 0)
    memory.lambdas.resume()
    memory.wait_until(lambda: state(memory, claim.instance_id) == "terminated", what="the empty node to go")


def test_the_notice_of_joiners_own_termination_is_served_though_the_claim_may_not_be_updated(memory):
    (claim,) = running(memory, pool(template={"terminationGracePeriod": "8s"}))
    cluster.by_hand(memory, "provision")
    writes = ("PATCH", "nodeclaims"), ("PATCH", "nodeclaims/status"), ("POST", "pods/eviction")
    for each in writes:
        deny(memory.api_server, "guard", *each)
    memory.kubectl("delete", "nodeclaim", claim.name, "--wait=false")

    memory.wait_until(lambda: state(memory, claim.instance_id) == "terminated", what="the instance to go")
    memory.advance(5)
    assert not memory.errors


@pytest.mark.parametrize(("kind", "deleted"), [(NoticeKind.STOPPED, False), (NoticeKind.SPOT_INTERRUPTION, True)])
def test_a_notice_that_cannot_be_an_echo_fails_if_the_claim_may_not_record_it(memory, kind, deleted):
    (claim,) = running(memory, pool())
    cluster.by_hand(memory, "lifecycle", "provision")
    if deleted:
        memory.kubectl("delete", "nodeclaim", claim.name, "--wait=false")
    deny(memory.api_server, "guard", "PATCH", "nodeclaims")

    with pytest.raises(Refused):
        interruption.handle(memory.lambdas.context(), Notice(kind, claim.instance_id))
