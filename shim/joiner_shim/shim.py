"""Forwards changes in the cluster to Joiner's queues, so that nothing waits for the next sweep.

It sends only names, and only on transitions; a lost message costs time and nothing else. It also serves Prometheus the
text that the sweep renders. The file runs alone from a ConfigMap, so it may import only boto3 and the standard library.
"""

import base64
import gzip
import hashlib
import io
import json
import logging
import operator
import os
import random
import re
import signal
import socket
import ssl
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import boto3
from botocore.config import Config

Json = dict[str, Any]
Name = tuple[str, str]  # the message's field, and a name to put in it

WATCH_SECONDS = 60
DEEPEST = 64
HEARTBEAT_SECONDS = float(os.environ.get("JOINER_HEARTBEAT_SECONDS", "300"))
NAMES_PER_PROVISION_HINT = 100
# Lifecycle takes a step for each name, and ten messages must fit in its 30 s.
NAMES_PER_LIFECYCLE_HINT = 10
MOST_SCRAPES = 8
LONGEST_REQUEST = 16_384
BUFFERS = "/apis/autoscaling.x-k8s.io/v1beta1/capacitybuffers"
RESERVED, UNREGISTERED = "joiner/reserved", "karpenter.sh/unregistered"
REQUIRED = ("KUBERNETES_SERVICE_HOST", "JOINER_PROVISIONING_QUEUE_URL", "JOINER_LIFECYCLE_QUEUE_URL")

log = logging.getLogger("shim")


# Each function below sums up what Joiner cares about in an object, or gives None if it does not care.


def pod_state(pod: Json) -> object:
    meta = pod["metadata"]
    if "joiner/shim" in meta.get("labels", {}) or "deletionTimestamp" in meta:
        return None
    if any(owner["kind"] == "DaemonSet" for owner in meta.get("ownerReferences", ())):
        return None
    # A nominated pod is getting room by preemption.
    if _condition(pod, "PodScheduled").get("reason") != "Unschedulable" or pod["status"].get("nominatedNodeName"):
        return None
    # Each toleration that Joiner adds raises the generation, where pods have one, and is no news to Joiner.
    steered = sum(each.get("key") == RESERVED for each in pod.get("spec", {}).get("tolerations") or ())
    return max(meta.get("generation", 0) - steered, 0)


def spec_state(obj: Json) -> object:
    return obj["metadata"]["generation"], "deletionTimestamp" in obj["metadata"]


def pool_state(pool: Json) -> object:
    annotations = pool["metadata"].get("annotations", {})
    return spec_state(pool), annotations.get("joiner/sleep"), annotations.get("joiner/awake")


def claim_state(claim: Json) -> object:
    meta = claim["metadata"]
    # `provision` announces the claims that it makes, but `joiner doctor --launch` cannot.
    return meta.get("deletionTimestamp") or meta.get("annotations", {}).get("joiner/trial")


def node_state(node: Json) -> object:
    meta, spec = node["metadata"], node.get("spec", {})
    taints = {(taint["key"], taint.get("value", ""), taint["effect"]) for taint in spec.get("taints", ())}
    # A drain reserves many nodes at once and opens them again itself, which is no news to their own claims.
    taints -= {each for each in taints if each[0] == RESERVED and each[1].startswith("drain.i-")}
    # Nor is the taint that mirrors a cordon.
    taints -= {each for each in taints if each[0] == "node.kubernetes.io/unschedulable"}
    # A node with custom user data may arrive with the taint but without the label.
    if "karpenter.sh/nodepool" not in meta.get("labels", {}) and not any(each[0] == UNREGISTERED for each in taints):
        return None
    own = {each for each in taints if each[0] in (RESERVED, UNREGISTERED)}
    ready, allocatable = _condition(node, "Ready").get("status"), node.get("status", {}).get("allocatable")
    return own, (ready, taints - own, allocatable, spec.get("providerID"), "deletionTimestamp" in meta)


def is_node_news(before: Any, after: Any) -> bool:
    """Joiner need not be told that it has lifted its own taints."""
    return before[1] != after[1] or not after[0] <= before[0]


