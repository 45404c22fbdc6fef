"""How far very large plans overrun their deadline. The clock is the process's CPU time."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from joiner.api import labels
from joiner.api.base import Json
from joiner.api.capacitybuffer import CapacityBuffer
from joiner.api.clock import Deadline, SystemClock
from joiner.api.k8s.pod import Pod, PodStatus
from joiner.api.k8s.taints import Taint
from joiner.api.k8s.workloads import TemplateHolder
from joiner.api.nodepool import NodePool
from joiner.controllers.provisioning.provisioner import LONGEST_SOLVE_SECONDS
from joiner.provisioning import demand, planner
from joiner.settings import Tuning
from joiner.state.buffers import Buffer
from joiner.state.snapshot import Snapshot
from joiner.state.supply import Supply
from tests.scheduling.manifests import apart, spread, term, together
from tests.support import builders, plain
from tests.support.buffers import buffer

_PODS, _NODES, _RESIDENTS, _POOLS = 50_000, 5000, 10, 300
# A pass keeps as much time again for its writes, and Lambda's share of a core may be half.
_MOST_OVERRUN_SECONDS = 2
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": plain.NOW}
_PENDING = PodStatus.model_validate({"conditions": [_UNSCHEDULABLE]})
Case = tuple[Snapshot, Tuning]


class CpuClock(SystemClock):
    """It notes the longest stretch in which nobody asked for the time, which is the worst that an overrun could be."""

    def __init__(self) -> None:
        self._last, self.longest = time.process_time(), 0.0

    def time(self) -> float:
        now = time.process_time()
        self._last, self.longest = now, max(self.longest, now - self._last)
        return now


def measure(seconds: float = LONGEST_SOLVE_SECONDS) -> Iterator[tuple[str, float, float]]:
    print(f"{f'deadline of {seconds:g} s':24}{'pods':>7}{'reached':>9}{'nodes':>7}{'CPU s':>8}{'longest stretch':>17}")
    for name, build in CASES.items():
        snapshot, tuning = build()
        gc.collect()
        deadline = Deadline.after(seconds, clock := CpuClock())
        plan = planner.plan(snapshot, tuning, deadline=deadline).plan
        over, pods = -deadline.seconds_left(), len(demand.provisionable(snapshot.pods))
        if not (plan.nodes or plan.unschedulable):
            sys.exit(f"{name}: the plan got nowhere")
        counts = f"{pods:7}{pods - len(plan.unreached):9}{len(plan.nodes):7}"
        print(f"{name:24}{counts}{seconds + over:8.2f}{clock.longest:17.2f}", flush=True)
        yield f"overrun of {name}, s", max(over, 0), _MOST_OVERRUN_SECONDS


def _pods(count: int, spec: Callable[[str, int], Json], replicas: int = 1) -> list[Pod]:
    """No two workloads have the same size."""
    found = []
    for number in range(count // replicas):
        app, cpu, memory = f"app{number}", f"{100 + number % 1901}m", f"{128 + number * 7 % 4099}Mi"
        for pod in builders.pods(replicas, app, cpu, memory, **spec(app, number)):
            found.append(pod.model_copy(update={"status": _PENDING}))
    return found


def _cluster(pods: list[Pod], pools: Sequence[NodePool] = (), nodes: int = 0, **tuning: float) -> Case:
    """Its nodes have room, and a taint that no pod tolerates, so that each pod is held against each."""
    running, resident = [], builders.pod("resident", "100m", "64Mi", labels={"app": "resident"})
    for number in range(nodes):
        own = {labels.HOSTNAME: f"node-{number}", labels.ZONE: builders.ZONES[number % 3]}
        node = plain.node(str(number), metadata={"labels": own})
        spec = node.spec.model_copy(update={"taints": (Taint(key="taken", effect="NoSchedule"),)})
        running.append(node.model_copy(update={"spec": spec}))
        bound = resident.spec.model_copy(update={"node_name": node.name})
        names = ({"name": f"{number}-{each}", "uid": f"{number}-{each}"} for each in range(_RESIDENTS))
        pods += (Pod(metadata=resident.metadata.model_copy(update=each), spec=bound) for each in names)
    by_name = {each.name: each for each in pools or [builders.node_pool()]}
    supply = Supply(by_name, {"default": builders.node_class()}, {"default": builders.real_types()})
    return Snapshot(now=plain.NOW, supply=supply, claims=[], nodes=running, pods=pods), Tuning.model_construct(**tuning)


def _teams(**spec: object) -> list[NodePool]:
    return [builders.node_pool(f"team-{each}", labels={"team": str(each)}, **spec) for each in range(_POOLS)]


def _free(app: str, number: int) -> Json:
    return {}


def _spread(app: str, number: int) -> Json:
    return {"topologySpreadConstraints": [spread(app=app)], "affinity": apart(term(labels.HOSTNAME, app))}


def _chained(app: str, number: int) -> Json:
    return {"affinity": together(term(labels.HOSTNAME, f"app{number // 2 * 2}"))}


def _with_buffers() -> Case:
    snapshot, tuning = _cluster([], nodes=_NODES)
    buffers = []
    for number in range(500):
        reference = {"podTemplateRef": {"name": (app := f"app{number}")}, "replicas": 10}
        own = {"metadata": {"labels": {"app": app}}, "spec": builders.pod_spec(**_spread(app, number))}
        holder = TemplateHolder.model_validate({"metadata": {"name": app, "namespace": "default"}, "template": own})
        buffers.append(Buffer(CapacityBuffer.model_validate(buffer(app, **reference)), holder))
    return replace(snapshot, supply=snapshot.supply.with_buffers(buffers)), tuning


CASES: dict[str, Callable[[], Case]] = {
    "distinct pods": lambda: _cluster(_pods(_PODS, _free)),
    "topology groups": lambda: _cluster(_pods(_PODS, _spread, 10)),
    "pod affinity": lambda: _cluster(_pods(_PODS, _chained, 5)),
    "host ports": lambda: _cluster(_pods(_PODS // 5, lambda _, number: {"ports": [1 + number]})),
    "existing nodes": lambda: _cluster(_pods(_PODS // 5, _spread, 2), nodes=_NODES),
    "pools": lambda: _cluster(_pods(_PODS // 5, _free), _teams()),
    "pools with limits": lambda: _cluster(_pods(_PODS // 5, _free), _teams(limits={"cpu": 16})),
    "unschedulable": lambda: _cluster(_pods(_PODS // 5, lambda app, _: {"nodeSelector": {"team": app}}), _teams()),
    "priorities and a limit": lambda: _cluster(
        _pods(_PODS // 5, lambda _, number: {"priority": number}), [builders.node_pool(limits={"cpu": 2000})]
    ),
    "a cap": lambda: _cluster(_pods(_PODS // 5, _free), max_price_per_hour=20),
    "static pools": lambda: _cluster([], _teams(replicas=_NODES)),
    "buffers": _with_buffers,
}
