"""The real handlers, each in an environment of its own, fed from the fake queues one invocation at a time."""

import importlib
import os
from collections import Counter
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

from joiner.api.clock import Deadline
from joiner.runtime.context import Cache, Context
from joiner.settings import Settings
from joiner_functions import wiring
from tests.support.fakes.clock import SeededIds

QUEUES = {"interruption": "interruption", "provision": "provisioning", "lifecycle": "lifecycle"}
_TIMEOUTS = dict.fromkeys(QUEUES, 30) | {"sweep": 300}
_VISIBILITY_SECONDS = 60


@cache
def _usual_settings(given, _environment):
    """Reading them takes longer than the rest of a cluster's set-up."""
    return Settings(**dict(given))


class Log:
    def __init__(self, function, clock, lines):
        self._function, self._clock, self._lines = function, clock, lines

    def info(self, message, **fields):
        self._lines.append((self._function, f"{self._clock.stamp()} {self._function}: {message} {fields}"))

    warning = info

    def exception(self, message, **fields):
        self.info(message, **fields)
        wiring.logger.exception(message, extra=fields)


class Functions:
    """`errors` has each failed sweep and message, and `metrics` the sum of each metric."""

    def __init__(self, clock, cloud, api_server):
        self.invocations, self.errors, self.lines, self.metrics = [], [], [], Counter()
        self._clock, self._cloud, self._api_server, self._ids = clock, cloud, api_server, SeededIds()
        self._paused, self._environments = set(), {}
        self._given = {"cluster_name": cloud.cluster_name, "table_name": "joiner", "refresh_function": "refresh"}
        for queue in QUEUES.values():
            self._given[f"{queue}_dead_letter_url"] = cloud.queues.create(f"{queue}-dead")
            url = cloud.queues.create(queue, dead_letters=f"{queue}-dead")
            if queue != "interruption":
                self._given[f"{queue}_queue_url"] = url
        read = frozenset((name, os.environ[name]) for name in os.environ if name.startswith(("JOINER_", "AWS_REGION")))
        self.settings = _usual_settings(frozenset(self._given.items()), read)

    def tune(self, **settings):
        self._given |= settings
        self.settings = Settings(**self._given)
        self.make_cold()

    def make_cold(self):
        self._environments.clear()

    def pause(self, *functions):
        self._paused |= set(functions or _TIMEOUTS)

    def resume(self, *functions):
        self._paused -= set(functions or _TIMEOUTS)

    def is_paused(self, function):
        return function in self._paused

    def running(self, function=None):
        """Nothing runs while a test does."""
        return []

    def context(self, function="test"):
        """A cold one, for a test that calls a controller itself."""
        return Context(
            settings=self.settings,
            clock=self._clock,
            ids=self._ids,
            **self._cloud.clients(),
            connect=lambda _: self._api_server.connect(),
            cache=Cache(self._clock),
            log=Log(function, self._clock, self.lines),
            metric=lambda name, value: self.metrics.update({name: value}),
            deadline=Deadline.after(_TIMEOUTS["sweep"], self._clock),
        )

    def invoke(self, function, event=None):
        if function not in self._environments:
            self._environments[function] = self.context(function)
        deadline = Deadline.after(_TIMEOUTS[function], self._clock)
        lambda_context = SimpleNamespace(
            function_name=function,
            memory_limit_in_mb=1024,
            invoked_function_arn=function,
            aws_request_id=str(len(self.invocations)),
            get_remaining_time_in_millis=lambda: deadline.seconds_left() * 1000,
        )
        self.invocations.append(SimpleNamespace(function=function, event=event, started=self._clock.time()))
        handler = importlib.import_module(f"joiner_functions.{function}").handler
        earlier = len(self._cloud.calls)
        try:
            with patch.object(wiring, "_environment", lambda: self._environments[function]):
                return handler(event or {}, lambda_context)
        finally:
            for call in self._cloud.calls[earlier:]:
                call.role, call.service = function, getattr(call, "service", "ec2")

    def sweep(self):
        try:
            self.invoke("sweep")
        except Exception as error:
            wiring.logger.exception("The sweep failed")
            self.errors.append(f"sweep: {error!r}")

    def poll(self):
        """Gives each function a batch of what is due. Returns whether there was any."""
        queues, before = self._cloud.queues, len(self.invocations)
        for function, queue in QUEUES.items():
            if function in self._paused or not (batch := queues.take(queue, _VISIBILITY_SECONDS)):
                continue
            reply = self.invoke(function, {"Records": [_record(queue, each) for each in batch]})
            failed = {each["itemIdentifier"] for each in reply["batchItemFailures"]}
            for each in batch:
                if each.id in failed:
                    self.errors.append(f"{function}: {each.body}")
                else:
                    queues.delete(queue, each.receipt)
        return len(self.invocations) > before


def _record(queue, message):
    return {
        "messageId": message.id,
        "body": message.body,
        "receiptHandle": message.receipt,
        "attributes": {
            "ApproximateReceiveCount": str(message.receives),
            "SentTimestamp": str(int(message.sent_at * 1000)),
        },
        "eventSource": "aws:sqs",
        "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{queue}",
    }