def node_is_settled(node: Json) -> bool:
    meta = node["metadata"]
    initialized = meta.get("labels", {}).get("karpenter.sh/initialized") == "true"
    return initialized and _condition(node, "Ready").get("status") == "True" and "deletionTimestamp" not in meta


def _condition(obj: Json, type_: str) -> Json:
    return next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == type_), {})


@dataclass(frozen=True)
class Subject:
    hint: str
    field: str
    path: str
    state: Callable[[Json], object]
    removal_matters: bool = False
    selector: str = ""
    # Objects not worth a message when the shim starts, which it does whenever its node is replaced.
    settled: Callable[[Json], bool] = lambda _: False
    # A cluster may lack its CRD, and that is no reason for an alarm.
    optional: bool = False
    # Given an object's last state and its new one.
    is_news: Callable[[Any, Any], bool] = operator.ne


SUBJECTS = (
    Subject("provision", "pods", "/api/v1/pods", pod_state, selector="spec.nodeName="),
    Subject("provision", "nodePools", "/apis/karpenter.sh/v1/nodepools", pool_state, removal_matters=True),
    Subject("provision", "nodeClasses", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses", spec_state, removal_matters=True),
    Subject("provision", "nodeOverlays", "/apis/karpenter.sh/v1alpha1/nodeoverlays", spec_state, True, optional=True),
    Subject("provision", "capacityBuffers", BUFFERS, spec_state, optional=True),
    Subject("lifecycle", "nodes", "/api/v1/nodes", node_state, True, settled=node_is_settled, is_news=is_node_news),
    Subject("lifecycle", "claims", "/apis/karpenter.sh/v1/nodeclaims", claim_state),
)


def parse(text: bytes) -> Any:
    """Anyone can store managed fields that are nested too deeply for Python. Nothing that deep is of use here."""
    try:
        return json.loads(text)
    except RecursionError:
        kept, start, depth = [], 0, 0
        for token in re.finditer(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([{[])|([]}])', text):
            depth += bool(token[1]) - bool(token[2])
            if token[1] and depth == DEEPEST:
                kept.append(text[start : token.end()])
            elif token[2] and depth == DEEPEST - 1:
                start = token.start()
        return json.loads(b"".join([*kept, text[start:]]))


@contextmanager
def get(url: str, timeout: float) -> Iterator[HTTPResponse]:
    # Both files are read each time, because the kubelet replaces them.
    account = Path(os.environ.get("JOINER_SERVICE_ACCOUNT_DIR", "/var/run/secrets/kubernetes.io/serviceaccount"))
    headers = {"Authorization": f"Bearer {(account / 'token').read_text().strip()}", "User-Agent": "joiner-shim"}
    # This verifies chain and host. Python 3.13's default context also demands extensions that old clusters lack.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(account / "ca.crt")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    with closing(HTTPSConnection(host, port, context=tls, timeout=timeout)) as connection:
        connection.request("GET", url, headers=headers)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{response.status} {response.read(300).decode(errors='replace')}")
        yield response


class Watcher:
    def __init__(self, subject: Subject, notify: Callable[[Name], None]) -> None:
        self._subject = subject
        self._notify = notify
        self._seen: dict[str, tuple[str, object]] = {}
        self._starting = True
        self.watching, self.optional = False, subject.optional
        # Called whenever an object leaves the watch.
        self.on_departure: Callable[[], None] = lambda: None

    def remind(self) -> None:
        """Names one of the objects, if there are any."""
        for name, _ in list(self._seen.values())[:1]:
            self._notify((self._subject.field, name))

    def run(self) -> None:
        failures = 0
        while True:
            try:
                version = self._list()
                log.info("watching %s", self._subject.field)
                while True:
                    version = self._watch(version)
                    failures = 0
            except Exception as error:
                self.watching = False
                # Listing again mends every failure, an expired version (410) included.
                log.warning("lost the watch of %s: %r", self._subject.field, error)
                failures += 1
                back_off(failures)

    def _list(self) -> str:
        present: set[str] = set()
        query = {"limit": "500"}
        while True:
            with self._get(query) as response:
                page = parse(response.read())
            for obj in page["items"]:
                present.add(obj["metadata"]["uid"])
                self._observe(obj, silently=self._starting and self._subject.settled(obj))
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]
        for uid in self._seen.keys() - present:
            self._forget(uid)
        self._starting = False
        return str(page["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> str:
        query = {"watch": "true", "resourceVersion": version, "allowWatchBookmarks": "true"}
        started = time.monotonic()
        with self._get(query | {"timeoutSeconds": str(WATCH_SECONDS)}) as response:
            self.watching = True
            for line in response:
                event = parse(line)
                obj = event["object"]
                if event["type"] == "ERROR":
                    raise ConnectionError(f"{obj.get('code')} {obj.get('message')}")
                version = obj["metadata"]["resourceVersion"]
                if event["type"] == "DELETED":
                    self._forget(obj["metadata"]["uid"])
                elif event["type"] != "BOOKMARK":
                    self._observe(obj)
        # A server that is shutting down ends each watch at once.
        time.sleep(max(0.0, started + 1 - time.monotonic()))
        return version

    def _observe(self, obj: Json, silently: bool = False) -> None:
        meta, state = obj["metadata"], self._subject.state(obj)
        before = self._seen.pop(meta["uid"], None)
        if state is None:
            return
        name = f"{meta['namespace']}/{meta['name']}" if "namespace" in meta else meta["name"]
        self._seen[meta["uid"]] = name, state
        if not silently and (before is None or self._subject.is_news(before[1], state)):
            self._notify((self._subject.field, name))

    def _forget(self, uid: str) -> None:
        self.on_departure()
        if (before := self._seen.pop(uid, None)) and self._subject.removal_matters:
            self._notify((self._subject.field, before[0]))

    def _get(self, query: dict[str, str]) -> AbstractContextManager[HTTPResponse]:
        url = f"{self._subject.path}?{urlencode(query | {'fieldSelector': self._subject.selector})}"
        return get(url, timeout=WATCH_SECONDS + 15)


def watchers_for(notify: Callable[[str], Callable[[Name], None]]) -> list[Watcher]:
    """One for each subject. `notify` gives the function that takes the names for a kind of hint."""
    by_field = {subject.field: Watcher(subject, notify(subject.hint)) for subject in SUBJECTS}
    # A pod that is bound at once was never unschedulable, but it may have taken a buffer's room.
    by_field["pods"].on_departure = by_field["capacityBuffers"].remind
    return list(by_field.values())


@dataclass
class Window:
    """When to send: after a quiet spell that widens for as long as a burst lasts, or once a name has waited enough."""

    narrowest: float
    widest: float
    longest_wait: float
    _burst_began: float = 0
    _oldest: float = 0
    _newest: float = float("-inf")

    def arrive(self, now: float, first: bool) -> None:
        if now - self._newest > self.widest:
            self._burst_began = now
        if first:
            self._oldest = now
        self._newest = now

    def closes(self) -> float:
        quiet = min(self.narrowest + (self._newest - self._burst_began) / 2, self.widest)
        return min(self._newest + quiet, self._oldest + self.longest_wait)


def provisioning_window() -> Window:
    return Window(narrowest=0.15, widest=1, longest_wait=5)


def hint(kind: str, names: list[Name]) -> tuple[Json, list[Name]]:
    """One message, and the names that are left for the next."""
    message: Json = {"version": 1, "kind": kind}
    if kind == "heartbeat":
        return message, []
    if kind == "provision":
        # A pass reads everything afresh, so one message serves any number of names.
        message["firstSent"] = time.time()
        named, left = names[:NAMES_PER_PROVISION_HINT], []
    else:
        named, left = names[:NAMES_PER_LIFECYCLE_HINT], names[NAMES_PER_LIFECYCLE_HINT:]
    for field, name in named:
        message.setdefault(field, []).append(name)
    return message, left


class Outbox:
    def __init__(self, kind: str, queue_url: str, window: Window) -> None:
        self._kind = kind
        self._queue_url = queue_url
        self._window = window
        self._names: dict[Name, None] = {}
        self._changed = threading.Condition()

    def add(self, name: Name) -> None:
        with self._changed:
            self._window.arrive(time.monotonic(), first=not self._names)
            if self._kind != "provision" or len(self._names) < NAMES_PER_PROVISION_HINT:
                self._names[name] = None
            self._changed.notify()

    def run(self) -> None:
        names: list[Name] = []
        failures = 0
        while True:
            try:
                # A new session looks for credentials again.
                config = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 1})
                sqs = boto3.Session(region_name=os.environ.get("AWS_REGION")).client("sqs", config=config)
                while True:
                    names = names or self._take()
                    message, left = hint(self._kind, names)
                    sqs.send_message(QueueUrl=self._queue_url, MessageBody=json.dumps(message))
                    log.info("sent a %s hint for %d names", self._kind, len(names) - len(left))
                    names, failures = left, 0
            except Exception as error:
                log.warning("cannot send to %s: %r", self._queue_url, error)
                failures += 1
                back_off(failures)

    def _take(self) -> list[Name]:
        with self._changed:
            self._changed.wait_for(lambda: self._names)
            while (wait := self._window.closes() - time.monotonic()) > 0:
                self._changed.wait(wait)
            names, self._names = list(self._names), {}
        return names


def beat(watchers: list[Watcher], outbox: Outbox) -> None:
    """Silence raises an alarm, so a shim that runs but cannot watch stays silent."""
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        while not all(watcher.watching or watcher.optional for watcher in watchers):
            time.sleep(1)
        outbox.add(("", ""))


class Metrics:
    """Read when a scrape asks, so a cluster that nobody scrapes pays nothing."""

    def __init__(self) -> None:
        self._lock, self._asked = threading.Lock(), float("-inf")
        # The index, the text compressed up to the shim's own lines, the compressor there, and the nodes' labels.
        self._known: tuple[Json, bytes, Any, list[str]] = {}, b"", None, []

    def gzipped(self) -> tuple[bytes, bytes]:
        """In two pieces, so that scrapes share the first, which can have megabytes."""
        if self._lock.acquire(timeout=5):
            try:
                if time.monotonic() > self._asked + 1:
                    self._read()
            except Exception as error:
                log.warning("cannot read the metrics: %r", error)
            finally:
                self._lock.release()
        (index, text, packer, nodes), now = self._known, time.time()
        # Old values would pass for a quiet cluster. Prometheus marks a series stale once it is left out.
        if not (fresh := now < index.get("freshUntil", 0)):
            text, packer, nodes = b"", zlib.compressobj(wbits=31), []
        own = {"joiner_metrics_stale": int(not fresh), "karpenter_cluster_state_synced": int(fresh)}
        own |= {"joiner_metrics_timestamp_seconds": index["time"]} if index else {}
        lines = [f"# TYPE {name} gauge\n{name} {value}\n" for name, value in own.items()]
        lines += (f"node_time_seconds{node} {now:.3f}\n" for node in nodes)
        packer = packer.copy()
        return text, packer.compress("".join(lines).encode()) + packer.flush()

    def _read(self) -> None:
        self._asked = time.monotonic()
        index = json.loads(config_map("joiner-metrics")["data"]["index.json"])
        if index["version"] != 1:
            raise ValueError(f"the index has version {index['version']}")
        before, text, packer, nodes = self._known
        if index["digest"] != before.get("digest"):
            whole = b"".join(base64.b64decode(config_map(each)["binaryData"]["text.gz"]) for each in index["parts"])
            if hashlib.sha256(whole).hexdigest() != index["digest"]:
                raise ValueError("the parts are not those of the index, as while a sweep writes them")
            # Packed again, since not every client reads on after the end of one gzip stream.
            source, packer = gzip.GzipFile(fileobj=io.BytesIO(whole)), zlib.compressobj(3, wbits=31)
            text, nodes = b"", []
            while lines := source.read(1 << 20) + source.readline():
                text += packer.compress(lines)
                nodes += map(bytes.decode, re.findall(rb"\nnode_boot_time_seconds({.*}) ", b"\n" + lines))
        self._known = index | {key: float(index[key]) for key in ("time", "freshUntil")}, text, packer, nodes


def config_map(name: str) -> Any:
    with get(f"/api/v1/namespaces/kube-system/configmaps/{name}", timeout=3) as response:
        return parse(response.read())


def reply(request: bytes, metrics: Metrics) -> Iterator[bytes]:
    if not re.match(rb"GET /metrics[ ?]", request):
        yield b"HTTP/1.0 404 Not Found\r\n\r\nOnly GET /metrics is served\n"
        return
    head = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
    text, end = metrics.gzipped()
    if re.search(rb"(?im)^accept-encoding:.*gzip", request):
        yield from (head + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % (len(text) + len(end)), text, end)
        return
    # A gzip stream ends with the size of its content.
    yield head + b"Content-Length: %d\r\n\r\n" % int.from_bytes(end[-4:], "little")
    pieces = (each[start : start + 8192] for each in (text, end) for start in range(0, len(each), 8192))
    yield from map(zlib.decompressobj(wbits=31).decompress, pieces)


def answer_scrapes(listener: socket.socket, metrics: Metrics) -> None:
    """Any pod may connect, so time and memory are bounded. http.server would keep 6 MB of each client's headers."""
    while listener.fileno() >= 0:
        try:
            with listener.accept()[0] as client:
                request, began = b"", time.monotonic()
                while b"\r\n\r\n" not in request:
                    client.settimeout(max(began + 5 - time.monotonic(), 0))
                    if not (more := client.recv(LONGEST_REQUEST - len(request))):
                        raise ConnectionError("the request is cut short or too long")
                    request += more
                for piece in reply(request, metrics):
                    client.settimeout(max(began + 60 - time.monotonic(), 0))
                    client.sendall(piece)
        except Exception as error:
            log.warning("lost a scrape: %r", error)
            time.sleep(0.1)


def serve_metrics(host: str, port: int) -> socket.socket:
    """`::` is every address, also on a machine that has no IPv6."""
    both = host == "::" and socket.has_dualstack_ipv6()
    address, family = ("" if host == "::" else host, port), socket.AF_INET6 if both else socket.AF_INET
    listener, metrics = socket.create_server(address, family=family, dualstack_ipv6=both), Metrics()
    for _ in range(MOST_SCRAPES):
        threading.Thread(target=answer_scrapes, args=(listener, metrics), daemon=True).start()
    return listener


def start_metrics() -> None:
    while port := os.environ.get("JOINER_METRICS_PORT"):
        try:
            serve_metrics(os.environ.get("JOINER_METRICS_HOST", "127.0.0.1"), int(port))
            return
        except OSError as error:
            log.warning("cannot serve metrics on port %s: %r", port, error)
            time.sleep(5)


def back_off(failures: int) -> None:
    time.sleep(min(0.1 * 2 ** min(failures, 10), 10) * random.uniform(0.5, 1))


def main() -> None:
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        sys.exit(f"The shim needs these environment variables: {', '.join(missing)}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    outboxes = {
        "provision": Outbox("provision", os.environ["JOINER_PROVISIONING_QUEUE_URL"], provisioning_window()),
        "lifecycle": Outbox("lifecycle", os.environ["JOINER_LIFECYCLE_QUEUE_URL"], Window(0.1, 0.25, 1)),
        "heartbeat": Outbox("heartbeat", os.environ["JOINER_LIFECYCLE_QUEUE_URL"], Window(0, 0, 0)),
    }
    watchers = watchers_for(lambda kind: outboxes[kind].add)
    # A container's first process ignores signals that it does not handle. Whatever is unsent, its successor lists.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: os._exit(0))
    for run in [outbox.run for outbox in outboxes.values()] + [watcher.run for watcher in watchers] + [start_metrics]:
        threading.Thread(target=run, daemon=True).start()
    beat(watchers, outboxes["heartbeat"])


if __name__ == "__main__":
    main()
