"""Kills the launch path before and after each of its writes. They are found by running it, so a new one is covered."""

import json
from collections import Counter

from tests.faults import deadlines
from tests.faults.stage import staged
from tests.support import cluster
from tests.support.cluster import deployment, node_class, one_of, pool

POOL = pool("default", one_of("node.kubernetes.io/instance-type", "m5.large"), disruption={"consolidateAfter": "Never"})
KNOWN_WRITES = {
    "provision": (
        "PutItem lease",
        "POST nodeclaims",
        "CreateLaunchTemplate",
        "PutItem launch",
        "CreateFleet",
        "PATCH nodeclaims",
        "PATCH nodeclaims/status",
        "SendMessage",
    ),
    "lifecycle": ("PutItem launch", "CreateFleet", "PATCH nodes", "PATCH nodeclaims/status", "CreateTags"),
}


class Killer:
    """Kills each invocation at the first point at which none has died yet."""

    def __init__(self, stage):
        self.points = []
        self._sandbox, self._passed, self._dead = stage.sandbox, Counter(), False
        stage.hooks.append(self._at_write)

    def survives(self, function, event):
        self._passed, self._dead = Counter(), False
        invocation = self._sandbox.lambdas.invoke(function, event)
        deadlines.expire(self._sandbox, ended_ago=0)
        assert self._dead or invocation.result == {"batchItemFailures": []}, invocation.error
        return not self._dead

    def _at_write(self, write):
        place = (write.function, write.what, write.when, _subject(write))
        self._passed[place] += 1
        if not self._dead and (point := (*place, self._passed[place])) not in self.points:
            self._dead = True
            self.points.append(point)
            self._sandbox.lambdas.kill(write.function)
            write.cut()


def _subject(write):
    """Tells apart the patches of one resource, since a step that starts again skips those that it has made."""
    if not write.what.startswith("PATCH"):
        return ()
    patch = json.loads(write.request.body)
    conditions = patch.get("status", {}).get("conditions", ())
    return (*sorted(patch["metadata"]), *sorted(each["type"] for each in conditions if each["status"] == "True"))


def test_a_launch_that_is_killed_around_any_write_ends_with_one_instance_for_each_pod(sandbox):
    with staged(sandbox) as stage:
        cluster.by_hand(sandbox, "provision", "lifecycle", "sweep")
        stage.apply(node_class(), POOL)
        sandbox.invoke("sweep")
        killer, survived = Killer(stage), False
        while not survived:
            # Each pass has one pod to plan for, and leaves its claim as it was when the pass died.
            pods = len(cluster.claims(sandbox)) + 1
            stage.apply(deployment(replicas=pods))
            cluster.await_unschedulable(sandbox, pods)
            survived = killer.survives("provision", cluster.provision_event(sandbox))

        def step_each_claim():
            waiting = [each.name for each in cluster.claims(sandbox) if not each.status.is_true("Initialized")]
            for name in waiting:
                hint = {"version": 1, "kind": "lifecycle", "claims": [name]}
                killer.survives("lifecycle", cluster.sqs_event(sandbox, "lifecycle", hint))
            return not waiting

        sandbox.wait_until(step_each_claim, 300, "every claim to initialize")
        stage.hooks.clear()
        stage.terms.running = {"web": pods}
        sandbox.cloud.queues.purge()
        sandbox.lambdas.resume()
        assert stage.settle() + stage.fall_quiet() + stage.broken() == []

    assert len(sandbox.cloud.instances(all=True)) == pods
    print(Counter(point[0] for point in killer.points))
    for function, writes in KNOWN_WRITES.items():
        wanted = {(function, what, when) for what in writes for when in ("before", "after")}
        assert wanted <= {point[:3] for point in killer.points}


def test_a_batch_that_is_recovered_from_its_tags_is_paired_as_it_was_at_first(sandbox):
    with staged(sandbox, "short_waits") as stage:
        cluster.by_hand(sandbox, "provision", "lifecycle", "sweep")
        sandbox.kubelets.never_join()
        stage.apply(node_class(), POOL, deployment(replicas=5))
        cluster.await_unschedulable(sandbox, 5)

        def refuse_statuses(write):
            if (write.what, write.when) == ("PATCH nodeclaims/status", "before"):
                write.cut()

        stage.hooks.append(refuse_statuses)
        sandbox.lambdas.invoke("provision", cluster.provision_event(sandbox))
        stage.hooks.clear()
        labelled = {claim.name: claim.labels["joiner/instance-id"] for claim in cluster.claims(sandbox)}
        sandbox.storage.empty_table()
        sandbox.wait_until(
            lambda: cluster.lifecycle(sandbox, *labelled) or all(each.instance_id for each in cluster.claims(sandbox))
        )
        assert {claim.name: claim.instance_id for claim in cluster.claims(sandbox)} == labelled
        assert (len(labelled), stage.broken()) == (5, [])
