"""The pods that a warm function has are those of a list, whatever has happened in between."""

import json
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from joiner.api import clock
from joiner.api.clock import SYSTEM_CLOCK, Deadline
from joiner.api.k8s.pod import Pod
from joiner.kube.client import connect_kubeconfig
from joiner.kube.errors import KubeError, OutOfTime
from joiner.kube.watch import UNFINISHED, PodWatch
from joiner.scheduling.residents import ClusterPods
from tests.support import cluster
from tests.support.fakes import api_server
from tests.support.fakes.api_server import FakeApiServer
from tests.support.fakes.clock import FakeClock
from tests.support.waiting import await_served, until

# No scheduler or controller touches such a pod, so nothing changes between a read and the list that checks it.
SPEC = {"containers": [{"name": "app", "image": "app"}], "schedulerName": "none"}


class Cluster:
    def __init__(self, kube, its_clock):
        self.kube, self.clock, self.watch = kube, its_clock, PodWatch(its_clock)
        self.shim = self.add_shim("shim")

    def add(self, name, namespace="default", spec=SPEC, **metadata):
        return self.kube.create(Pod, {"metadata": {"name": name, "namespace": namespace, **metadata}, "spec": spec})

    def add_shim(self, name):
        return self.add(name, "kube-system", labels={"joiner/shim": "true"})

    def change(self, rng):
        """Names are few, so that they are used again."""
        name, namespace = f"p{rng.randrange(8)}", rng.choice(["default", "kube-system"])
        if (pod := self.kube.get(Pod, name, namespace)) is None:
            self.add(name, namespace, finalizers=rng.choice([[], ["example.com/hold"]]))
        elif pod.deleting:
            self.kube.remove_finalizer(pod, "example.com/hold")
        elif (roll := rng.random()) < 0.3 or pod.finished:
            self.kube.delete(pod)
        elif roll < 0.5:
            self.kube.patch_status(pod, {"phase": rng.choice(["Succeeded", "Failed"])})
        else:
            self.kube.patch(pod, {"metadata": {"labels": {"step": str(rng.randrange(1000))}}})

    def read(self):
        """Returns why the pods were listed, having compared them with a list."""
        pods, why_listed = self.watch.read(self.kube, Deadline.after(60, self.clock))
        listed = ClusterPods.of(self.kube.list(Pod, fields=UNFINISHED))
        assert (pods, pods.by_node, pods.nodeless) == (listed, listed.by_node, listed.nodeless)
        return why_listed


@pytest.fixture
def server():
    return FakeApiServer(FakeClock())


@pytest.fixture
def warm(server):
    found = Cluster(server.connect(), server.objects.clock)
    found.add("first")
    assert [found.read(), found.read()] == ["the function is cold", ""]
    return found


@pytest.mark.parametrize("seed", range(8))
def test_every_read_of_a_changing_cluster_equals_a_list(server, warm, seed):
    rng, watched = random.Random(seed), []
    other = PodWatch(warm.clock)
    for _ in range(40):
        for _ in range(rng.choice([0, 1, 3, 12])):
            warm.change(rng)
        warm.clock.sleep(rng.choice([0, 1, 80]))
        if rng.random() < 0.3:
            other.read(warm.kube, Deadline.after(60, warm.clock))
        if (roll := rng.random()) < 0.1:
            server.watch_cache.restart()
            warm.change(rng)
        server.watch_cache.lag = rng.randint(1, 3) if roll > 0.95 else 0
        watched.append(not warm.read())
        assert not (watched[-1] and (roll < 0.1 or roll > 0.95))
    assert sum(watched) >= 20


def test_a_warm_read_is_one_patch_and_one_watch_and_keeps_what_has_not_changed(server, warm):
    before = warm.watch.read(warm.kube, Deadline.after(60, warm.clock)).pods
    server.reads.clear()
    server.writes.clear()

    after = warm.watch.read(warm.kube, Deadline.after(60, warm.clock)).pods

    assert server.writes == [("PATCH", "/api/v1/namespaces/kube-system/pods/shim")]
    assert ["watch=true" in each for each in server.reads] == [True]
    assert after[0] is before[0]
    assert after[1].annotations != before[1].annotations


