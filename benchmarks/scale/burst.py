"""A burst that needs 1,000 nodes, on the real control plane and under EC2's default rate limits."""

import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.scale.figures import Figure, listed
from benchmarks.scale.meter import OWN, cpu_seconds
from benchmarks.scale.rig import Rig
from joiner.api import labels
from tests.support import cluster

NODES = 1000
BOOT_SECONDS = 45
_WORKLOADS = 10
_PATIENCE_SECONDS = 900


def make_pending(rig: Rig, nodes: int) -> None:
    """Pods that need so many nodes. `provision` is left paused."""
    rig.empty()
    cluster.by_hand(rig.sandbox, "provision")
    # One host port for all, so each pod needs a node. The workloads differ in size, so their launches do too.
    for number in range(_WORKLOADS):
        replicas = len(range(number, nodes, _WORKLOADS))
        manifest = cluster.deployment(f"job{number}", replicas, str(1 + 3 * number), f"{2 + 7 * number}Gi")
        manifest["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        rig.sandbox.apply(manifest)
    rig.await_unschedulable(nodes)


def burst(rig: Rig, nodes: int = NODES) -> Iterator[Figure]:
    make_pending(rig, nodes)
    sandbox, cloud = rig.sandbox, rig.sandbox.cloud
    sandbox.kubelets.boot_seconds = BOOT_SECONDS
    cloud.faults.throttle()
    before, began = cpu_seconds(), time.time()
    sandbox.sweep_seconds = 60
    sandbox.lambdas.resume("provision")
    sandbox.wait_until(lambda: len(cloud.instances()) >= nodes, _PATIENCE_SECONDS, "every launch")
    seconds, cpu = time.time() - began, {key: now - before[key] for key, now in cpu_seconds().items()}

    def bound() -> bool:
        time.sleep(2)
        return all(claim.instance_id for claim in cluster.claims(sandbox))

    sandbox.wait_until(bound, _PATIENCE_SECONDS, "every claim to have its instance")
    claims, launches = cluster.claims(sandbox), cloud.calls_to("CreateFleet")
    sandbox.freeze()
    instances = cloud.instances(all=True)
    yield Figure(f"{nodes:,} instances launched in", seconds, "s", 120, "from cold, with every pod pending")
    yield Figure("  the first after", launches[0].time - began, "s")
    for name, own in (("Joiner", True), ("the simulated services", False)):
        spent = Counter({key: round(value) for key, value in cpu.items() if (key in OWN) == own})
        yield Figure(f"  CPU of {name}", spent.total(), "s", note=listed(spent))
    yield Figure("Passes that made claims", len({claim.labels.get(labels.PLAN, claim.name) for claim in claims}))
    yield Figure("Launch calls", len(launches), most=100)
    throttled = Counter(call.action for call in cloud.calls if call.error == "RequestLimitExceeded")
    yield Figure("Calls throttled", throttled.total(), note=listed(throttled))
    yield Figure("Instances beyond one for each pod", len(instances) - nodes, most=0)
    held = Counter(claim.instance_id for claim in claims)
    yield Figure("Instances without exactly one claim", sum(held[each.id] != 1 for each in instances), most=0)
