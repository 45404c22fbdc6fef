"""A large cluster, made of copies of a few nodes that Joiner really launched."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from benchmarks.scale import objects
from joiner.api import labels
from joiner.api.base import Json, timestamp
from joiner.api.quantity import parse_amount
from joiner_sandbox.aws.ec2.instances import SimInstance

_REPLICAS = 60
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


@dataclass(frozen=True)
class Original:
    claim: Json
    node: Json


class Generated:
    """Its nodes are a day old and so full that no consolidation pays, which is the search's worst case."""

    def __init__(self, machines: Sequence[tuple[Original, SimInstance]], pods_per_node: int) -> None:
        self._born = datetime.now(UTC) - timedelta(days=1)
        self._slots = pods_per_node - objects.DAEMONS_PER_NODE
        self._workloads = max(len(machines) * self._slots // _REPLICAS, self._slots)
        pairs = [self._copy(original, instance) for original, instance in machines]
        self.claims = [claim for claim, _ in pairs]
        self.nodes = [node for _, node in pairs]
        self.budgets = [objects.budget(number) for number in range(0, self._workloads, 4)]
        self.daemon_sets = list(objects.daemon_sets())

    def pods(self, *, empty_nodes: int = 0) -> Iterator[str]:
        """As JSON. The first `empty_nodes` run only DaemonSets."""
        rng, since = random.Random(0), timestamp(self._born)
        daemons = [_compact(each) for each in objects.daemon_pods(since)]
        apps = [_compact(objects.workload_pod(n, self._requests(n), since)) for n in range(self._workloads)]
        for index, node in enumerate(self.nodes):
            name, chosen = node["metadata"]["name"], rng.sample(apps, self._slots)
            for slot, text in enumerate((*daemons, *(chosen if index >= empty_nodes else ()))):
                identity = objects.uid(f"{name} {slot} 0")
                started = timestamp(self._born + timedelta(seconds=rng.randrange(3600)))
                text = text.replace("@tag@", identity[:8]).replace("@uid@", identity)
                yield text.replace("@node@", name).replace("@time@", started)

    def _requests(self, workload: int) -> Json:
        def share(resource: str) -> int:
            room = parse_amount(resource, self.nodes[0]["status"]["allocatable"][resource])
            daemons = objects.DAEMONS_PER_NODE * parse_amount(resource, objects.DAEMON_REQUESTS[resource])
            return int((room - daemons) * 0.99 / self._slots)

        return {"cpu": f"{share('cpu') - workload % 7}m", "memory": f"{share('memory') // 2**20}Mi"}

    def _copy(self, original: Original, instance: SimInstance) -> tuple[Json, Json]:
        claim, node = original.claim["metadata"], original.node["metadata"]
        swaps = {
            claim["name"]: f"default-{instance.id[-8:]}",
            claim["uid"]: objects.uid(instance.id),
            claim["labels"][labels.INSTANCE_ID]: instance.id,
            node["name"]: instance.private_dns_name,
            node["uid"]: objects.uid(instance.private_dns_name),
        }
        status = objects.node_status(original.node["status"], timestamp(self._born))
        text = _TIME.sub(timestamp(self._born), json.dumps([original.claim, original.node | {"status": status}]))
        for old, new in swaps.items():
            text = text.replace(old, new)
        new_claim, new_node = json.loads(text)
        return new_claim, new_node


def _compact(obj: Json) -> str:
    return json.dumps(obj, separators=(",", ":"))
