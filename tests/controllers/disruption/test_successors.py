"""The successors of a move's pods go to the nodes that were planned for them, and nothing stays closed."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise

import pytest

from joiner.api import labels
from joiner.api.installation import NAMESPACE
from joiner.api.k8s.node import Node, NodeSpec
from joiner.api.k8s.pod import Pod
from joiner.api.moves import CANDIDATE, Candidate, Steering, drain_reservation, has_taint
from joiner.api.nodeclaim import NodeClaim
from joiner.api.pauses import CONFIG_MAP
from joiner.api.records import Disruption
from joiner.api.reservation import Reservation, has_reserved_taint, reserved_taint
from joiner.aws.errors import AwsError
from joiner.controllers.disruption.candidates import mark_candidates
from joiner.controllers.node import reservations
from joiner.controllers.nodepool.status import read_supply
from joiner.kube import reads
from joiner.runtime.cluster import take_snapshot
from joiner_shim.subjects import node_state
from tests.support import cluster, karpenter, plain, scenes
from tests.support.cluster import deployment, node_class, one_of


def empty_nodes(sandbox, count):
    """Each holds seven pods of `run_on`."""
    pool = cluster.pool("default", one_of(labels.INSTANCE_TYPE, "m5.xlarge"), disruption=scenes.NO_VOLUNTARY_MOVES)
    sandbox.apply([node_class(), pool, deployment("first", count, cpu="3")])
    cluster.await_running(sandbox, count, timeout=240)
    claims = cluster.await_settled(sandbox, 240)
    cluster.scale(sandbox, "first", 0)
    sandbox.wait_until(lambda: not sandbox.kube.list(Pod, "default"), what="the nodes to be empty")
    return claims


def run_on(sandbox, claim, app, replicas=1, cpu="500m"):
    """Adds replicas to the Deployment, and returns them."""
    before = {pod.name for pod in cluster.pods(sandbox, app)}
    others = [node for node in cluster.nodes(sandbox) if node.instance_id != claim.instance_id]
    for node in others:
        sandbox.kube.patch(node, {"spec": {"unschedulable": True}})
    sandbox.apply(deployment(app, len(before) + replicas, cpu=cpu))
    pods = cluster.await_running(sandbox, len(before) + replicas, app)
    for node in others:
        sandbox.kube.patch(node, {"spec": {"unschedulable": None}})
    return [pod for pod in pods if pod.name not in before]


def move(sandbox, *leaving, reason="Drifted"):
    """Commits a move of each claim, given with pairs of a pod and the claim that it is planned onto."""
    deadline = cluster.now(sandbox) + timedelta(hours=1)
    for claim, places in leaving:
        nominations = defaultdict(list)
        for pod, to in places:
            nominations[to.name].append(pod.metadata.uid)
        pods = [pod.metadata.uid for pod, _ in places]
        mark = Disruption(reason=reason, message="It is to go", pods=pods, nominations=nominations, deadline=deadline)
        sandbox.kube.patch(claim, {"metadata": {"annotations": mark.annotation()}})
    sandbox.send("lifecycle", {"version": 1, "kind": "lifecycle", "claims": [claim.name for claim, _ in leaving]})


def hosts(sandbox, app):
    names = {claim.status.node_name: claim.name for claim in cluster.claims(sandbox)}
    return Counter(names.get(pod.spec.node_name) for pod in cluster.pods(sandbox, app))


def reserved(sandbox):
    return [node.name for node in cluster.nodes(sandbox) if has_reserved_taint(node)]


def reservations_seen(memory):
    """Gets the number of reserved nodes after each write to any."""
    seen = []
    taints = lambda node: [each["key"] for each in node["spec"].get("taints", ())]  # noqa: E731
    memory.watch("/api/v1/nodes", lambda nodes: sum(labels.RESERVED_TAINT in taints(each) for each in nodes), seen)
    return seen


def times_reserved(seen):
    return sum(not before and bool(after) for before, after in pairwise(seen))


def finished(sandbox, pods, *leaving):
    scenes.await_gone(sandbox, *leaving)
    cluster.await_running(sandbox, pods)
    return cluster.await_settled(sandbox)


@pytest.fixture
def scene(memory):
    """Two pods are to leave `old` for `busy`, though kube-scheduler would choose `empty`."""
    old, busy, empty = empty_nodes(memory, 3)
    run_on(memory, busy, "resident", 4)
    return old, busy, empty, [(pod, busy) for pod in run_on(memory, old, "web", 2)]


def test_kube_scheduler_binds_each_successor_to_its_planned_node_and_not_to_the_emptiest(sandbox):
    old, one, two, _ = empty_nodes(sandbox, 4)
    web = run_on(sandbox, old, "web", 3)
    cluster.by_hand(sandbox, "lifecycle", "sweep")
    move(sandbox, (old, zip(web, (one, one, two), strict=True)))

    def steering():
        cluster.lifecycle(sandbox, old.name)
        return Steering.on(scenes.current(sandbox, old))

    def tried():
        new = [pod for pod in cluster.pods(sandbox) if pod.name not in {each.name for each in web}]
        return len(new) == 3 and all(pod.spec.node_name or not pod.spec.steered_to for pod in new)

    # However slow the machine, the time for steering must not run out.
    record = sandbox.wait_until(steering).model_copy(update={"deadline": cluster.now(sandbox) + timedelta(hours=1)})
    sandbox.kube.patch(old, {"metadata": {"annotations": record.annotation()}})
    sandbox.wait_until(tried, what="the successors")
    cluster.lifecycle(sandbox, old.name)
    cluster.await_running(sandbox, 3)
    assert hosts(sandbox, "web") == {one.name: 2, two.name: 1}
    sandbox.lambdas.resume("lifecycle")
    assert len(finished(sandbox, 3, old)) == 3


def test_drains_that_overlap_send_each_successor_to_its_own_node(memory):
    first, second, busy, other, empty = empty_nodes(memory, 5)
    run_on(memory, busy, "resident", 3)
    web, api = run_on(memory, first, "web", 2), run_on(memory, first, "api")
    more = run_on(memory, second, "web", 2)
    move(
        memory,
        (first, [(web[0], busy), (web[1], busy), (api[0], other)]),
        (second, zip(more, (busy, other), strict=True)),
    )

    staying = finished(memory, 8, first, second)
    assert {each.name for each in staying} == {busy.name, other.name, empty.name}
    assert (hosts(memory, "web"), hosts(memory, "api")) == ({busy.name: 3, other.name: 1}, {other.name: 1})
    assert [len(pod.spec.steered_to) for pod in cluster.pods(memory, "web")] == [1] * 4


def test_reserving_a_node_for_a_drain_sends_its_own_claim_no_hint():
    def state(*taints):
        return node_state(
            {"metadata": {"labels": {labels.NODE_POOL: "a"}}, "spec": {"taints": [t.wire() for t in taints]}}
        )

    node = plain.node("a").model_copy(update={"spec": NodeSpec(provider_id="aws:///us-east-1a/i-0123456789abcdef0")})
    assert state() == state(drain_reservation(node)) != state(reserved_taint("a"))


def test_with_steering_off_no_node_is_reserved(memory, scene):
    old, _, empty, places = scene
    memory.tune(steering=False)
    seen = reservations_seen(memory)
    move(memory, (old, places))
    finished(memory, 6, old)
    assert hosts(memory, "web") == {empty.name: 2}
    assert not any(seen)


def test_with_steering_off_a_consolidation_gives_the_large_pod_the_first_choice(memory):
    old, roomy, busy = empty_nodes(memory, 3)
    [large], [small] = run_on(memory, old, "large", cpu="3"), run_on(memory, old, "api", cpu="800m")
    run_on(memory, roomy, "near", cpu="500m")
    run_on(memory, busy, "far", cpu="2")
    memory.tune(steering=False)
    move(memory, (old, [(large, roomy), (small, busy)]), reason="Underutilized")
    memory.advance(30)
    assert (hosts(memory, "large"), hosts(memory, "api")) == ({roomy.name: 1}, {busy.name: 1})


def test_a_pod_that_arrives_meanwhile_waits_for_no_sweep_and_gets_no_node(memory, scene):
    old, busy, _, places = scene
    move(memory, (old, places))
    memory.wait_until(lambda: len(reserved(memory)) == 2)
    memory.sweep_seconds = None
    memory.apply(deployment("other", cpu="3"))
    assert len(finished(memory, 7, old)) == 2
    assert hosts(memory, "web") == {busy.name: 2}
    assert len(memory.cloud.instances(all=True)) == 3


def test_no_node_is_bought_for_successors_that_fit_only_as_planned(memory):
    old, one, two = empty_nodes(memory, 3)
    for claim in (one, two):
        run_on(memory, claim, "resident", cpu="2100m")
    # Largest first onto the first node with room, the last of these would be left over.
    sizes = {"a": ("850m", one), "b": ("680m", two), "c": ("510m", one), "d": ("510m", two)}
    sizes |= {"e": ("510m", two), "f": ("340m", one)}
    move(memory, (old, [(run_on(memory, old, app, cpu=cpu)[0], to) for app, (cpu, to) in sizes.items()]))
    finished(memory, 8, old)
    assert {app: hosts(memory, app) for app in sizes} == {app: {to.name: 1} for app, (_, to) in sizes.items()}
    assert len(memory.cloud.instances(all=True)) == 3


def test_a_successor_whose_room_has_been_taken_goes_to_a_node_that_stays(memory):
    old, busy, fuller, later = empty_nodes(memory, 4)
    (pod,) = run_on(memory, old, "web")
    run_on(memory, busy, "resident", 7)
    run_on(memory, fuller, "resident", 5)
    memory.sweep_seconds = None
    mark(memory, later)
    move(memory, (old, [(pod, busy)]))
    finished(memory, 13, old)
    assert hosts(memory, "web") == {fuller.name: 1}


def test_a_budget_that_stalls_the_drain_keeps_no_node_reserved(memory, scene):
    old, busy, _, places = scene
    memory.apply(cluster.pod_budget(minAvailable=2))
    seen = reservations_seen(memory)
    move(memory, (old, places))
    scenes.await_events(memory, "DrainBlocked")
    memory.advance(60)
    assert not any(seen)

    memory.apply(cluster.pod_budget(minAvailable=1))
    finished(memory, 6, old)
    assert hosts(memory, "web") == {busy.name: 2}
    assert times_reserved(seen) == 2


def test_nodes_are_not_reserved_over_and_over_for_evictions_that_are_denied(memory, scene):
    old, _, _, places = scene
    refusal, seen = memory.api_server.refuse("pods/eviction"), reservations_seen(memory)
    move(memory, (old, places))
    memory.advance(120)
    assert (times_reserved(seen), reserved(memory)) == (3, [])
    refusal.lift()
    finished(memory, 6, old)


@pytest.mark.parametrize("refused", ["pods", "nodes"])
def test_a_refused_patch_leaves_the_successors_to_kube_scheduler(memory, scene, refused):
    old, _, empty, places = scene
    memory.api_server.refuse(refused, "PATCH", name=empty.status.node_name if refused == "nodes" else None)
    move(memory, (old, places))
    finished(memory, 6, old)
    assert [name for name, _ in cluster.events(memory, "SteeringRefused")] == [old.name]
    assert len(memory.cloud.instances(all=True)) == 3


def test_no_more_successors_are_patched_once_one_has_been_refused(memory):
    old, busy, _ = empty_nodes(memory, 3)
    pods = run_on(memory, old, "web", 20, cpu="100m")
    memory.api_server.refuse("pods", "PATCH")
    memory.api_server.writes.clear()
    move(memory, (old, [(pod, busy) for pod in pods]))
    finished(memory, 20, old)
    # One for each thread at the most.
    assert 1 <= sum(method == "PATCH" and "/default/pods/" in path for method, path in memory.api_server.writes) <= 8


def pause(memory):
    metadata = {"name": CONFIG_MAP, "namespace": NAMESPACE}
    memory.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"cluster": "{}"}})


@pytest.mark.parametrize("cause", ["pause", "hand-back", "steering off", "dead function", "lost claim"])
def test_whatever_ends_the_steering_opens_the_nodes(memory, scene, cause):
    old, _, _, places = scene
    move(memory, (old, places))
    memory.wait_until(lambda: len(reserved(memory)) == 2 and hosts(memory, "web") == {None: 2})
    memory.sweep_seconds = None
    match cause:
        case "pause":
            pause(memory)
        case "hand-back":
            karpenter.start(memory)
        case "steering off":
            memory.tune(steering=False)
        case "dead function":
            memory.lambdas.pause("lifecycle")
            memory.invoke("sweep")
            assert len(reserved(memory)) == 2
            memory.advance(20)
            memory.invoke("sweep")
        case "lost claim":
            memory.kube.patch(old, {"metadata": {"finalizers": None}})
            memory.invoke("sweep")
    memory.lambdas.make_cold()
    memory.advance(1)
    assert reserved(memory) == []
    assert [pod.spec.steered_to for pod in cluster.await_running(memory, 2, "web")] == [(), ()]


def test_the_nodes_open_without_a_sweep_if_the_invocation_that_reserved_them_dies(memory, scene, monkeypatch):
    class Killed(BaseException):
        pass

    def die(*_):
        raise Killed

    old, _, _, places = scene
    memory.sweep_seconds = None
    memory.stop_shim()
    move(memory, (old, places))
    with monkeypatch.context() as patched:
        patched.setattr("joiner.controllers.node.drain.evict", die)
        with pytest.raises(Killed):
            memory.advance(10)
    assert len(reserved(memory)) == 2
    memory.advance((Steering.on(scenes.current(memory, old)).deadline - memory.clock.now()).total_seconds() + 1)
    assert reserved(memory) == []
    finished(memory, 6, old)


def test_a_surges_new_pod_is_steered_too(memory, scene):
    old, busy, _, places = scene
    memory.tune(surge=True)
    memory.kubectl("annotate", "deployment", "web", "joiner/surge=true")
    move(memory, (old, places))
    finished(memory, 6, old)
    assert len(cluster.events(memory, "Surging")) == 1
    assert hosts(memory, "web") == {busy.name: 2}


def test_a_replacement_is_kept_for_the_successors_that_it_was_launched_for(memory):
    (old,) = empty_nodes(memory, 1)
    run_on(memory, old, "web", 7)
    memory.apply(node_class(userData="#!/bin/bash\ntrue"))
    memory.wait_until(lambda: Disruption.on(scenes.current(memory, old)))
    (new,) = Disruption.on(scenes.current(memory, old)).replacements
    memory.lambdas.pause("provision")
    memory.apply(deployment("other", cpu="2"))
    scenes.await_gone(memory, old)
    cluster.await_running(memory, 7, "web")
    assert (hosts(memory, "web"), reserved(memory)) == ({new: 7}, [])


def test_the_last_drain_opens_the_replacement_of_a_claim_that_has_gone_meanwhile(memory, scene):
    old, _, replacement, places = scene
    now = cluster.now(memory)
    left = Reservation(successors_of=("evicted",), ready=now, deadline=now + timedelta(hours=1))
    memory.kube.patch(replacement, {"metadata": left.metadata()})
    cluster.lifecycle(memory, replacement.name)
    assert reserved(memory) == [replacement.status.node_name]

    move(memory, (old, places))
    scenes.await_gone(memory, old)

    assert reserved(memory) == []


@pytest.mark.parametrize("awaited", [False, True])
def test_the_sweep_opens_a_replacement_that_no_move_names_any_more(memory, scene, awaited):
    old, _, replacement, places = scene
    cluster.by_hand(memory, "lifecycle", "sweep")
    now = cluster.now(memory)
    left = Reservation(successors_of=("evicted",), ready=now, deadline=now + timedelta(hours=1))
    memory.kube.patch(replacement, {"metadata": left.metadata()})
    cluster.lifecycle(memory, replacement.name)
    if awaited:
        move(memory, (old, [(pod, replacement) for pod, _ in places]))

    memory.invoke("sweep")

    assert reserved(memory) == [replacement.status.node_name] * awaited


def test_the_sweep_lifts_a_stray_taint_though_it_cannot_wake_a_replacement(memory, scene, monkeypatch):
    def fail(*_):
        raise AwsError("InternalError", "the queue is down")

    _, busy, replacement, _ = scene
    cluster.by_hand(memory, "lifecycle", "sweep")
    ctx, now = memory.context(), cluster.now(memory)
    memory.kube.patch(replacement, {"metadata": Reservation(successors_of=("evicted",), ready=now).metadata()})
    reservations.reserve(ctx, {busy.name: memory.kube.get(Node, busy.status.node_name)})
    assert reserved(memory) == [busy.status.node_name]
    monkeypatch.setattr(reservations, "wake_lifecycle", fail)

    with pytest.raises(AwsError):
        reservations.lift_strays(ctx, take_snapshot(ctx, read_supply(ctx), reads.claims(ctx.kube)))

    assert reserved(memory) == []


def mark(memory, *claims):
    ctx = memory.context()
    mark_candidates(ctx, take_snapshot(ctx, read_supply(ctx), reads.claims(ctx.kube)), {each.name for each in claims})


def marked(memory, claim):
    node, current = memory.kube.get(Node, claim.status.node_name), memory.kube.get(NodeClaim, claim.name)
    return has_taint(node, CANDIDATE), Candidate.ANNOTATION in current.annotations


def test_new_pods_take_a_node_that_goes_later_only_when_the_others_are_full(memory):
    later, staying = empty_nodes(memory, 2)
    memory.sweep_seconds = None
    mark(memory, later)
    memory.apply(deployment("web", 9, cpu="500m"))
    cluster.await_running(memory, 9)
    assert hosts(memory, "web") == {staying.name: 7, later.name: 2}


@pytest.mark.parametrize("cause", ["no longer chosen", "deadline", "pause", "steering off", "hand-back"])
def test_a_node_that_is_not_to_go_after_all_loses_its_mark(memory, cause, monkeypatch):
    (claim,) = empty_nodes(memory, 1)
    # As when the search fails in each sweep.
    monkeypatch.setattr("joiner.controllers.disruption.controller.catalog_published", lambda _: False)
    mark(memory, claim)
    memory.invoke("sweep")
    assert marked(memory, claim) == (True, True)
    match cause:
        case "no longer chosen":
            mark(memory)
        case "deadline":
            memory.clock.sleep(600)
        case "pause":
            pause(memory)
        case "steering off":
            memory.tune(steering=False)
        case "hand-back":
            karpenter.start(memory)
    memory.lambdas.make_cold()
    memory.invoke("sweep")
    assert marked(memory, claim) == (False, False)
