"""The real shim's rules for what deserves a hint, fed by the fake API server in place of its watches."""

import json

from joiner_shim.hints import NAMES_PER_LIFECYCLE_HINT, NAMES_PER_PROVISION_HINT
from joiner_shim.subjects import SUBJECTS
from joiner_shim.watches import watchers_for
from tests.support.fakes.selectors import by_fields

_QUEUES = {
    "provision": ("provisioning", NAMES_PER_PROVISION_HINT),
    "lifecycle": ("lifecycle", NAMES_PER_LIFECYCLE_HINT),
}
# It stands for a pod on some other node. The gate keeps it off the scenario's own.
_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "joiner-shim", "namespace": "kube-system", "uid": "shim", "labels": {"joiner/shim": "true"}},
    "spec": {"containers": [{"name": "shim"}], "schedulingGates": [{"name": "no-node"}], "priority": -1000},
    "status": {"phase": "Pending"},
}


class Shim:
    """While `running` is false, changes go unreported for good."""

    def __init__(self, objects, queues):
        self.running, self._clock, self._queues = True, objects.clock, queues
        self._names, self._watchers = {hint: [] for hint in _QUEUES}, {}
        self._watched = set()
        for subject, watcher in zip(SUBJECTS, watchers_for(lambda hint: self._names[hint].append), strict=True):
            plural = subject.path.rpartition("/")[2]
            self._watchers[plural] = watcher, by_fields(plural, subject.selector)
        objects.watchers.append(self._written)
        objects.put("pods", _POD)

    def _written(self, plural, obj, gone):
        if plural in self._watchers:
            watcher, selected = self._watchers[plural]
            uid = obj["metadata"]["uid"]
            if not gone and selected(obj):
                self._watched.add(uid)
                watcher._observe(obj)
            elif uid in self._watched:
                self._watched.remove(uid)
                watcher._forget(uid)

    def step(self):
        for hint, (queue, most) in _QUEUES.items():
            names = list(dict.fromkeys(self._names[hint])) if self.running else []
            self._names[hint].clear()
            for start in range(0, len(names), most):
                body = {"version": 1, "kind": hint} | ({"firstSent": self._clock.time()} if hint == "provision" else {})
                for field, name in names[start : start + most]:
                    body.setdefault(field, []).append(name)
                self._queues.send_text(queue, json.dumps(body))
