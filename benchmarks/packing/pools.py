"""What hundreds of pools add to the time of a plan."""

import gc
import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from copy import deepcopy
from datetime import UTC, datetime
from pathlib import Path

import yaml

from benchmarks.packing.workloads import pool_and_class, service, workload
from joiner.api import labels
from joiner.api.base import Json
from joiner.catalog.catalog import bundled
from joiner.controllers.provisioning.provisioner import scale_up
from joiner.provisioning import planner
from joiner.scheduling.options import table_of
from joiner.settings import Tuning
from joiner_cli.inputs import read
from joiner_cli.offline.snapshot import snapshot_of
from tests.support import cluster
from tests.support.memory.sandbox import MemorySandbox

_POOLS, _PODS_EACH, _CLASSES, _TARGET = 200, 3, 5, 4
_MEASURES = "the plan", "joiner plan", "a pass"
# How the pools differ. Without `labels`, every pod suits every pool.
_CASES = {
    "labels": {"labels"},
    "everything": {"labels", "taints", "requirements", "weights", "limits", "classes"},
    "a class each": {"labels", "own class"},
    "all suit": {"requirements"},
}


def measure(scratch: Path) -> Iterator[tuple[str, float, float]]:
    """The single pool has the same pods. The first line shows what one pool with only its own three costs."""
    print(f"{'pools, and CPU s of':28}{'pods':>6}{'nodes':>7}{''.join(f'{each:>13}' for each in _MEASURES)}")
    _row(scratch, "1", [*manifests(1, 1, set())])
    single = _row(scratch, "1", [*manifests(1, _POOLS, set())])
    for name, differences in _CASES.items():
        row = _row(scratch, f"{_POOLS}, {name}", [*manifests(_POOLS, _POOLS, differences)])
        for what, many, one in zip(_MEASURES, row, single, strict=True):
            yield f"{what}, {_POOLS} pools ({name}) / 1", many / one, _TARGET


def manifests(pools: int, deployments: int, differences: set[str]) -> Iterator[Json]:
    rng, sizes = random.Random(0), random.Random(1)
    usual_pool, usual_class = pool_and_class({labels.CAPACITY_TYPE: ["spot", "on-demand"]})
    classes = pools if "own class" in differences else _CLASSES if "classes" in differences else 1
    for number in range(classes):
        own = {"kubelet": {"maxPods": 50 + 10 * number}} if "classes" in differences else {"role": f"team-{number}"}
        yield usual_class | {"metadata": {"name": f"class-{number}"}, "spec": deepcopy(usual_class["spec"]) | own}
    for number in range(pools):
        yield _pool(deepcopy(usual_pool), number, f"class-{number % classes}", differences, rng)
    for name, requests in {"network": {"cpu": "150m"}, "logs": {"cpu": "100m", "memory": "200Mi"}}.items():
        yield workload("DaemonSet", name, requests, {"tolerations": [{"operator": "Exists"}]}, "kube-system")
    for number in range(deployments):
        spec: Json = {"nodeSelector": {"team": f"team-{number}"}} if "labels" in differences else {}
        if "taints" in differences:
            spec["tolerations"] = [{"key": "team", "value": f"team-{number}"}]
        deployment = workload("Deployment", f"app{number:03}", service(sizes), spec, "default")
        deployment["spec"]["replicas"] = _PODS_EACH
        yield deployment


def _pool(pool: Json, number: int, node_class: str, differences: set[str], rng: random.Random) -> Json:
    name, spec, template = f"team-{number}", pool["spec"], pool["spec"]["template"]
    pool["metadata"]["name"], template["spec"]["nodeClassRef"]["name"] = name, node_class
    if "labels" in differences:
        template["metadata"] = {"labels": {"team": name}}
    if "taints" in differences:
        template["spec"]["taints"] = [{"key": "team", "value": name, "effect": "NoSchedule"}]
    if "weights" in differences:
        spec["weight"] = 1 + number % 100
    if "limits" in differences:
        spec["limits"] = {"cpu": 1000 + number}
    if "requirements" in differences:
        allowed = {
            labels.ARCH: rng.sample(["amd64", "arm64"], rng.randint(1, 2)),
            labels.CAPACITY_TYPE: rng.sample(["spot", "on-demand"], rng.randint(1, 2)),
            labels.INSTANCE_CATEGORY: rng.sample("cmr", rng.randint(1, 3)),
            labels.ZONE: rng.sample(bundled().zone_names, rng.randint(1, 3)),
        }
        requirements = [{"key": key, "operator": "In", "values": values} for key, values in allowed.items()]
        requirements.append({"key": labels.INSTANCE_CPU, "operator": "Lt", "values": [str(33 + number)]})
        template["spec"]["requirements"] = requirements
    return pool


def _row(scratch: Path, name: str, objects: list[Json]) -> tuple[float, ...]:
    path = scratch / "pools.yaml"
    path.write_text(yaml.safe_dump_all(objects))
    snapshot = snapshot_of(read([str(path)]), bundled(), datetime.now(UTC))
    table_of.cache_clear()
    gc.collect()
    started = time.process_time()
    plan = planner.plan(snapshot, Tuning.model_construct()).plan
    seconds = time.process_time() - started
    if plan.unschedulable:
        sys.exit(f"{name}: {plan.unschedulable[0].pod.key} has no node: {plan.unschedulable[0].reason}")
    before = _children_seconds()
    command = [str(Path(sys.executable).with_name("joiner")), "plan", "-f", str(path), "-o", "json"]
    subprocess.run(command, capture_output=True, check=True)
    row = seconds, _children_seconds() - before, _pass_seconds(objects)
    print(f"{name:28}{len(snapshot.pods):6}{len(plan.nodes):7}{''.join(f'{each:13.3f}' for each in row)}", flush=True)
    return row


def _pass_seconds(objects: list[Json]) -> float:
    """In a cold `provision`, on the tests' fakes, whose time is included. It plans all, and creates one claim."""
    memory = MemorySandbox()
    memory.sell(*bundled().on_demand)
    memory.tune(max_claims_per_pass=1)
    for each in (each for each in objects if each["kind"] == "EC2NodeClass"):
        own = {key: value for key, value in each["spec"].items() if key == "kubelet"}
        memory.apply(cluster.node_class(each["metadata"]["name"], **own))
    memory.apply([each for each in objects if each["kind"] == "NodePool"])
    memory.invoke("sweep")
    memory.apply([each for each in objects if each["kind"] in ("DaemonSet", "Deployment")])
    memory.lambdas.pause()
    memory.advance()
    table_of.cache_clear()
    gc.collect()
    started = time.process_time()
    written = scale_up(memory.context("provision"))
    seconds = time.process_time() - started
    if not written.claims:
        sys.exit(f"the pass made no claim:\n{memory.report()}")
    return seconds


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
