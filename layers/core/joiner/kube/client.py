"""A typed client over the Kubernetes API, through EKS or a kubeconfig. It parses replies straight into slim models."""

import builtins
import json
import math
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import urllib3

from joiner.api.base import Json, KubeObject
from joiner.api.clock import CALLS_END, SYSTEM_CLOCK, Clock, Deadline
from joiner.api.cluster import ClusterInfo
from joiner.api.ids import RANDOM_IDS
from joiner.aws.client import Aws
from joiner.kube.connection import Connection, through_eks, through_kubeconfig
from joiner.kube.errors import Conflict, KubeError, NotFound, OutOfTime, Unanswered, Unreachable, error_for
from joiner.kube.pages import Listing, OnUnreadable, parse

T = TypeVar("T", bound=KubeObject)
FIELD_MANAGER = "joiner"
_PAGE_SIZE = 500
_TIMEOUT = (3.0, 15.0)
_ATTEMPTS = 4
# A cache that is up to date answers within milliseconds, and one that is not is not worth waiting for.
_WATCH_SILENCE_SECONDS = 1.0
_CACHE_BEHIND = 504
_JSON = "application/json"
_METADATA_ALONE = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"


def _path(api_version: str, plural: str, namespace: str = "", name: str = "") -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{plural}" + (f"/{quote(name, safe='')}" if name else "")


def path_of(obj: KubeObject) -> str:
    return _path(obj.API_VERSION, obj.PLURAL, obj.namespace, obj.name)


def _manifest_path(manifest: Json) -> str:
    kind, meta = manifest["kind"].lower(), manifest["metadata"]
    plural = f"{kind}es" if kind.endswith("s") else f"{kind[:-1]}ies" if kind.endswith("cy") else f"{kind}s"
    return _path(manifest["apiVersion"], plural, meta.get("namespace", ""), meta["name"])


