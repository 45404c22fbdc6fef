"""The right to patch pods and the policy that limits it, on a real API server."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from joiner.api import admission
from joiner.api.k8s.pod import Pod
from joiner.api.surge import Deployment, Detached
from joiner.controllers.install import InstallFailed, Wanted, install, uninstall
from joiner.controllers.node.steering import would_be_refused
from joiner.disruption import surge
from joiner.kube.client import Kube, connect_kubeconfig, path_of
from joiner.kube.connection import through_kubeconfig
from joiner.kube.errors import NotFound, Refused
from joiner.runtime.context import Cache
from joiner_cli.operate.doctor.pod_patches import pod_patches
from joiner_cli.operate.doctor.target import NotApplicable

OURS = {"key": "joiner/reserved", "operator": "Equal", "value": "default-a", "effect": "NoSchedule"}
BORN_WITH = {"key": "team", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}
# Not a controller, and of a kind that the garbage collector does not know, so that it leaves the pod alone.
KEEPER = {"apiVersion": "example.com/v1", "kind": "Keeper", "name": "keeper", "uid": "1", "blockOwnerDeletion": False}
HASH = {"pod-template-hash": "abc"}


def tolerating(*added):
    return lambda pod: {"spec": {"tolerations": [*pod["spec"]["tolerations"], *added]}}


def fixed(**changes):
    return lambda _: changes


def sooner(pod):
    return {"spec": {"tolerations": [each | {"tolerationSeconds": 1} for each in pod["spec"]["tolerations"]]}}


def detaching(pod, **more):
    pod = Pod.model_validate(pod)
    deployment = Deployment.model_validate({"metadata": {"name": "web", "uid": "2"}})
    metadata = surge.detaching(pod, pod.controller, deployment, pod.metadata.creation_timestamp)["metadata"]
    return {"metadata": metadata | {key: each(metadata.get(key)) for key, each in more.items()}}


def detaching_and(**more):
    return lambda pod: detaching(pod, **more)


def giving_back(pod):
    pod = Pod.model_validate(pod)
    return surge.reattaching(pod, Detached.on(pod))


# Kubernetes allows each of these.
NEVER = {
    "every taint": tolerating({"operator": "Exists"}),
    "every reservation": tolerating({"key": OURS["key"], "operator": "Exists", "effect": "NoSchedule"}),
    "every effect": tolerating(OURS | {"effect": ""}),
    "another key": tolerating(OURS | {"key": "team"}),
    "another beside ours": tolerating(OURS, OURS | {"key": "team"}),
    "tolerationSeconds": sooner,
    "image": lambda pod: {"spec": {"containers": [pod["spec"]["containers"][0] | {"image": "other"}]}},
    "deadline": fixed(spec={"activeDeadlineSeconds": 1000}),
    "new label": fixed(metadata={"labels": {"a": "b"}}),
    "lost label": fixed(metadata={"labels": {"app": None}}),
    "no labels": fixed(metadata={"labels": None}),
    "the hash alone": fixed(metadata={"labels": {"pod-template-hash": None}}),
    "annotation": fixed(metadata={"annotations": {"a": "b"}}),
    "the barrier": fixed(metadata={"annotations": {"joiner/watch-barrier": "1"}}),
    "the record alone": fixed(metadata={"annotations": {"joiner/detached": "{}"}}),
    "finalizer": fixed(metadata={"finalizers": ["example.com/stay"]}),
    "the owners alone": fixed(metadata={"ownerReferences": [KEEPER]}),
    "a label while detaching": detaching_and(labels=lambda given: given | {"app": "other"}),
    "an annotation while detaching": detaching_and(annotations=lambda given: given | {"a": "b"}),
    "an owner while detaching": detaching_and(ownerReferences=lambda given: given[1:]),
}


class Cluster:
    """It stands between `install` and the API server, to note the writes and to hide what an `old` server lacks."""

    def __init__(self, ctx, plane):
        self.kube, self.writes, self.old = connect_kubeconfig(plane.kubeconfig), [], False
        self.ctx = replace(ctx, connect=lambda _: self)
        admin = through_kubeconfig(plane.kubeconfig, None)
        identity = {"Impersonate-User": "joiner:lifecycle", "Impersonate-Group": "joiner:controllers"}
        self.joiner = Kube(replace(admin, credentials=lambda renew: admin.credentials(renew) | identity))

    def request(self, method, path, **options):
        if self.old and "validatingadmissionpolic" in path:
            raise NotFound(404, "the server could not find the requested resource")
        if method == "DELETE":
            self.writes.append(path.split("/")[-2])
        return self.kube.request(method, path, **options)

    def apply(self, manifest):
        self.writes.append(manifest["kind"])
        return self.kube.apply(manifest)

    def deploy(self, *on, mode="active"):
        self.writes.clear()
        install(self.ctx, {}, Wanted(Shim=False, Mode=mode, **dict.fromkeys(on, True)), ())

    def doctor(self, *on):
        variables = {"JOINER_MODE": "active"} | {f"JOINER_{each.upper()}": "true" for each in on}
        target = SimpleNamespace(kube=self, variables=variables, observing=False)
        return " ".join(each.problem for each in pod_patches(target))

    def has_policy(self):
        return [
            bool(json.loads(self.kube.request("GET", each))["items"])
            for each in (admission.POLICIES, admission.BINDINGS)
        ]

    def shim(self, name, namespace="kube-system", labelled=True):
        metadata = {"name": name, "namespace": namespace, "labels": {"joiner/shim": "true"} if labelled else {}}
        spec = {"containers": [{"name": "shim", "image": "shim"}], "schedulerName": "none"}
        return self.kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def pod(self, name, **spec):
        self.kube.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})
        spec = {"containers": [{"name": "main", "image": "web"}], "tolerations": [BORN_WITH], **spec}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "uid": "3", "controller": True}
        metadata = {"name": name, "labels": {"app": "web", **HASH}, "ownerReferences": [owner, KEEPER]}
        return self.kube.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"namespace": "default"}, "spec": spec}
        )

    def patch(self, pod, change, *, by=None, dry_run="All"):
        path, options = path_of(Pod.model_validate(pod)), {"content_type": "application/merge-patch+json"}
        return json.loads(
            (by or self.joiner).request("PATCH", path, query={"dryRun": dry_run}, body=change(pod), **options)
        )

    def answer(self, pod, change):
        try:
            self.patch(pod, change)
        except Refused as error:
            return "policy" if admission.POLICY in error.message and "Joiner may" in error.message else error.status
        return "allowed"

    def await_answers(self, pod, steer, detach):
        """The API server heeds a change of role or policy a moment later."""
        deadline = time.monotonic() + 60
        while (found := (self.answer(pod, tolerating(OURS)), self.answer(pod, detaching))) != (steer, detach):
            assert time.monotonic() < deadline, found
            time.sleep(0.1)


@pytest.fixture
def cluster(ctx, eks):
    return Cluster(ctx, eks.plane)


def test_each_setting_allows_its_own_patch_and_no_other(cluster):
    bound, pending = cluster.pod("bound", nodeName="a"), cluster.pod("pending", schedulerName="none")
    shim, lookalikes = cluster.shim("own"), (cluster.shim("other", labelled=False), cluster.shim("own", "default"))
    for on, steer, detach in (
        (["Steering"], "allowed", "policy"),
        (["Surge"], "policy", "allowed"),
        (["Steering", "Surge"], "allowed", "allowed"),
    ):
        cluster.deploy(*on)
        cluster.await_answers(bound, steer, detach)
        assert (cluster.answer(pending, tolerating(OURS)), cluster.answer(pending, detaching)) == (steer, "policy")
        assert [cluster.answer(shim, NEVER[each]) for each in ("the barrier", "annotation")] == ["allowed", "policy"]
        assert [cluster.answer(each, NEVER["the barrier"]) for each in lookalikes] == ["policy", "policy"]
        for pod in (bound, pending):
            assert {name: cluster.answer(pod, each) for name, each in NEVER.items()} == dict.fromkeys(NEVER, "policy")
        assert cluster.doctor(*on) == ""
        asking = replace(cluster.ctx, connect=lambda _: cluster.joiner, cache=Cache(cluster.ctx.clock))
        assert would_be_refused(asking, [Pod.model_validate(pending)] * 10) == (steer == "policy")

    for change in NEVER.values():
        cluster.patch(bound, change, by=cluster.kube)
    steered = cluster.patch(bound, tolerating(OURS), dry_run="")
    assert cluster.answer(steered, tolerating(OURS | {"value": "default-b"})) == "allowed"
    detached = cluster.patch(steered, detaching, dry_run="")
    assert "pod-template-hash" not in detached["metadata"]["labels"]
    assert cluster.patch(detached, giving_back, dry_run="")["metadata"]["labels"] == bound["metadata"]["labels"]

    cluster.deploy()
    cluster.await_answers(steered, 403, 403)


def test_the_policy_comes_before_the_right_and_goes_after_it(cluster):
    for revoke in (cluster.deploy, lambda: cluster.deploy("Steering", mode="observe"), lambda: uninstall(cluster.ctx)):
        cluster.deploy("Steering")
        assert cluster.writes.index("ValidatingAdmissionPolicyBinding") < cluster.writes.index("ClusterRole")
        assert cluster.has_policy() == [True, True]
        cluster.writes.clear()
        revoke()
        assert {"ClusterRole", "clusterroles"} & set(cluster.writes[:-2])
        assert cluster.writes[-2:] == ["validatingadmissionpolicybindings", "validatingadmissionpolicies"]
        assert (cluster.has_policy(), cluster.doctor()) == ([False, False], "")


def test_the_policy_stays_while_gitops_keeps_the_right(cluster, eks):
    cluster.deploy("Steering")
    eks.plane.kubectl("label", "clusterrole", "joiner", "app.kubernetes.io/managed-by=gitops", "--overwrite")

    uninstall(cluster.ctx)

    assert cluster.has_policy() == [True, True]


def test_a_cluster_without_policies_never_grants_the_right(cluster):
    cluster.deploy("Surge")
    cluster.old = True
    assert "older than 1.30" in cluster.doctor("Surge")

    with pytest.raises(InstallFailed, match="or set surge to false"):
        cluster.deploy("Steering", "Surge")
    assert cluster.writes == []
    cluster.deploy("Steering")

    with pytest.raises(NotApplicable, match="the right is withheld"):
        cluster.doctor("Steering")
    cluster.old = False
    assert "may not patch pods" in cluster.doctor("Steering")


def test_the_doctor_finds_a_right_that_is_wider_than_the_settings(cluster):
    cluster.deploy("Steering", "Surge")
    assert "settings do not need" in cluster.doctor()
    assert "ValidatingAdmissionPolicy joiner-pod-patches is not the one" in cluster.doctor("Steering")

    binding, exempting = f"{admission.BINDINGS}/{admission.POLICY}", {"objectSelector": {"matchLabels": {"a": "b"}}}
    body = {"spec": {"matchResources": exempting}}
    cluster.kube.request("PATCH", binding, body=body, content_type="application/merge-patch+json")
    assert "Binding joiner-pod-patches is not the one" in cluster.doctor("Steering", "Surge")
    cluster.kube.request("DELETE", binding)
    assert "may change any pod" in cluster.doctor("Steering", "Surge")
