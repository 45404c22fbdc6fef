"""A claim whose launch was throttled is cancelled once no pod needs it, and only then."""

import pytest

from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.reservation import Reservation
from joiner.controllers.nodeclaim.launch import launch
from joiner.kube import reads
from joiner.kube.errors import Busy
from tests.support import cluster
from tests.support.cluster import deployment, node_class, pool


def test_a_claim_whose_pods_have_gone_while_ec2_throttled_it_is_not_launched(memory):
    memory.cloud.faults.fail("CreateFleet", "RequestLimitExceeded", times=3)
    memory.apply([node_class(), pool(), deployment(replicas=2, alone=True)])
    memory.advance(1)
    assert len(cluster.claims(memory)) == 2

    cluster.scale(memory, "web", 1)
    cluster.await_running(memory, 1)

    assert len(memory.cloud.instances(all=True)) == len(cluster.claims(memory)) == 1


def throttled_batch(memory):
    cluster.by_hand(memory, "lifecycle", "sweep")
    memory.cloud.faults.fail("CreateFleet", "RequestLimitExceeded", times=1)
    memory.apply([node_class(), pool(), deployment(replicas=3, alone=True)])
    memory.advance(1)
    cluster.by_hand(memory, "provision")
    return cluster.claims(memory)


def throttled_batch_without_a_pod(memory, gone):
    """The two claims that are still needed, and the third."""
    claims = throttled_batch(memory)
    unneeded = claims.pop(gone)
    (seat,) = Reservation.on(unneeded).pods
    memory.kube.delete(memory.kube.get(Pod, seat.name, seat.namespace))
    return [each.name for each in claims], unneeded.name


@pytest.mark.parametrize("gone", [0, 1, 2])
def test_the_retry_of_one_claim_launches_no_other_of_its_batch_whose_pods_have_gone(memory, gone):
    needed, unneeded = throttled_batch_without_a_pod(memory, gone)

    cluster.lifecycle(memory, needed[0])
    cluster.lifecycle(memory, needed[1], unneeded)

    assert len(memory.cloud.instances(all=True)) == 2
    assert {each.name: bool(each.instance_id) for each in cluster.claims(memory)} == dict.fromkeys(needed, True)


def test_an_unneeded_claim_that_cannot_be_deleted_does_not_hold_up_its_batch(memory):
    needed, unneeded = throttled_batch_without_a_pod(memory, 0)
    memory.api_server.refuse("nodeclaims", "DELETE")

    cluster.lifecycle(memory, needed[0])
    cluster.lifecycle(memory, needed[1], unneeded)

    assert sorted(each.instance_id for each in cluster.claims(memory)) == sorted(
        each.id for each in memory.cloud.instances()
    )


def test_a_batch_launches_though_the_pods_cannot_be_listed(memory, monkeypatch):
    def busy(_):
        raise Busy(429, "too many requests")

    first, *_ = throttled_batch(memory)
    monkeypatch.setattr(reads, "unbound_pods", busy)

    launch(memory.context(), first)

    assert len(memory.cloud.instances()) == 3


def test_a_claim_that_another_has_cancelled_has_not_failed(memory):
    needed, unneeded = throttled_batch_without_a_pod(memory, 2)
    read_before = memory.kube.get(NodeClaim, unneeded)
    cluster.lifecycle(memory, needed[0])

    launch(memory.context(), read_before)

    assert [len(cluster.events(memory, each)) for each in ("LaunchCancelled", "LaunchFailed")] == [1, 0]


@pytest.mark.parametrize("stalls_before_listing", [False, True])
def test_a_stalled_retry_deletes_no_claim_that_has_got_its_pod_meanwhile(memory, monkeypatch, stalls_before_listing):
    claims, list_claims = throttled_batch(memory), reads.claims

    def overtaken(*arguments):
        monkeypatch.setattr(reads, "claims", list_claims)
        early = list_claims(*arguments)
        memory.lambdas.resume("lifecycle")
        cluster.lifecycle(memory, *(each.name for each in claims))
        cluster.await_running(memory, 3)
        return list_claims(*arguments) if stalls_before_listing else early

    monkeypatch.setattr(reads, "claims", overtaken)
    launch(memory.context(), claims[0])

    assert [(bool(each.instance_id), each.deleting) for each in cluster.claims(memory)] == [(True, False)] * 3
    assert len(memory.cloud.instances(all=True)) == 3
