"""What Joiner relies on in the API server."""

import json
import uuid
from datetime import timedelta

import pytest

from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.workloads import PodDisruptionBudget
from joiner.api.nodepool import NodePool
from joiner.api.reservation import reserved_taint
from joiner.kube import client, writes
from joiner.kube.client import path_of
from joiner.kube.errors import Conflict, KubeError, NotFound, Refused
from joiner.kube.writes import evict
from tests.support import admission, cluster
from tests.support.context import install_crds
from tests.support.fakes.api_server import FakeApiServer

HOLD = "example.com/hold"


@pytest.fixture(scope="module")
def real_kube(control_plane):
    return install_crds(control_plane)


@pytest.fixture
def kube(real, clock, request):
    return request.getfixturevalue("real_kube") if real else FakeApiServer(clock).connect()


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:8]}"


def raw(kube, obj):
    return json.loads(kube.request("GET", path_of(obj)))


def new_pool(kube, name, **metadata):
    return kube.create(NodePool, cluster.pool() | {"metadata": {"name": name, **metadata}})


def new_pod(kube, name, app, *, bound=True, ready=None):
    # No such node exists. The controller manager gives each name 40 s before it collects the pods.
    spec = {"nodeName": app if bound else None, "containers": [{"name": "app", "image": "app"}]}
    pod = kube.create(Pod, {"metadata": {"name": name, "namespace": "default", "labels": {"app": app}}, "spec": spec})
    if ready is None:
        return pod
    return kube.patch_status(
        pod, {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}, locked=False
    )


@pytest.fixture
def budget(kube, eventually):
    def create(name, app, healthy, **spec):
        body = {"metadata": {"name": name, "namespace": "default"}, "spec": cluster.pod_budget(app, **spec)["spec"]}
        made = kube.create(PodDisruptionBudget, body)
        wanted = {"observedGeneration": 1, "currentHealthy": healthy}
        eventually(lambda: wanted.items() <= raw(kube, made)["status"].items())

    return create


def test_a_name_is_taken_once_and_a_successor_is_another_object(kube, name):
    first = new_pool(kube, name)
    with pytest.raises(Conflict):
        new_pool(kube, name)
    kube.delete(first)
    with pytest.raises(NotFound):
        kube.patch(first, {"spec": {"weight": 1}})
    second = new_pool(kube, name)

    with pytest.raises(Conflict):
        kube.patch(first, {"spec": {"weight": 1}})
    kube.delete(first)
    assert kube.get(NodePool, name) == second


def test_a_locked_write_needs_the_current_version_which_only_a_change_moves(kube, name):
    pool = new_pool(kube, name)
    assert kube.patch(pool, {}, locked=True) == pool
    changed = kube.patch(pool, {"spec": {"weight": 1}}, locked=True)

    with pytest.raises(Conflict):
        kube.patch(pool, {"spec": {"weight": 2}}, locked=True)
    with pytest.raises(Conflict):
        kube.patch_status(pool, {"nodes": 1})
    with pytest.raises(Conflict):
        kube.delete(pool, locked=True)
    assert kube.get(NodePool, name) == changed


def test_a_patch_merges_maps_replaces_lists_and_removes_nulls(kube, name):
    pool = new_pool(kube, name, labels={"a": "1", "b": "2"}, finalizers=[HOLD])

    pool = kube.patch(pool, {"metadata": {"labels": {"a": None, "c": "3"}, "finalizers": ["example.com/other"]}})

    assert (pool.labels, list(pool.metadata.finalizers)) == ({"b": "2", "c": "3"}, ["example.com/other"])


def test_status_is_written_only_through_its_subresource_and_only_the_spec_has_generations(kube, name):
    pool = kube.create(NodePool, cluster.pool(name) | {"status": {"nodes": 7}})
    pool = kube.patch(pool, {"status": {"nodes": 7}, "metadata": {"labels": {"a": "1"}}})
    assert raw(kube, pool).get("status", {}).get("nodes") != 7

    pool = kube.patch_status(pool, {"nodes": 7})
    assert (raw(kube, pool)["status"]["nodes"], pool.metadata.generation) == (7, 1)
    assert kube.patch(pool, {"spec": {"weight": 1}}).metadata.generation == 2


def test_a_crd_fills_in_its_defaults_and_prunes_what_it_does_not_know(kube, name):
    spec = raw(kube, kube.create(NodePool, cluster.pool(name, colour="red")))["spec"]

    assert "colour" not in spec
    assert spec["template"]["spec"]["expireAfter"] == "720h"


def test_a_finalizer_holds_a_deleted_object_and_no_other_can_be_added(kube, name):
    kube.delete(new_pool(kube, name, finalizers=[HOLD]))
    held = kube.get(NodePool, name)
    assert (held.deleting, held.metadata.generation) == (True, 2)
    with pytest.raises(Refused):
        kube.patch(held, {"metadata": {"finalizers": [HOLD, "example.com/late"]}})

    kube.remove_finalizer(held, HOLD)

    assert kube.get(NodePool, name) is None


