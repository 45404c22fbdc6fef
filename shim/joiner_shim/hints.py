"""Gathers names into messages, and sends them to a queue."""

import json
import logging
import os
import threading
import time
from dataclasses import dataclass

import boto3
from botocore.config import Config

from joiner_shim.api_server import Json
from joiner_shim.backoff import back_off

Name = tuple[str, str]  # the message's field, and a name to put in it

NAMES_PER_PROVISION_HINT = 100
# Lifecycle takes a step for each name, and ten messages must fit in its 30 s.
NAMES_PER_LIFECYCLE_HINT = 10

log = logging.getLogger("shim")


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
