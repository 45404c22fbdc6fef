"""Seeded workloads, as manifests."""

import random
from collections.abc import Callable, Iterator

from joiner.api import labels
from joiner.api.base import Json

_Shape = Callable[[random.Random], tuple[dict[str, str], Json]]


def service(rng: random.Random) -> dict[str, str]:
    cpu = rng.choices([50, 100, 200, 300, 500, 1000, 1500, 2000, 4000], [3, 6, 5, 4, 5, 3, 1, 2, 0.5])[0]
    return {"cpu": f"{cpu}m", "memory": f"{max(128, round(cpu * rng.lognormvariate(1, 0.7) / 64) * 64)}Mi"}


def _plain(rng: random.Random) -> tuple[dict[str, str], Json]:
    return service(rng), {}


def _some_pinned(rng: random.Random) -> tuple[dict[str, str], Json]:
    return service(rng), {"nodeSelector": {labels.ARCH: "amd64"}} if rng.random() < 0.3 else {}


def _job(rng: random.Random) -> tuple[dict[str, str], Json]:
    cpu = rng.choice([1.5, 2, 3, 4, 6, 7, 10, 14])
    return {"cpu": f"{cpu}", "memory": f"{round(cpu * rng.choice([1, 1.5, 2, 4, 7, 11]) * 1024)}Mi"}, {}


def _large(rng: random.Random) -> tuple[dict[str, str], Json]:
    cpu = rng.randrange(60, 340) / 10
    return {"cpu": f"{cpu}", "memory": f"{round(cpu * rng.uniform(1.4, 5))}Gi"}, {}


def _training(rng: random.Random) -> tuple[dict[str, str], Json]:
    if rng.random() < 0.25:
        return _large(rng)
    gpus = rng.choices([1, 2, 4], [12, 1, 1])[0]
    cpu = rng.choice([2, 3, 6, 7, 11, 15]) * gpus
    return {"cpu": f"{cpu}", "memory": f"{round(cpu * rng.uniform(1.5, 4))}Gi", "nvidia.com/gpu": f"{gpus}"}, {}


# Pods, workloads, their shape, the part of them with topology rules, and what the pool allows beyond the usual.
_SPECS: dict[str, tuple[int, int, _Shape, float, dict[str, list[str]]]] = {
    "burst": (20, 6, _plain, 0, {}),
    "services": (2000, 150, _some_pinned, 0, {labels.ARCH: ["amd64", "arm64"]}),
    "jobs": (500, 25, _job, 0, {labels.INSTANCE_CPU: ["2", "4", "8", "16", "32"]}),
    "large-pods": (500, 15, _large, 0, {}),
    "training": (600, 30, _training, 0, {labels.INSTANCE_CATEGORY: ["c", "m", "r", "g", "p"]}),
    "spread": (450, 50, _plain, 0.8, {}),
    "scale-10k": (10_000, 240, _plain, 0.33, {}),
    "scale-50k": (50_000, 480, _plain, 0.33, {}),
}
NAMES = tuple(_SPECS)


def generate(name: str, seed: int) -> Iterator[Json]:
    pods, count, shape, ruled, allowed = _SPECS[name]
    rng = random.Random(f"{name} {seed}")
    yield from pool_and_class(allowed)
    for daemon, requests in {"network": {"cpu": "150m"}, "logs": {"cpu": "100m", "memory": "200Mi"}}.items():
        yield workload("DaemonSet", daemon, requests, {"tolerations": [{"operator": "Exists"}]}, "kube-system")
    weights = [rng.lognormvariate(0, 0.7) for _ in range(count)]
    replicas = [1] * count
    for index in rng.choices(range(count), weights, k=pods - count):
        replicas[index] += 1
    for index, wanted in enumerate(replicas):
        app, (requests, spec) = f"app{index:03}", shape(rng)
        if rng.random() < ruled:
            # Few services with many replicas ask for a node each.
            spec |= _rules(rng, app, apart=wanted <= 1.5 * pods / count)
        deployment = workload("Deployment", app, requests, spec, "default")
        deployment["spec"]["replicas"] = wanted
        yield deployment


def _rules(rng: random.Random, app: str, *, apart: bool) -> Json:
    own = {"labelSelector": {"matchLabels": {"app": app}}}
    zonal = {"maxSkew": 1, "topologyKey": labels.ZONE, "whenUnsatisfiable": "DoNotSchedule", **own}
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": labels.HOSTNAME, **own}]}
    spread: Json = {"topologySpreadConstraints": [zonal]}
    alone: Json = {"affinity": {"podAntiAffinity": terms}}
    return rng.choice([spread, alone, spread | alone]) if apart else spread


def workload(kind: str, name: str, requests: dict[str, str], spec: Json, namespace: str) -> Json:
    limits = {key: amount for key, amount in requests.items() if "/" in key}
    container = {"name": "main", "image": "app", "resources": {"requests": requests, "limits": limits}}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], **spec}}
    own = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": own}


def pool_and_class(allowed: dict[str, list[str]]) -> Iterator[Json]:
    usual = {labels.ARCH: ["amd64"], labels.CAPACITY_TYPE: ["on-demand"], labels.INSTANCE_CATEGORY: ["c", "m", "r"]}
    requirements = [{"key": key, "operator": "In", "values": values} for key, values in (usual | allowed).items()]
    requirements.append({"key": labels.INSTANCE_GENERATION, "operator": "Gt", "values": ["2"]})
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    pool = {"template": {"spec": {"nodeClassRef": reference, "requirements": requirements}}}
    yield {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "default"}, "spec": pool}
    terms = {f"{each}SelectorTerms": [{"tags": {"cluster": "benchmark"}}] for each in ("subnet", "securityGroup")}
    own = {"role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}], **terms}
    yield {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"}, "spec": own}
