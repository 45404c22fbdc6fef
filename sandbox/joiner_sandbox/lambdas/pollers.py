"""SQS event source mappings. A message that is not deleted comes back, and the queue redrives it in the end."""

import threading
from contextlib import suppress
from functools import partial
from typing import Any

from joiner.api.base import Json
from joiner_sandbox.aws.calls import ApiError
from joiner_sandbox.aws.queues import Message, Queues
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.lambdas.service import Lambdas
from joiner_sandbox.stack import name_in

# Messages that are sent together arrive in one batch.
_GATHER_SECONDS = 0.02
_IDLE_SECONDS = 1
# Lambda's own limit for a mapping that sets none.
_UNLIMITED = 1250


def succeeded(ids: set[str], response: Any) -> set[str]:
    """The messages that a partial batch response lets go. One that Lambda cannot read fails them all."""
    if response is None:
        return ids
    failures = (response.get("batchItemFailures") or []) if isinstance(response, dict) else None
    if not isinstance(failures, list):
        return set()
    failed = {str(each.get("itemIdentifier")) if isinstance(each, dict) else "" for each in failures}
    return ids - failed if failed <= ids else set()


class Poller:
    def __init__(self, mapping: Json, queues: Queues, lambdas: Lambdas) -> None:
        if mapping.get("MaximumBatchingWindowInSeconds") or "FilterCriteria" in mapping:
            raise SandboxError("The sandbox runs no event source mapping with a batch window or a filter.")
        self.function = lambdas.find(mapping["FunctionName"]).name
        self._queue = name_in(mapping["EventSourceArn"])
        self._batch_size = mapping.get("BatchSize", 10)
        self._partial = "ReportBatchItemFailures" in mapping.get("FunctionResponseTypes", [])
        self._turns = threading.Semaphore(mapping.get("ScalingConfig", {}).get("MaximumConcurrency", _UNLIMITED))
        self._queues = queues
        self._lambdas = lambdas

    def run(self, stopped: threading.Event) -> None:
        while self._turns.acquire() and not stopped.is_set():
            with self._lambdas.triggering(self.function) as allowed:
                messages = self._queues.receive(self._queue, self._batch_size) if allowed else []
                if messages:
                    self._lambdas.dispatch(self.function, partial(self._deliver, messages))
            if not messages:
                self._turns.release()
                self._await_work(allowed=allowed)
                stopped.wait(_GATHER_SECONDS)

    def _await_work(self, *, allowed: bool) -> None:
        """Not a long poll, which would take a message after its function had been paused."""
        if not allowed:
            self._lambdas.await_resumed(self.function, _IDLE_SECONDS)
            return
        # A reset removes the queue for a moment.
        with suppress(ApiError):
            self._queues.await_message(self._queue, _IDLE_SECONDS)

    def _deliver(self, messages: list[Message]) -> None:
        try:
            invocation = self._lambdas.invoke(self.function, {"Records": [message.record() for message in messages]})
            if invocation.error:
                return
            done = succeeded({message.id for message in messages}, invocation.result if self._partial else None)
            for message in messages:
                if message.id in done:
                    self._queues.delete(self._queue, message.receipt)
        finally:
            self._turns.release()
