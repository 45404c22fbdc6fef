"""The burst's nodes boot and join, and the real kube-scheduler binds their pods."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator

from benchmarks.scale.burst import BOOT_SECONDS, NODES, make_pending
from benchmarks.scale.figures import Figure, listed
from benchmarks.scale.meter import OWN, cpu_seconds
from benchmarks.scale.rig import Rig
from joiner.api.records import Placement
from joiner.dispatch.lifecycle import is_unfinished
from joiner_sandbox.sandbox import Sandbox
from tests.support import cluster

_PATIENCE_SECONDS = 1200
_SWEEP_SECONDS = 60
_FUNCTIONS = ("provision", "lifecycle", "sweep")
# The API server counts by FlowSchema, and the functions have their own.
_REQUESTS = re.compile(r'^apiserver_flowcontrol_dispatched_requests_total\{flow_schema="joiner".* (\S+)$', re.M)


def joining(rig: Rig, nodes: int = NODES) -> Iterator[Figure]:
    make_pending(rig, nodes)
    sandbox, cloud = rig.sandbox, rig.sandbox.cloud
    sandbox.kubelets.be_realistic(BOOT_SECONDS)
    cloud.faults.throttle()
    cloud.calls.clear()
    before, asked, invoked, began = cpu_seconds(), _requests(sandbox), _invocations(sandbox), time.monotonic()
    sandbox.sweep_seconds = _SWEEP_SECONDS
    sandbox.lambdas.resume("provision")

    _wait(lambda: not sandbox.api.items("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName%3D&limit=1"), 2)
    seconds = time.monotonic() - began
    _wait(lambda: not any(map(is_unfinished, cluster.claims(sandbox))), 5)
    cpu = {key: now - before[key] for key, now in cpu_seconds().items()}
    asked, invoked, calls = _requests(sandbox) - asked, _invocations(sandbox) - invoked, list(cloud.calls)
    # A hint that is still on its way, or the next sweep, might buy more.
    time.sleep(_SWEEP_SECONDS)
    failed = Counter(each.function for each in list(sandbox.lambdas.invocations) if each.error)
    sandbox.freeze()

    claims, pods = cluster.claims(sandbox), cluster.pods(sandbox)
    planned = {(uid, each.status.node_name) for each in claims if (found := Placement.on(each)) for uid in found.pods}
    bound = [pod for pod in pods if pod.spec.node_name]
    yield Figure("Nodes planned", nodes, note="one for each pod")
    yield Figure("Nodes launched", len(cloud.instances(all=True)), most=nodes * 101 // 100)
    yield Figure("Pods bound", len(bound))
    yield Figure(
        "  on a node that was not planned for them",
        sum((pod.metadata.uid, pod.spec.node_name) not in planned for pod in bound),
    )
    yield Figure("Pods left unbound", nodes - len(bound), most=0)
    yield Figure("The last pod bound after", seconds, "s", note=f"nodes boot in about {BOOT_SECONDS} s")
    yield Figure("Invocations for each node", invoked.total() / nodes, note=listed(invoked))
    yield Figure("  that timed out or died, in all", failed.total(), note=listed(failed))
    yield Figure("Kubernetes API requests for each node", asked / nodes)
    yield Figure("AWS calls for each node", len(calls) / nodes, note=listed(Counter(call.service for call in calls)))
    for name, own in (("Joiner", True), ("the simulated services", False)):
        spent = {key: value for key, value in cpu.items() if (key in OWN) == own}
        totals = "seconds: " + listed(Counter({key: round(value) for key, value in spent.items()}))
        yield Figure(f"CPU of {name} for each node", 1000 * sum(spent.values()) / nodes, "ms", note=totals)


def _wait(done: Callable[[], bool], pause: float) -> None:
    """Returns at the deadline too, so that the figures say how far the run came."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not done() and time.monotonic() < deadline:
        time.sleep(pause)
        # Or a function that is killed would take its CPU time with it.
        cpu_seconds()


def _requests(sandbox: Sandbox) -> float:
    return sum(map(float, _REQUESTS.findall(sandbox.kubectl("get", "--raw", "/metrics"))))


def _invocations(sandbox: Sandbox) -> Counter[str]:
    """From the logs, as the sandbox remembers only the latest."""
    return Counter({name: len(re.findall("^REPORT ", sandbox.logs(name), re.M)) for name in _FUNCTIONS})
