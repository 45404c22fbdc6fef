"""Lists and watches each subject, and names the objects that have news."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from http.client import HTTPResponse
from urllib.parse import urlencode

from joiner_shim.api_server import Json, get, parse
from joiner_shim.backoff import back_off
from joiner_shim.hints import Name
from joiner_shim.subjects import SUBJECTS, Subject

WATCH_SECONDS = 60

log = logging.getLogger("shim")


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