@pytest.mark.parametrize(
    ("selector", "found"),
    [("k=1", "a"), ("k!=1", "bc"), ("k", "ab"), ("!k", "c"), ("k in (1,2)", "ab"), ("k notin (2)", "ac")],
)
def test_labels_select_across_pages(kube, name, monkeypatch, selector, found):
    monkeypatch.setattr(client, "_PAGE_SIZE", 1)
    for letter, labels in {"a": {"k": "1"}, "b": {"k": "2"}, "c": {}}.items():
        new_pool(kube, name + letter, labels={"test": name, **labels})

    assert "".join(each.name[-1] for each in kube.list(NodePool, labels=f"{selector},test={name}")) == found


def test_only_some_fields_select(kube, name):
    new_pod(kube, f"{name}-bound", name)
    unbound = new_pod(kube, name, name, bound=False)

    found = kube.list(Pod, labels=f"app={name}", fields="spec.nodeName=,status.phase!=Failed")

    assert [each.name for each in found] == [unbound.name]
    with pytest.raises(KubeError, match="400"):
        kube.list(Pod, fields="spec.priority=0")


def test_a_kind_without_a_crd_is_not_found(kube):
    with pytest.raises(NotFound):
        kube.request("GET", "/apis/example.com/v1/widgets")


def test_a_new_node_is_tainted_as_not_ready(kube, name):
    node = kube.create(Node, {"metadata": {"name": name}})

    assert [each.key for each in node.spec.taints] == ["node.kubernetes.io/not-ready"]


def test_a_policy_that_denies_a_write_is_named_in_the_refusal(real, clock, request, name, eventually):
    if real:
        kube = request.getfixturevalue("real_kube")
        rule = admission.rule("UPDATE", "nodes")
        for each in admission.policy(name, rule, allow=f"object.metadata.name != '{name}'"):
            request.getfixturevalue("control_plane").kubectl("apply", "-f", "-", input=json.dumps(each))
    else:
        kube = (server := FakeApiServer(clock)).connect()
        admission.deny(server, name, "PATCH", "nodes")
    node = kube.create(Node, {"metadata": {"name": name}, "spec": {}})

    def refusal():
        try:
            kube.patch(node, {"metadata": {"labels": {"at": str(clock.time())}}})
        except Refused as error:
            return error

    error = eventually(refusal)
    assert error.status == 422
    assert str(error).endswith(f"ValidatingAdmissionPolicy '{name}' with binding '{name}' denied request: no")


def test_a_bound_pod_has_a_grace_period_that_can_only_shrink(kube, name):
    pod = new_pod(kube, name, name)

    def ends_after(**options):
        kube.delete(pod, **options)
        return kube.get(Pod, name, "default").metadata.deletion_timestamp

    usual = ends_after()
    assert ends_after(grace_seconds=60) == usual
    assert ends_after(grace_seconds=25) == usual - timedelta(seconds=5)
    kube.delete(pod, grace_seconds=0)
    assert kube.get(Pod, name, "default") is None


def test_a_dry_run_of_a_toleration_changes_nothing(kube, name):
    pod = new_pod(kube, name, name, bound=False)
    writes.add_toleration(kube, pod, reserved_taint("tried"), dry_run=True)
    writes.add_toleration(kube, pod, reserved_taint("given"))
    assert kube.get(Pod, name, "default").spec.steered_to == ("given",)
    kube.delete(pod)


def test_an_unbound_pod_goes_at_once(kube, name):
    kube.delete(new_pod(kube, name, name, bound=False))

    assert kube.get(Pod, name, "default") is None


def test_evictions_spend_a_budget_and_then_are_refused(kube, name, budget):
    first, second = (new_pod(kube, name + each, name, ready=True) for each in "ab")
    budget(name, name, 2, minAvailable=1)

    assert evict(kube, first) is None
    assert "violate the pod's disruption budget" in evict(kube, second)
    assert [each.deleting for each in kube.list(Pod, labels=f"app={name}")] == [True, False]


@pytest.mark.parametrize(
    ("ready", "policy", "evicted"),
    [(None, "IfHealthyBudget", True), (False, "IfHealthyBudget", False), (False, "AlwaysAllow", True)],
)
def test_a_spent_budget_lets_go_of_pending_pods_and_may_of_unready_ones(kube, name, budget, ready, policy, evicted):
    pod = new_pod(kube, name, name, ready=ready)
    budget(name, name, 0, minAvailable=1, unhealthyPodEvictionPolicy=policy)

    assert (evict(kube, pod) is None) == evicted
    assert kube.get(Pod, name, "default").deleting == evicted


def test_a_pod_under_two_budgets_cannot_be_evicted(kube, name, budget):
    pod = new_pod(kube, name, name, ready=True)
    for each in "ab":
        budget(name + each, name, 1, minAvailable=0)

    assert "more than one PodDisruptionBudget" in evict(kube, pod)


def test_an_event_that_is_said_twice_is_stored_once(kube, name, clock):
    pool = new_pool(kube, name)
    for _ in range(2):
        writes.publish(kube, pool, name, "Something happened", warning=False, now=clock.now())

    found = json.loads(kube.request("GET", "/api/v1/events", query={"fieldSelector": f"reason={name}"}))
    assert [each["involvedObject"]["name"] for each in found["items"]] == [name]