class Kube:
    def __init__(self, connection: Connection, *, writes: bool = True, clock: Clock = SYSTEM_CLOCK) -> None:
        self._connection = connection
        self._writes = writes
        self._clock = clock
        self._kept: dict[type[KubeObject], Mapping[bytes, Any]] = {}

    def read_only(self) -> "Kube":
        reader = Kube(self._connection, writes=False, clock=self._clock)
        reader._kept = self._kept
        return reader

    def get(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        try:
            return parse(kind, self.request("GET", _path(kind.API_VERSION, kind.PLURAL, namespace, name)))
        except NotFound:
            return None

    def list(
        self,
        kind: type[T],
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        on_unreadable: OnUnreadable | None = None,
        keep: bool = False,
        until: Deadline | None = None,
        not_older_than: str = "",
        enough: int = 0,
    ) -> builtins.list[T]:
        """Every match or an error, never part of a list. `on_unreadable` is told of objects to leave out.

        With `keep`, later lists of the kind reuse each object for as long as the server sends the same bytes for it.
        No further page is asked for after `until`. Only a caller that says how many are `enough` may get a part.

        Given a resource version, or "0" for any, the API server answers from its cache. For a list that is current, it
        may have to decode every stored object of the kind, however few match.
        """
        path = _path(kind.API_VERSION, kind.PLURAL, namespace)
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(enough or _PAGE_SIZE)}
        listing = Listing(kind, self._kept.get(kind, {}), on_unreadable)
        while token := listing.add(self._page(path, query, not_older_than)):
            if enough and len(listing.items) >= enough:
                break
            query["continue"] = token
            if until and until.passed():
                if keep:
                    self._kept[kind] = max(listing.by_content, self._kept.get(kind, {}), key=len)
                raise OutOfTime(0, f"the time ran out after {len(listing.items)} {kind.PLURAL}")
        if keep:
            self._kept[kind] = listing.by_content
        return listing.items

    def keep_only(self, kind: type[T], current: Iterable[T]) -> None:
        """Lets go of the other objects that a list with `keep` has kept."""
        ids = set(map(id, current))
        self._kept[kind] = {content: each for content, each in self._kept.get(kind, {}).items() if id(each) in ids}

    def list_if_served(self, kind: type[T]) -> builtins.list[T]:
        """Without its CRD there can be none of a kind."""
        try:
            return self.list(kind)
        except NotFound:
            return []

    def watch(self, kind: type[T], fields: str, after: str, until: Deadline) -> Generator[bytes, None, None]:
        """The events after that resource version, each as JSON, for as long as they keep coming. It is tried once."""
        path = _path(kind.API_VERSION, kind.PLURAL)
        # The server's own limit is for a client that is frozen or killed before it can hang up.
        limit = max(math.ceil(until.seconds_left()), 1)
        query = urlencode({"watch": "true", "resourceVersion": after, "fieldSelector": fields, "timeoutSeconds": limit})
        url = f"{self._connection.host}{path}?{query}"
        headers = {"Accept": _JSON, "User-Agent": FIELD_MANAGER} | self._connection.credentials(False)
        connect, read = _timeout("GET", path)
        try:
            with closing(
                self._connection.send("GET", url, headers, None, (connect, min(read, _WATCH_SILENCE_SECONDS)))
            ) as response:
                if response.status >= 300:
                    raise error_for(response.status, _message(response.read()), write=False)
                rest = b""
                for chunk in response.stream(None):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield from lines
                    if until.passed():
                        return
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unreachable(0, f"watching {path}: {error}") from error

    def create(self, kind: type[T], body: Json) -> T:
        path = _path(kind.API_VERSION, kind.PLURAL, body["metadata"].get("namespace", ""))
        manifest = {"apiVersion": kind.API_VERSION, "kind": kind.KIND, **body}
        return parse(kind, self.request("POST", path, body=manifest))

    def patch(self, obj: T, changes: Json, *, locked: bool = False) -> T:
        """A merge patch. It replaces whole lists, so change those `locked`: Conflict unless `obj` is current."""
        return self._patch(obj, "", changes, locked)

    def patch_status(self, obj: T, status: Json, *, locked: bool = True) -> T:
        return self._patch(obj, "/status", {"status": status}, locked)

    def remove_finalizer(self, obj: KubeObject, finalizer: str) -> None:
        if finalizer in obj.metadata.finalizers:
            kept = [each for each in obj.metadata.finalizers if each != finalizer]
            with suppress(NotFound):
                self.patch(obj, {"metadata": {"finalizers": kept}}, locked=True)

    def delete(self, obj: KubeObject, *, grace_seconds: int | None = None, locked: bool = False) -> None:
        """Delete this very object, not a successor of the same name. One that is already gone is no error."""
        preconditions = {"uid": obj.metadata.uid}
        if locked:
            preconditions["resourceVersion"] = obj.metadata.resource_version
        options = {"preconditions": preconditions, "gracePeriodSeconds": grace_seconds}
        try:
            self.request("DELETE", path_of(obj), body=options)
        except NotFound:
            pass
        except Conflict:
            if locked:
                raise

    def apply(self, manifest: Json, *, echo: bool = True) -> Json:
        """Server-side apply, taking over the fields that `manifest` sets. Without `echo`, only metadata comes back."""
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        reply = self.request(
            "PATCH",
            _manifest_path(manifest),
            query=query,
            body=manifest,
            content_type="application/apply-patch+yaml",
            accept=_JSON if echo else _METADATA_ALONE,
        )
        applied: Json = json.loads(reply)
        return applied

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Json | builtins.list[Json] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
        wait_if_busy: bool = True,
    ) -> bytes:
        if method != "GET" and not self._writes:
            raise KubeError(0, f"{method} {path}: this client only reads")
        url = f"{self._connection.host}{path}"
        if given := {key: value for key, value in (query or {}).items() if value}:
            url += f"?{urlencode(given)}"
        renew = False
        for attempt in range(1, _ATTEMPTS + 1):
            headers = {"Accept": accept, "Accept-Encoding": "gzip", "Content-Type": content_type}
            headers |= {"User-Agent": FIELD_MANAGER} | self._connection.credentials(renew)
            timeout = _timeout(method, path)
            try:
                response = self._connection.send(method, url, headers, body, timeout)
                data: bytes = response.read()
            except (urllib3.exceptions.HTTPError, OSError) as error:
                # Lambda drops idle connections while frozen. Every write here is safe to repeat once.
                if attempt > 1 or ((end := CALLS_END.get()) and end.passed()):
                    failure = Unreachable if method == "GET" else Unanswered
                    raise failure(0, f"{method} {path}: {error}") from error
                continue
            if response.status < 300:
                return data
            if response.status == 401 and not renew:
                renew = True
            elif response.status == 429 and wait_if_busy and attempt < _ATTEMPTS:
                wait = response.headers.get("Retry-After", "1")
                self._clock.sleep(min(int(wait) if wait.isdigit() else 1, 2) * RANDOM_IDS.jitter(0.5, 1.5))
            else:
                break
        raise error_for(response.status, _message(data), write=method != "GET")

    def _page(self, path: str, query: Mapping[str, str], not_older_than: str) -> bytes:
        if not_older_than and "continue" not in query:
            cached = {"resourceVersion": not_older_than, "resourceVersionMatch": "NotOlderThan"}
            try:
                return self.request("GET", path, query={**query, **cached})
            except KubeError as error:
                if error.status != _CACHE_BEHIND:
                    raise
        return self.request("GET", path, query=query)

    def _patch(self, obj: T, subresource: str, changes: Json, locked: bool) -> T:
        # The uid keeps the patch off a successor of the same name.
        guard = {"resourceVersion": obj.metadata.resource_version} if locked else {"uid": obj.metadata.uid}
        body = {**changes, "metadata": {**changes.get("metadata", {}), **guard}}
        path = path_of(obj) + subresource
        return parse(type(obj), self.request("PATCH", path, body=body, content_type="application/merge-patch+json"))


def _timeout(method: str, path: str) -> tuple[float, float]:
    """To connect, and to read."""
    if (end := CALLS_END.get()) is None:
        return _TIMEOUT
    if (left := end.seconds_left()) <= 0:
        raise OutOfTime(0, f"{method} {path}: the time ran out")
    return min(_TIMEOUT[0], left), min(_TIMEOUT[1], left)


def _message(data: bytes) -> str:
    try:
        status = json.loads(data)
        # A refused eviction names its budget only among the causes.
        details = (cause.get("message", "") for cause in (status.get("details") or {}).get("causes", ()))
        return " ".join([status["message"], *(each for each in details if each not in status["message"])])
    except (ValueError, KeyError, TypeError, AttributeError):
        return data[:300].decode(errors="replace")


def connect_eks(aws: Aws, cluster: ClusterInfo) -> Kube:
    return Kube(through_eks(aws, cluster))


def connect_kubeconfig(path: Path | str | None = None, context: str | None = None) -> Kube:
    return Kube(through_kubeconfig(path, context))
