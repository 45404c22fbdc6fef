"""Kubernetes's REST API with no socket, under the real `Kube`."""

import json
import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from types import MappingProxyType, SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from joiner.kube.client import Kube
from tests.support.fakes import budgets, schemas, selectors
from tests.support.fakes.objects import Objects, Status
from tests.support.fakes.watch_cache import WatchCache

ENDPOINT = "https://127.0.0.1:9"
_CHUNK_BYTES = 2048
_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/[^/]+(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>[^/]+))?"
)


@dataclass
class Refusal:
    resource: str
    methods: tuple[str, ...]
    name: str | None
    status: int
    message: str
    times: float

    def lift(self):
        self.times = 0


@lru_cache(1024)
def _path_and_query(url):
    parts = urlsplit(url)
    return parts.path, MappingProxyType(dict(parse_qsl(parts.query)))


@lru_cache(1024)
def _route(path):
    """The namespace, plural, name and subresource."""
    found = _PATH.fullmatch(path)
    if not found or not schemas.is_served(found["group"] or "", found["plural"]):
        raise Status(404, "the server could not find the requested resource")
    return tuple(map(unquote, found.groups("")[1:]))


def _added_tolerations(pod, steps):
    """The merge patch that does the same as a JSON patch of a pod's tolerations."""
    before = tolerations = pod["spec"].get("tolerations")
    for step in steps:
        match step["op"], step["path"]:
            case "test", "/metadata/uid" if step["value"] == pod["metadata"]["uid"]:
                pass
            case "test", "/metadata/resourceVersion" if step["value"] == pod["metadata"]["resourceVersion"]:
                pass
            case "add", "/spec/tolerations/-" if tolerations:
                tolerations = [*tolerations, step["value"]]
            case "add", "/spec/tolerations":
                tolerations = step["value"]
            case ("test", "/metadata/uid" | "/metadata/resourceVersion") | ("add", "/spec/tolerations/-"):
                raise Status(422, "the server rejected our request due to an error in our request")
            case _:
                raise NotImplementedError(f"the fake API server has no JSON patch like {step}")
    if any(each not in tolerations for each in before or ()):
        raise Status(422, "spec.tolerations: Forbidden: existing toleration can not be modified")
    return {"spec": {"tolerations": tolerations}}


def _watching(events):
    """No time passes here, so a client that waits for more meets its timeout at once."""

    def stream(_):
        data = b"".join(msgspec.json.encode(each) + b"\n" for each in events)
        yield from (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))
        raise TimeoutError("timed out")

    return SimpleNamespace(status=200, stream=stream, close=lambda: None)


class FakeApiServer:
    """`writes` has the method and the path of each write that a client has asked for, `reads` each path and query."""

    def __init__(self, clock):
        self.objects, self.writes, self.reads = Objects(clock), [], []
        self._clock, self._lock = clock, threading.RLock()
        self._refusals, self._rests, self._tokens = [], {}, count()
        self.watch_cache = WatchCache(self.objects)
        for crd in schemas.definitions().values():
            self.objects.create("customresourcedefinitions", crd)
        for name in ("default", "kube-system"):
            metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
            self.objects.create("namespaces", {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        budgets.keep_status(self.objects)

    def connect(self):
        return Kube(SimpleNamespace(host=ENDPOINT, send=self.request, credentials=lambda _: {}), clock=self._clock)

    def refuse(self, resource, *methods, name=None, status=403, message="denied", times=float("inf")):
        """Until `lift()` is called on the result. `resource` is as RBAC writes it: `nodes` or `pods/eviction`.

        A watch has the method WATCH.
        """
        self._refusals.append(Refusal(resource, methods or ("POST", "PATCH", "DELETE"), name, status, message, times))
        return self._refusals[-1]

    def request(self, method, url, headers, body, _timeout=None):
        path, query = _path_and_query(url)
        with self._lock:
            if method == "GET":
                self.reads.append(url.removeprefix(ENDPOINT))
            else:
                self.writes.append((method, path))
            try:
                sent = None if body is None else json.loads(json.dumps(body))
                code, reply = 200, self._serve(method, path, query, headers, sent)
            except Status as refusal:
                code, reply = refusal.code, {"kind": "Status", "code": refusal.code, "message": str(refusal)}
        if isinstance(reply, list):
            return _watching(reply)
        data = msgspec.json.encode(reply)
        return SimpleNamespace(status=code, read=lambda: data, headers={}, close=lambda: None)

    def _serve(self, method, path, query, headers, body):
        if "dryRun" in query and headers["Content-Type"] != "application/json-patch+json":
            raise NotImplementedError("such a dry run needs the real API server")
        namespace, plural, name, subresource = _route(path)
        self._admit("WATCH" if "watch" in query else method, f"{plural}/{subresource}".rstrip("/"), name)
        objects, key = self.objects, (namespace, name)
        if "watch" in query:
            selected = selectors.by_fields(plural, query.get("fieldSelector", ""))
            return self.watch_cache.events(plural, int(query["resourceVersion"]), selected)
        scope = {"namespace": namespace} if namespace else {}
        match method, subresource, headers["Content-Type"].removeprefix("application/"):
            case "GET", "", _:
                return objects.get(plural, key) if name else self._list(plural, namespace, query)
            case "POST", "", _:
                return objects.create(plural, body | {"metadata": body["metadata"] | scope})
            case "POST", "eviction", _:
                return budgets.evict(objects, key, body.get("deleteOptions"))
            case "DELETE", "", _:
                return objects.delete(plural, key, body)
            case "PATCH", "" | "status", "merge-patch+json":
                return objects.patch(plural, key, body, status=bool(subresource))
            case "PATCH", "", "json-patch+json" if plural == "pods":
                pod = objects.get(plural, key)
                added = _added_tolerations(pod, body)
                return (
                    pod | {"spec": pod["spec"] | added["spec"]}
                    if "dryRun" in query
                    else objects.patch(plural, key, added)
                )
            case "PATCH", "", "apply-patch+yaml":
                # No field has an owner here, so one that a later apply leaves out stays.
                return objects.patch(plural, key, body) if objects.find(plural, key) else objects.create(plural, body)
        raise NotImplementedError(f"the fake API server has no {method} {path} as {headers['Content-Type']}")

    def _admit(self, method, resource, name):
        for each in self._refusals:
            if each.times and each.resource == resource and method in each.methods and each.name in (None, name):
                each.times -= 1
                raise Status(each.status, each.message)

    def _list(self, plural, namespace, query):
        if "continue" in query:
            version, items = self._rests[query["continue"]]
        else:
            try:
                labelled = selectors.by_labels(query.get("labelSelector", ""))
                fielded = selectors.by_fields(plural, query.get("fieldSelector", ""))
            except ValueError as error:
                raise Status(400, str(error)) from error
            version = self.objects.version
            items = list(filter(fielded, filter(labelled, self.objects.all(plural, namespace))))
        limit, metadata = int(query.get("limit", len(items))), {"resourceVersion": str(version)}
        if items[limit:]:
            metadata["continue"] = str(next(self._tokens))
            self._rests[metadata["continue"]] = version, items[limit:]
        return {"metadata": metadata, "items": items[:limit]}
