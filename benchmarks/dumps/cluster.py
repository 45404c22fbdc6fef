"""Writes a cluster as `kubectl get -A` prints it: one List, with sorted keys and no managed fields."""

import json
import random
import textwrap
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from benchmarks.scale import objects
from joiner.api import labels
from joiner.api.base import Json, timestamp

PODS_PER_NODE = 30
WAITING_PODS = 20
_REPLICAS = 60
_BORN = datetime(2026, 1, 1, tzinfo=UTC)
_SINCE = timestamp(_BORN)
_ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")


def write(path: Path, nodes: int) -> None:
    """As JSON or YAML, by the suffix."""
    with path.open("w") as stream:
        if path.suffix == ".json":
            stream.write('{\n    "apiVersion": "v1",\n    "items": [\n')
            for index, item in enumerate(_items(nodes, _as_json)):
                stream.write(f",\n{item}" if index else item)
            stream.write('\n    ],\n    "kind": "List",\n    "metadata": {\n        "resourceVersion": ""\n    }\n}\n')
        else:
            stream.write("apiVersion: v1\nitems:\n")
            stream.writelines(_items(nodes, _as_yaml))
            stream.write('kind: List\nmetadata:\n  resourceVersion: ""\n')


def _as_json(obj: Json) -> str:
    return textwrap.indent(json.dumps(obj, indent=4, sort_keys=True), " " * 8)


def _as_yaml(obj: Json) -> str:
    # Through JSON, or a part that is used twice would become an alias.
    return yaml.dump([json.loads(json.dumps(obj))], Dumper=yaml.CSafeDumper)


def _items(nodes: int, printed: Callable[[Json], str]) -> Iterator[str]:
    """Each kind of pod is printed once, and its replicas are filled in as text."""
    rng, slots = random.Random(0), PODS_PER_NODE - objects.DAEMONS_PER_NODE
    workloads = range(max(nodes * slots // _REPLICAS, slots))
    daemons = [printed(_pod(each)) for each in objects.daemon_pods(_SINCE)]
    apps = [printed(_pod(objects.workload_pod(number, _requests(number), _SINCE))) for number in workloads]
    yield from map(printed, _pool_and_class())
    yield from (printed({"apiVersion": "apps/v1", "kind": "DaemonSet", **each}) for each in objects.daemon_sets())
    for number in workloads[::4]:
        yield printed({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", **objects.budget(number)})
    yield from (printed(_node(number)) for number in range(nodes))
    for number in range(nodes):
        for slot, text in enumerate((*daemons, *rng.sample(apps, slots))):
            yield _replica(text, f"{number} {slot}", rng).replace("@node@", _name(number))
    waiting = _pod(objects.workload_pod(0, {"cpu": "2", "memory": "4Gi"}, _SINCE))
    del waiting["spec"]["nodeName"]
    text = printed(waiting | {"status": {"phase": "Pending"}})
    yield from (_replica(text, f"waiting {number}", rng) for number in range(WAITING_PODS))


def _replica(text: str, seed: str, rng: random.Random) -> str:
    uid, started = objects.uid(seed), timestamp(_BORN + timedelta(seconds=rng.randrange(86400)))
    return text.replace("@tag@", uid[-12:]).replace("@uid@", uid).replace("@time@", started)


def _requests(workload: int) -> Json:
    return {"cpu": f"{580 - workload % 7}m", "memory": "2Gi"}


def _pod(pod: Json) -> Json:
    metadata = {key: value for key, value in pod["metadata"].items() if key != "managedFields"}
    return {"apiVersion": "v1", "kind": "Pod", **pod, "metadata": metadata}


def _name(number: int) -> str:
    return f"ip-10-0-{number // 250}-{number % 250}.ec2.internal"


def _node(number: int) -> Json:
    name, zone = _name(number), _ZONES[number % len(_ZONES)]
    own = {
        labels.ARCH: "amd64",
        labels.OS: "linux",
        labels.HOSTNAME: name,
        labels.ZONE: zone,
        labels.REGION: "us-east-1",
        labels.INSTANCE_TYPE: "m6i.4xlarge",
        labels.CAPACITY_TYPE: labels.ON_DEMAND,
        labels.NODE_POOL: "default",
    }
    status = {
        "capacity": {"cpu": "16", "memory": "64776344Ki", "pods": "234", "ephemeral-storage": "20893676Ki"},
        "allocatable": {"cpu": "15890m", "memory": "61777048Ki", "pods": "234", "ephemeral-storage": "18181869946"},
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": objects.uid(name), "creationTimestamp": _SINCE, "labels": own},
        "spec": {"providerID": f"aws:///{zone}/i-{number:017x}"},
        "status": objects.node_status(status, _SINCE),
    }


def _pool_and_class() -> list[Json]:
    example = Path(__file__).parents[2] / "examples" / "quickstart.yaml"
    found = [each for each in yaml.safe_load_all(example.read_text()) if each["kind"] in ("NodePool", "EC2NodeClass")]
    for each in found:
        # The cluster is far beyond the example's.
        each["spec"].pop("limits", None)
    return found
