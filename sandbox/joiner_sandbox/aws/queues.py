"""Standard queues with delay, visibility and redrive. A waiting receiver sleeps until there is something to do."""

import hashlib
import heapq
import itertools
import json
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from joiner_sandbox.aws.calls import ACCOUNT, REGION, ApiError, Params

_DEFAULTS = {
    "DelaySeconds": "0",
    "MaximumMessageSize": "1048576",
    "MessageRetentionPeriod": "345600",
    "ReceiveMessageWaitTimeSeconds": "0",
    "VisibilityTimeout": "30",
}


def queue_arn(name: str) -> str:
    return f"arn:aws:sqs:{REGION}:{ACCOUNT}:{name}"


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    queue: str
    body: str
    sent_at: float
    message_attributes: Mapping[str, Params]
    receipt: str = ""
    receive_count: int = 0
    first_received_at: float = 0.0

    @property
    def md5(self) -> str:
        return hashlib.md5(self.body.encode(), usedforsecurity=False).hexdigest()

    @property
    def attributes(self) -> dict[str, str]:
        return {
            "ApproximateReceiveCount": str(self.receive_count),
            "SentTimestamp": str(int(self.sent_at * 1000)),
            "SenderId": ACCOUNT,
            "ApproximateFirstReceiveTimestamp": str(int(self.first_received_at * 1000)),
        }

    def record(self) -> dict[str, Any]:
        """As Lambda's event source mapping presents it to a function."""
        return {
            "messageId": self.id,
            "receiptHandle": self.receipt,
            "body": self.body,
            "attributes": self.attributes,
            "messageAttributes": {
                name: {"stringValue": value.get("StringValue"), "dataType": value["DataType"]}
                for name, value in self.message_attributes.items()
            },
            "md5OfBody": self.md5,
            "eventSource": "aws:sqs",
            "eventSourceARN": queue_arn(self.queue),
            "awsRegion": REGION,
        }


@dataclass
class _Queue:
    attributes: dict[str, str]
    changed: threading.Condition
    # Each copy of a message has a key of its own, and a time from which it is visible.
    copies: dict[int, tuple[float, Message]] = field(default_factory=dict)
    # A heap of those times. An entry that no longer agrees with `copies` is skipped.
    schedule: list[tuple[float, int]] = field(default_factory=list)

    def put(self, key: int, message: Message, delay: float) -> None:
        visible_at = time.monotonic() + delay
        self.copies[key] = (visible_at, message)
        heapq.heappush(self.schedule, (visible_at, key))
        self.changed.notify_all()


