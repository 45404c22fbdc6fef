"""A sandbox made ready for faults: every write can be intercepted, and the observer is watching."""

import math
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from joiner_sandbox.api_client import ApiError
from joiner_sandbox.aws.calls import ApiError as Refusal
from tests.faults import backoff_rules, deadlines, mark_rules, rules, sleep_rules
from tests.faults.observer import Observer

_ROOT = Path(__file__).parents[2]
_QUEUES = ("provisioning", "lifecycle", "interruption")
_READS = ("Describe", "Get", "Query", "List", "Scan")
_COLLECTIONS = {
    "Deployment": "namespaces/default/deployments",
    "PodDisruptionBudget": "namespaces/default/poddisruptionbudgets",
    "CapacityBuffer": "namespaces/default/capacitybuffers",
    "NodePool": "nodepools",
    "NodeOverlay": "nodeoverlays",
    "EC2NodeClass": "ec2nodeclasses",
    "ValidatingAdmissionPolicy": "validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "validatingadmissionpolicybindings",
}
# The seconds for which a failing pool first pauses: as the manual promises, and under `altered.short_waits`.
FIRST_PAUSE, SHORT_FIRST_PAUSE = 60, 3
WAITS = {
    "min_drain_seconds": 1,
    "consistency_seconds": 5,
    "disruption_retry_seconds": 2,
    "nomination_seconds": 2,
    "unavailable_seconds": 3,
}
BOOT_DEATHS = ("Client.InternalError", "Client.InvalidKMSKey.InvalidState", "Server.InternalError")
# The tags of instances that are not Joiner's: a stranger's, a managed node group's and another cluster's.
_FOREIGN = (
    {"Name": "stranger"},
    {"kubernetes.io/cluster/demo": "owned", "eks:nodegroup-name": "system"},
    {"kubernetes.io/cluster/other": "owned", "karpenter.sh/nodepool": "main", "karpenter.k8s.aws/ec2nodeclass": "a"},
)


@dataclass(frozen=True)
class Write:
    function: str
    service: str
    # Such as `CreateFleet`, `PutItem lease` or `PATCH nodeclaims/status`.
    what: str
    when: str
    request: object

    def cut(self):
        """The caller hears nothing. Before the write, it also has no effect."""
        if self.service == "kubernetes":
            self.request.cut = True
        else:
            self.request.reply_lost = True
            if self.when == "before":
                raise Refusal("InternalFailure", "The request never arrived.", 500)


