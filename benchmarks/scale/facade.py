"""Stands before the real API server and adds a generated cluster to its lists, paged and gzipped as it would.

Writes to generated objects are applied here, as are all events. Everything else is passed on.
A watch is the real server's, uncompressed as there, with the changes to generated pods among its events.
"""

import gzip
import json
import ssl
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import urllib3

from benchmarks.scale.generated import Generated
from benchmarks.scale.history import History
from joiner.api.base import Json, timestamp
from joiner_sandbox.control_plane import ControlPlane

_PAGE_SIZE = 500
_TOKEN = "generated-"
# How often a kubelet reports a status that has not changed.
_REPORT_SECONDS = 300
_PASSED_ON = ("Authorization", "Accept", "Accept-Encoding", "Content-Type")


class Reply(NamedTuple):
    status: int
    body: bytes
    gzipped: bool = False


class Facade(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane: ControlPlane, next_version: Callable[[], int]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.directory / "server.crt", plane.directory / "server.key")
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self._real = urllib3.HTTPSConnectionPool("127.0.0.1", plane.port, ca_certs=str(plane.ca_file), maxsize=32)
        self._lock = threading.Lock()
        self._objects: dict[str, dict[str, Json]] = {}
        self._pages: dict[str, list[bytes]] = {}
        self._history, self._reporting = History(next_version), cycle(list[str]())
        self.events: dict[str, Json] = {}
        self.pod_bytes = 0
        self.forget_traffic()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def forget_traffic(self) -> None:
        self.requests: Counter[str] = Counter()
        self.bytes_sent = 0

    def show(self, cluster: Generated) -> None:
        kinds = {
            "nodeclaims": cluster.claims,
            "nodes": cluster.nodes,
            "daemonsets": cluster.daemon_sets,
            "poddisruptionbudgets": cluster.budgets,
        }
        self._objects = {kind: {each["metadata"]["name"]: each for each in items} for kind, items in kinds.items()}
        self._pages, self.events, self._reporting = {}, {}, cycle(list(self._objects["nodes"]))
        self.show_pods(cluster.pods())
        self.render()

    def show_pods(self, pods: Iterable[str]) -> None:
        """No watch can follow this."""
        self._history.expire()
        self._pages["pods"] = _paged(pods)
        # A gzip stream ends with the size of its content.
        self.pod_bytes = sum(int.from_bytes(page[-4:], "little") for page in self._pages["pods"])

    def replace_pod(self) -> None:
        """A workload's pod ends, and its successor starts on the same node."""
        page = json.loads(gzip.decompress(self._pages["pods"][0]))
        index, old = next(
            each for each in enumerate(page["items"]) if each[1]["metadata"]["namespace"] != "kube-system"
        )
        uid = str(uuid.uuid4())
        new = _merged(old, {"metadata": {"name": old["metadata"]["generateName"] + uid[:8], "uid": uid}})
        page["items"][index] = self._history.replace(old, new)
        self._pages["pods"][0] = gzip.compress(json.dumps(page, separators=(",", ":")).encode(), compresslevel=1)

    def report_nodes(self, seconds: float) -> None:
        """As many kubelets report their node's status as do in that time."""
        nodes, now = self._objects["nodes"], timestamp(datetime.now(UTC))
        for name in islice(self._reporting, round(len(nodes) * seconds / _REPORT_SECONDS)):
            conditions = [each | {"lastHeartbeatTime": now} for each in nodes[name]["status"]["conditions"]]
            version = str(int(nodes[name]["metadata"]["resourceVersion"]) + 1)
            report = {"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}}
            nodes[name] = _merged(nodes[name], report)
        self._pages.pop("nodes", None)
        self.render()

    def age_pod_events(self) -> None:
        """Spares the wait for `consolidateAfter`."""
        for claim in self._objects["nodeclaims"].values():
            if "lastPodEventTime" in claim["status"]:
                claim["status"]["lastPodEventTime"] = claim["metadata"]["creationTimestamp"]
        self._pages.pop("nodeclaims", None)

    def render(self) -> None:
        """Makes the pages that writes have outdated, which would otherwise be done while a function waits."""
        for kind in self._objects:
            self._pages_of(kind)

    def answer(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Reply:
        url = urlsplit(target)
        parts = url.path.split("/")[3 if url.path.startswith("/api/") else 4 :]
        kind, name, *_ = (*(parts[2:] if parts[0] == "namespaces" and parts[2:] else parts), "")
        query = dict(parse_qsl(url.query))
        with self._lock:
            self.requests[f"{method} {kind}"] += 1
            reply = self._own(method, kind, name, query, body)
        if reply is None:
            target = f"{url.path}?{urlencode(query)}"
            real = self._real.request(method, target, body=body or None, headers=headers, decode_content=False)
            reply = Reply(real.status, real.data, real.headers.get("Content-Encoding") == "gzip")
        with self._lock:
            self.bytes_sent += len(reply.body)
        return reply

    def watch(self, target: str, headers: dict[str, str]) -> Iterator[bytes]:
        url = urlsplit(target)
        real = self._real.request("GET", target, headers=headers, preload_content=False)
        if url.path != "/api/v1/pods" or real.status != 200:
            raise NotImplementedError(f"no generated changes for {target}, or the real server says {real.status}")
        with self._lock:
            self.requests["WATCH pods"] += 1
        with closing(real):
            for line in self._history.merged(int(dict(parse_qsl(url.query))["resourceVersion"]), _lines(real)):
                with self._lock:
                    self.bytes_sent += len(line)
                yield line

    def _own(self, method: str, kind: str, name: str, query: dict[str, str], body: bytes) -> Reply | None:
        if (method, kind) == ("POST", "events"):
            event = json.loads(body)
            return Reply(201 if self.events.setdefault(event["metadata"]["name"], event) is event else 409, body)
        if found := self._objects.get(kind, {}).get(name):
            if method != "GET":
                deleted = {"metadata": {"deletionTimestamp": timestamp(datetime.now(UTC))}}
                found = self._objects[kind][name] = _merged(found, deleted if method == "DELETE" else json.loads(body))
                self._pages.pop(kind, None)
            return Reply(200, json.dumps(found).encode())
        # The narrow lists are for what is pending, joining or leaving, which no generated object is.
        narrow = "labelSelector" in query or "spec.nodeName" in query.get("fieldSelector", "")
        token = query.get("continue", f"{_TOKEN}0")
        if method != "GET" or name or narrow or not token.startswith(_TOKEN):
            return None
        pages, number = self._pages_of(kind), int(token.removeprefix(_TOKEN))
        if number < len(pages):
            return Reply(200, pages[number], gzipped=True)
        # The real server's objects come last.
        query.pop("continue", None)
        return None

    def _pages_of(self, kind: str) -> list[bytes]:
        if kind in self._objects and kind not in self._pages:
            self._pages[kind] = _paged(json.dumps(each, separators=(",", ":")) for each in self._objects[kind].values())
        return self._pages.get(kind, [])


def _lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    rest = b""
    for chunk in response.stream(None):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (each + b"\n" for each in lines)


def _paged(items: Iterable[str]) -> list[bytes]:
    pages: list[bytes] = []
    rest = iter(items)
    while batch := list(islice(rest, _PAGE_SIZE)):
        text = f'{{"metadata":{{"continue":"{_TOKEN}{len(pages) + 1}"}},"items":[{",".join(batch)}]}}'
        pages.append(gzip.compress(text.encode(), compresslevel=1))
    return pages


def _merged(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    changed = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in changed.items() if value is not None}


class _Handler(BaseHTTPRequestHandler):
    server: Facade
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # A function is killed with its connections open.
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
        if "watch=true" in self.path:
            self._stream(self.server.watch(self.path, headers))
            return
        reply = self.server.answer(self.command, self.path, headers, body)
        head = f"HTTP/1.1 {reply.status} \r\nContent-Type: application/json\r\nContent-Length: {len(reply.body)}\r\n"
        self.wfile.write((head + "Content-Encoding: gzip\r\n" * reply.gzipped + "\r\n").encode() + reply.body)

    def _stream(self, lines: Iterable[bytes]) -> None:
        self.wfile.write(b"HTTP/1.1 200 \r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n")
        for line in lines:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PATCH = do_DELETE = _serve