class Queues:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._queues: dict[str, _Queue] = {}
        self._keys = itertools.count()
        # Given a queue's name and a body, returns an extra delay for each copy to deliver:
        # [] drops the message, [0, 0] repeats it, [5] holds it back.
        self.tamper: Callable[[str, str], Sequence[float]] | None = None

    def create(self, name: str, attributes: Mapping[str, str]) -> None:
        with self._lock:
            self._check_redrive(attributes)
            queue = self._queues.setdefault(name, _Queue({**_DEFAULTS, **attributes}, threading.Condition(self._lock)))
            if not attributes.items() <= queue.attributes.items():
                raise ApiError("QueueNameExists", f"The queue {name} already exists with different attributes.")

    def configure(self, name: str, attributes: Mapping[str, str]) -> None:
        with self._lock:
            self._check_redrive(attributes)
            self._queue(name).attributes.update(attributes)

    def remove(self, name: str) -> None:
        with self._lock:
            self._queue(name).changed.notify_all()
            del self._queues[name]

    def names(self) -> list[str]:
        return sorted(self._queues)

    def attributes(self, name: str) -> dict[str, str]:
        with self._lock:
            queue, now = self._queue(name), time.monotonic()
            waiting = [message for visible_at, message in queue.copies.values() if visible_at > now]
            in_flight = sum(1 for message in waiting if message.receipt)
            return {
                **queue.attributes,
                "QueueArn": queue_arn(name),
                "ApproximateNumberOfMessages": str(len(queue.copies) - len(waiting)),
                "ApproximateNumberOfMessagesNotVisible": str(in_flight),
                "ApproximateNumberOfMessagesDelayed": str(len(waiting) - in_flight),
            }

    def send(
        self, queue_name: str, body: str, delay: float | None = None, attributes: Mapping[str, Params] | None = None
    ) -> Message:
        queue = self._queue(queue_name)
        limit = queue.attributes["MaximumMessageSize"]
        if not 0 < len(body.encode()) <= int(limit):
            raise ApiError("InvalidParameterValue", f"A message must have between 1 and {limit} bytes.")
        delay = float(queue.attributes["DelaySeconds"]) if delay is None else delay
        if not 0 <= delay <= 900:
            raise ApiError("InvalidParameterValue", f"Value {delay} for DelaySeconds is invalid: use 0 to 900.")
        message = Message(str(uuid.uuid4()), queue_name, body, time.time(), attributes or {})
        extra_delays = self.tamper(queue_name, body) if self.tamper else (0,)
        with self._lock:
            for extra in extra_delays:
                queue.put(next(self._keys), message, delay + extra)
        return message

    def receive(
        self, queue_name: str, max: int = 10, wait_seconds: float = 0, visibility: float | None = None
    ) -> list[Message]:
        deadline = time.monotonic() + wait_seconds
        with self._lock:
            while True:
                queue = self._queue(queue_name)
                messages = self._take(queue, max, visibility)
                if messages or time.monotonic() >= deadline:
                    return messages
                wake_at = min(deadline, queue.schedule[0][0]) if queue.schedule else deadline
                queue.changed.wait(wake_at - time.monotonic())

    def await_message(self, queue_name: str, seconds: float) -> None:
        """Takes nothing, and may return early."""
        with self._lock:
            queue = self._queue(queue_name)
            queue.changed.wait(min(seconds, queue.schedule[0][0] - time.monotonic()) if queue.schedule else seconds)

    def delete(self, queue_name: str, receipt: str) -> None:
        """As in SQS, the receipt of an earlier delivery is accepted but deletes nothing."""
        with self._lock:
            queue = self._queue(queue_name)
            if (key := _in_flight(queue, receipt)) is not None:
                del queue.copies[key]

    def change_visibility(self, queue_name: str, receipt: str, seconds: float) -> None:
        with self._lock:
            queue = self._queue(queue_name)
            if (key := _in_flight(queue, receipt)) is None:
                raise ApiError("MessageNotInflight", "The message is not in flight.")
            queue.put(key, queue.copies[key][1], seconds)

    def peek(self, queue_name: str) -> list[Message]:
        """Every message, delayed and in flight too, without receiving any."""
        with self._lock:
            return [message for _, message in self._queue(queue_name).copies.values()]

    def depth(self, queue_name: str) -> int:
        """Counts delayed and in-flight messages too, so zero means that the queue has fallen quiet."""
        return len(self._queue(queue_name).copies)

    def hasten(self) -> None:
        """Makes every message visible now, as if its delay or its visibility timeout had passed."""
        with self._lock:
            for queue in self._queues.values():
                for key, (_, message) in list(queue.copies.items()):
                    queue.put(key, message, 0)

    def purge(self, queue_name: str | None = None) -> None:
        with self._lock:
            for queue in [self._queue(queue_name)] if queue_name else self._queues.values():
                queue.copies.clear()
                queue.schedule.clear()

    def _take(self, queue: _Queue, limit: int, visibility: float | None) -> list[Message]:
        now = time.monotonic()
        hide_for = float(queue.attributes["VisibilityTimeout"]) if visibility is None else visibility
        redrive = json.loads(queue.attributes.get("RedrivePolicy") or "{}")
        dead_letters = redrive.get("deadLetterTargetArn", "").rpartition(":")[2]
        taken: dict[int, Message] = {}
        while queue.schedule and queue.schedule[0][0] <= now and len(taken) < limit:
            visible_at, key = heapq.heappop(queue.schedule)
            if key not in queue.copies or queue.copies[key][0] != visible_at:
                continue
            message = queue.copies[key][1]
            if dead_letters in self._queues and message.receive_count >= int(redrive["maxReceiveCount"]):
                del queue.copies[key]
                self._queues[dead_letters].put(key, replace(message, queue=dead_letters, receipt=""), 0)
                continue
            taken[key] = replace(
                message,
                receipt=f"{key}-{uuid.uuid4().hex}",
                receive_count=message.receive_count + 1,
                first_received_at=message.first_received_at or time.time(),
            )
        for key, message in taken.items():
            queue.put(key, message, hide_for)
        return list(taken.values())

    def _queue(self, name: str) -> _Queue:
        try:
            return self._queues[name]
        except KeyError:
            raise ApiError("QueueDoesNotExist", f"The queue {name} does not exist.") from None

    def _check_redrive(self, attributes: Mapping[str, str]) -> None:
        if not (policy := attributes.get("RedrivePolicy")):
            return
        try:
            redrive = json.loads(policy)
            target, count = redrive["deadLetterTargetArn"], int(redrive["maxReceiveCount"])
        except (ValueError, KeyError, TypeError) as error:
            raise ApiError("InvalidAttributeValue", f"RedrivePolicy is invalid: {error!r}") from error
        if count < 1 or target not in map(queue_arn, self._queues):
            raise ApiError("InvalidAttributeValue", "RedrivePolicy needs an existing queue and a count of 1 or more.")


def _in_flight(queue: _Queue, receipt: str) -> int | None:
    key = receipt.partition("-")[0]
    if not key.isdecimal():
        raise ApiError("ReceiptHandleIsInvalid", f"'{receipt}' is not a valid receipt handle.")
    copy = queue.copies.get(int(key))
    return int(key) if copy and copy[1].receipt == receipt else None
