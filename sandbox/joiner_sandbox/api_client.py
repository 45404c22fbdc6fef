"""The sandbox's own way to the API server: plain JSON, and none of the product's client."""

import json
import logging
import threading
from collections.abc import Iterator
from typing import Any

import urllib3

from joiner.api.base import Json
from joiner_sandbox.control_plane import ControlPlane
from joiner_sandbox.errors import SandboxError

log = logging.getLogger(__name__)


class ApiError(SandboxError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ApiClient:
    def __init__(self, plane: ControlPlane) -> None:
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", plane.port, ca_certs=str(plane.ca_file), maxsize=16, retries=False, timeout=60
        )
        self._headers = {"Authorization": f"Bearer {plane.token}", "User-Agent": "joiner-sandbox"}

    def request(self, method: str, path: str, body: Json | None = None, *, content_type: str = "json") -> Json:
        headers = self._headers | {"Content-Type": f"application/{content_type}"}
        try:
            reply = self._pool.request(method, path, body=json.dumps(body) if body else None, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        if reply.status >= 300:
            raise ApiError(reply.status, f"{method} {path}: {reply.data.decode(errors='replace')}")
        parsed: Json = reply.json()
        return parsed

    def items(self, path: str) -> list[Json]:
        return list(self.request("GET", path)["items"])

    def if_found(self, method: str, path: str, body: Json | None = None, *, content_type: str = "json") -> Json | None:
        try:
            return self.request(method, path, body, content_type=content_type)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def follow(self, path: str, fields: str, stopped: threading.Event) -> Iterator[tuple[str, Any]]:
        """Yields ("LISTED", items), then each watch event; lists again whenever the watch breaks."""
        while not stopped.is_set():
            try:
                listed = self.request("GET", f"{path}?fieldSelector={fields}")
                yield "LISTED", listed["items"]
                yield from self._watch(path, fields, listed["metadata"]["resourceVersion"])
            except (ApiError, urllib3.exceptions.HTTPError, OSError, ValueError) as error:
                log.debug("watch of %s broke: %s", path, error)
            stopped.wait(0.5)

    def _watch(self, path: str, fields: str, version: str) -> Iterator[tuple[str, Json]]:
        url = f"{path}?watch=1&fieldSelector={fields}&resourceVersion={version}"
        with self._pool.request("GET", url, headers=self._headers, preload_content=False, timeout=None) as stream:
            for line in stream:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]