def test_a_listed_pod_is_let_go_once_the_watch_has_seen_it_end(warm):
    pods, _ = warm.watch.read(warm.kube, Deadline.after(60, warm.clock))
    (ended,) = (weakref.ref(pod) for pod in pods if pod.name == "first")
    warm.kube.delete(ended())
    del pods

    warm.watch.read(warm.kube, Deadline.after(60, warm.clock))

    assert ended() is None


def test_a_cache_that_lags_is_not_taken_for_a_quiet_cluster(server, warm):
    warm.add("unseen")
    server.watch_cache.lag = 2
    assert "timed out" in warm.read()


def test_an_expired_version_is_a_list_each_time_and_pauses_nothing(warm):
    for _ in range(3):
        for count in range(101):
            warm.clock.sleep(1)
            warm.kube.patch(warm.shim, {"metadata": {"labels": {"count": str(count)}}})
        assert "too old resource version" in warm.read()
    assert warm.read() == ""


@pytest.mark.parametrize(("writes", "why"), [(0, "have not risen"), (9, "another history")])
def test_a_restored_etcd_is_noticed_even_once_its_versions_have_overtaken(warm, writes, why):
    restored = Cluster(FakeApiServer(warm.clock).connect(), warm.clock)
    for number in range(writes):
        restored.add(f"other{number}")
    warm.kube = restored.kube

    assert why in warm.read()
    assert warm.read() == ""


def test_a_restored_etcd_is_noticed_when_another_functions_barrier_has_taken_the_same_version(warm):
    restored = Cluster(FakeApiServer(warm.clock).connect(), warm.clock)
    restored.add("first")
    assert [bool(restored.read()), restored.read()] == [True, ""]
    for each, name in ((warm, "lost"), (restored, "made-since")):
        each.add(name)
        assert each.read() == ""
    warm.kube = restored.kube

    assert "another history" in warm.read()


@pytest.mark.parametrize("method", ["WATCH", "PATCH"])
def test_without_a_right_the_pods_are_listed_and_the_watch_is_tried_less_often(server, warm, method):
    refusal = server.refuse("pods", method)
    server.writes.clear()
    for _ in range(30):
        assert warm.read()
        warm.clock.sleep(60)
    assert len(server.writes) <= 6

    refusal.lift()
    warm.clock.sleep(600)
    assert warm.read() == ""


def test_a_barrier_that_admission_removes_proves_nothing(server, warm, monkeypatch):
    warm.kube.patch(warm.shim, {"metadata": {"labels": {"a": "b"}}})
    warm.add("after-the-shims-last-change")
    monkeypatch.setattr(server.objects, "patch", lambda plural, key, _, **__: server.objects.get(plural, key))
    assert "removed the barrier" in warm.read()


def test_the_watch_goes_on_with_the_shims_next_pod(warm):
    second = warm.add_shim("second")
    warm.kube.delete(warm.shim)
    assert [bool(warm.read()), warm.read()] == [True, ""]

    warm.kube.delete(second)
    assert warm.read()
    assert warm.read() == "the shim has no pod"


def test_a_flood_of_changes_and_an_hour_each_lead_to_a_list(warm):
    for count in range(202):
        warm.kube.patch(warm.shim, {"metadata": {"labels": {"count": str(count)}}})
    assert "more than 200 changes" in warm.read()
    warm.clock.sleep(3600)
    assert "an hour old" in warm.read()


def test_a_pod_that_cannot_be_read_whole_arrives_set_aside(warm):
    warm.add("odd", spec=SPEC | {"containers": [{"name": "app", "resources": {"requests": {"cpu": "plenty"}}}]})
    assert warm.read() == ""
    assert warm.kube.get(Pod, "odd", "default").unreadable


