"""The real handlers on the tests' fakes, with the whole catalogue and a clock that jumps."""

import random
from collections import Counter
from collections.abc import Sequence

from joiner.api.base import Json
from joiner.api.labels import SHIM
from joiner.catalog.catalog import bundled
from tests.support.fakes.objects import controller_of, is_deleting, is_ready
from tests.support.fakes.selectors import labels_of
from tests.support.memory.sandbox import MemorySandbox


class InMemory:
    def __init__(self, boot_seconds: float, settings: Json, seed: int, *, refuse_patches: bool) -> None:
        self.sandbox = sandbox = MemorySandbox(boot_seconds, seed)
        sandbox.sell(*(name for name in bundled().facts if name in bundled().on_demand))
        sandbox.tune(**settings)
        # As the sandbox's realistic nodes, and its instances.
        sandbox.cloud.ec2.shutdown_seconds = 0.2
        sandbox.kubelets.boot_spread, sandbox.kubelets.pod_shutdown_seconds = 0.25, 0
        if refuse_patches:
            sandbox.api_server.refuse("pods", "PATCH", status=400, message="admission webhook denied the request")
        self.apply, self.time, self.sleep = sandbox.apply, sandbox.clock.time, sandbox.advance
        self.successors_evicted, self._evictions = 0, 0
        self._pods: dict[str, bool] = {}
        self._successors: set[str] = set()
        # By the UID of each ReplicaSet, the evicted pods that it has yet to replace.
        self._owed: Counter[str] = Counter()
        sandbox.api_server.objects.watchers.append(self._written)
        # Sweeps keep no step with the workload.
        sandbox.advance(random.Random(seed).randrange(60))

    def evictions(self) -> int:
        return self._evictions

    def fleet(self) -> dict[str, float]:
        alive = (each for each in self.sandbox.cloud.instances(all=True) if each.terminated_at is None)
        return {each.id: bundled().on_demand[each.instance_type] for each in alive}

    def pods(self) -> dict[str, bool]:
        return dict(self._pods)

    def evictable(self) -> set[str]:
        return set(self._pods)

    def problems(self) -> Sequence[str]:
        return list(dict.fromkeys(self.sandbox.errors))

    def _written(self, plural: str, pod: Json, gone: bool) -> None:
        if plural != "pods" or (owner := controller_of(pod)).get("kind") == "DaemonSet" or SHIM in labels_of(pod):
            return
        uid, writes = pod["metadata"]["uid"], self.sandbox.api_server.writes
        if not is_deleting(pod):
            if uid not in self._pods and self._owed[owner.get("uid")]:
                self._owed[owner["uid"]] -= 1
                self._successors.add(uid)
            self._pods[uid] = is_ready(pod)
        elif self._pods.pop(uid, None) is not None and writes[-1][1].endswith(f"/{pod['metadata']['name']}/eviction"):
            self._evictions += 1
            self._owed[owner.get("uid")] += 1
            self.successors_evicted += uid in self._successors