class Stage:
    def __init__(self, sandbox, *, real_deadlines, first_pause):
        self.sandbox, self.terms, self.outages, self.first_pause = sandbox, rules.Terms(), [], first_pause
        # Each is called with a `Write`, before and after it, in the request's thread.
        self.hooks, self._hindrances = [], []
        self._real_deadlines, self.visibility_seconds = real_deadlines, 60 if real_deadlines else 6
        self._functions = {each.role: each.name for each in sandbox.lambdas.functions.values()}
        self.observer = Observer(sandbox)
        sandbox.cloud.on_instance_change(self._note_death)
        proxy = sandbox.intercept_kubernetes()
        for when in ("before", "after"):
            getattr(proxy, when).append(lambda exchange, when=when: self._kubernetes(exchange, when))
            getattr(sandbox.cloud.faults, when)("*", lambda call, when=when: self._aws(call, when))

    def apply(self, *manifests):
        for each in manifests:
            path = f"/apis/{each['apiVersion']}/{_COLLECTIONS[each['kind']]}/{each['metadata']['name']}"
            self.request("PATCH", f"{path}?fieldManager=faults&force=true", each, content_type="apply-patch+yaml")

    def request(self, method, path, body=None, **options):
        """Outlasts a restart of the API server. What has gone is not changed, and what exists is not made again."""

        def answered():
            try:
                return self.sandbox.api.request(method, path, body, **options)
            except ApiError as error:
                if error.status in (400, 422):
                    raise
                # For a moment after a restart, the server has no custom kinds.
                gone = error.status == 404 and method != "POST" and '"name"' in str(error)
                return gone or (error.status, method) == (409, "POST")

        self.sandbox.wait_until(answered, 240, f"{method} {path}")

    def launch_foreigners(self):
        cloud = self.sandbox.cloud
        image = next(id_ for name, id_ in sorted(cloud.images().items()) if "x86_64" in name)
        where = {"ImageId": image, "InstanceType": "m5.large", "SubnetId": min(cloud.network.subnet_ids.values())}
        for tags in _FOREIGN:
            tagged = [{"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}]
            reply = cloud.client("ec2").run_instances(MinCount=1, MaxCount=1, TagSpecifications=tagged, **where)
            self.terms.foreign.add(reply["Instances"][0]["InstanceId"])

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.5))
            if not self._real_deadlines:
                deadlines.expire(self.sandbox)

    def broken(self):
        self.sandbox.wait_until(self.observer.caught_up, 240, "the observer's watches to catch up")
        unbounded = [found for outage in self.outages for found in backoff_rules.unbounded(outage)]
        sweeps = mark_rules.sweeps_in(list(self.observer.timeline), self._sweeps())
        overdue = mark_rules.overdue(sweeps, self._hindrances)
        return rules.broken(self.observer.history, self.observer.fresh_scene(), self.terms) + unbounded + overdue

    def hinder(self, seconds=math.inf, *, pool=None):
        """The script keeps marks from being lifted. Returns a function that ends this, so many seconds on."""
        self._hindrances.append(hindrance := mark_rules.Hindrance(time.time(), time.time() + seconds, pool))
        return lambda after=0: setattr(hindrance, "ended", time.time() + after)

    def unsettled(self, scene):
        """A pool is not judged while nothing can succeed for it."""
        scene = scene.without({each.pool for each in self.outages if each.ended is None})
        if left := rules.unsettled(scene, self.terms):
            return left
        if (pools := self.observer.pools()) is None:
            return ["unfinished: the API server is down"]
        return backoff_rules.still_backing_off(pools, scene.claims, self.outages)

    def settle(self):
        """Waits for a scene that could be the last, and returns what still stood in the way."""
        return self._outlast(self.unsettled)

    def await_pods(self):
        return self._outlast(lambda scene: list(rules.pods_waiting(scene, self.terms)))

    def await_asleep(self):
        return self._outlast(lambda scene: sleep_rules.still_awake(scene, self.terms))

    def await_drowsy(self):
        """Until some node has been marked to sleep."""
        return self._outlast(
            lambda _: [] if rules.ever_asleep(self.observer.history) else ["sleep: no node was marked"]
        )

    def _outlast(self, violations):
        # A pause that has doubled may have to be waited out too.
        end = time.monotonic() + 150 + 2 * self.first_pause * self._real_deadlines
        while (left := violations(self.observer.scene())) and time.monotonic() < end:
            self.pass_time(0.5)
        return left

    def fall_quiet(self, rounds=20):
        """With the sweep stopped, delivers all that is queued, again and again. Returns what will not go away."""
        lambdas = self.sandbox.lambdas
        lambdas.pause("sweep")
        for _ in range(rounds):
            self.sandbox.wait_until(lambda: not lambdas.running(), 240, "the functions to rest")
            if not (left := rules.noise(self.observer.waiting_messages(), self.observer.scene())):
                break
            self.sandbox.cloud.queues.hasten()
            self.pass_time(2 if self._real_deadlines else 0.3)
        return left

    def _sweeps(self):
        """Less those that one step of `lifecycle` outlasted, which give a slow machine no time to act on them."""
        begun = [each for each in list(self.sandbox.lambdas.invocations) if each.started]
        steps = [(each.started, each.ended or math.inf) for each in begun if each.function == "lifecycle"]
        done = [
            (each.started, each.ended) for each in begun if each.function == "sweep" and each.ended and not each.error
        ]
        return [(began, ended) for began, ended in done if not any(a < began and ended < b for a, b in steps)]

    def _note_death(self, instance):
        if instance.state_reason in BOOT_DEATHS:
            self.terms.struck.add(instance.id)

    def _kubernetes(self, exchange, when):
        if exchange.method != "GET":
            parts = exchange.path.partition("?")[0].split("/")[3 if exchange.path.startswith("/api/") else 4 :]
            resource = "/".join((parts[2:] if parts[0] == "namespaces" else parts)[::2])
            self._tell(exchange.role, "kubernetes", f"{exchange.method} {resource}", when, exchange)

    def _aws(self, call, when):
        if not call.action.startswith(_READS) and not call.reply_lost:
            kind = call.params.get("Item", {}).get("pk", {}).get("S", "")
            self._tell(call.role, call.service, f"{call.action} {kind}".strip(), when, call)

    def _tell(self, role, *write):
        for hook in list(self.hooks) if role in self._functions else ():
            hook(Write(self._functions[role], *write))


@contextmanager
def staged(sandbox, *alterations, real_deadlines=False):
    """Takes a sandbox that has just been reset. `alterations` names functions of `altered`."""
    lambdas = sandbox.lambdas
    usual = lambdas.functions
    if alterations:
        lambdas.functions = {name: _altered(function, alterations) for name, function in usual.items()}
    sandbox.tune(**WAITS)
    first_pause = SHORT_FIRST_PAUSE if "short_waits" in alterations else FIRST_PAUSE
    stage = Stage(sandbox, real_deadlines=real_deadlines, first_pause=first_pause)
    for queue in _QUEUES:
        sandbox.storage.set_visibility(queue, stage.visibility_seconds)
    try:
        yield stage
    finally:
        stage.hooks.clear()
        stage.observer.stop()
        lambdas.functions = usual


def _altered(function, alterations):
    variables = {
        "FAULTS_MODULE": function.handler.rpartition(".")[0],
        "FAULTS_ALTERATIONS": " ".join(alterations),
        "PYTHONPATH": str(_ROOT),
    }
    return replace(function, handler="tests.faults.altered.handler", variables={**function.variables, **variables})