DAMAGE = {
    "no first event": lambda events: events[1:],
    "no barrier": lambda events: events[:-1],
    "out of order": lambda events: [events[0], events[2], events[1], *events[3:]],
    "an error": lambda events: [events[0], {"type": "ERROR", "object": {"code": 500}}, *events[1:]],
    "an unknown type": lambda events: [events[0], events[1] | {"type": "SKIPPED"}, *events[2:]],
    "no event": lambda events: [events[0], "<html>", *events[1:]],
    "no pod": lambda events: [events[0], {"type": "ADDED", "object": {}}, *events[1:]],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_stream_that_is_not_whole_gives_way_to_a_list(warm, monkeypatch, damage):
    warm.add("one")
    warm.add("two")
    whole = api_server._watching
    monkeypatch.setattr(api_server, "_watching", lambda events: whole(damage(events)))
    assert warm.read()


def test_when_the_list_fails_too_no_older_pods_are_returned(server, warm):
    server.refuse("pods", "WATCH", "GET", status=500, times=2)
    with pytest.raises(KubeError):
        warm.read()
    assert warm.read() == "the last list failed"


def test_a_read_that_has_no_time_leaves_the_function_warm(warm):
    with clock.until(Deadline.after(0, warm.clock)), pytest.raises(OutOfTime):
        warm.read()
    assert warm.read() == ""


def test_a_watch_that_the_deadline_ends_leaves_the_function_warm(warm):
    for number in range(20):
        warm.add(f"p{number}")
    with pytest.raises(OutOfTime):
        warm.watch.read(warm.kube, Deadline.after(0, warm.clock))
    assert warm.read() == ""


def test_each_of_several_threads_sees_what_it_wrote_before(warm):
    def write_and_read(number):
        made = warm.add(f"thread{number}")
        pods, why_listed = warm.watch.read(warm.kube, Deadline.after(60, warm.clock))
        return made in pods and not why_listed

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, range(16)))


def test_the_functions_in_memory_list_once_and_then_watch(memory):
    memory.apply([cluster.node_class(), cluster.pool()])
    for number in (1, 2):
        memory.apply([cluster.deployment(f"web{number}", 1, "5")])
        cluster.await_running(memory, number)
    memory.advance(120)
    for function in ("provision", "sweep"):
        assert memory.logs(function).count("Listed the pods") == 1
        assert "Watched the pods" in memory.logs(function)


@pytest.mark.parametrize("settings", [{"mode": "observe"}, {"steering": False}])
def test_a_function_that_may_not_patch_pods_does_not_try(memory, settings):
    memory.tune(**settings)
    memory.apply([cluster.node_class(), cluster.pool()])
    memory.advance(180)
    assert "/pods" not in str(memory.api_server.writes)
    assert "watch=true" not in str(memory.api_server.reads)


@pytest.mark.slow
def test_on_a_real_api_server_through_changes_expiry_and_a_restart(control_plane):
    kube = connect_kubeconfig(control_plane.kubeconfig)
    await_served(kube)
    account = "/api/v1/namespaces/kube-system/serviceaccounts?fieldSelector=metadata.name=default"
    until(lambda: json.loads(kube.request("GET", account))["items"], "the shim's namespace to take pods")
    real, rng = Cluster(kube, SYSTEM_CLOCK), random.Random(0)

    def until_watched():
        """A server that stalls for a second makes a read list, and a second stall would pause the watch."""
        for _ in range(20):
            for _ in range(rng.randrange(12)):
                real.change(rng)
            if not real.read():
                return
            real.watch._paused_until = 0
        raise AssertionError("no read was a watch")

    def first_event(after):
        with suppress(KubeError):
            return json.loads(next(kube.watch(Pod, "", after, Deadline.after(60)), b"null"))

    for _ in range(10):
        until_watched()
    before = kube.get(Pod, "shim", "kube-system").metadata.resource_version
    real.add("before-the-restart")
    control_plane.stop_api_server()
    control_plane.start_api_server()
    await_served(kube)

    assert real.read()
    assert until(lambda: first_event(before), "an answer to a watch")["object"]["code"] == 410
    until_watched()
