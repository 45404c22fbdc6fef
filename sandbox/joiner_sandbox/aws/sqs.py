"""SQS's API over `Queues`."""

import re
from collections.abc import Callable
from functools import partial

from joiner_sandbox.aws.calls import ACCOUNT, Actions, ApiError, Params
from joiner_sandbox.aws.queues import Queues


class Sqs:
    def __init__(self, queues: Queues, endpoint: Callable[[], str]) -> None:
        self._queues = queues
        self._endpoint = endpoint
        self.actions: Actions = {
            "CreateQueue": self._create,
            "DeleteQueue": self._remove,
            "PurgeQueue": self._purge,
            "ListQueues": self._list,
            "GetQueueUrl": self._get_url,
            "GetQueueAttributes": self._get_attributes,
            "SetQueueAttributes": self._set_attributes,
            "ReceiveMessage": self._receive,
            "SendMessage": self._send,
            "SendMessageBatch": partial(self._batch, self._send),
            "DeleteMessage": self._delete,
            "DeleteMessageBatch": partial(self._batch, self._delete),
            "ChangeMessageVisibility": self._change_visibility,
            "ChangeMessageVisibilityBatch": partial(self._batch, self._change_visibility),
        }

    def _url(self, name: str) -> str:
        return f"{self._endpoint()}/{ACCOUNT}/{name}"

    def _create(self, params: Params) -> Params:
        name = params["QueueName"]
        if name.endswith(".fifo"):
            raise ApiError("NotSimulated", "The sandbox has standard queues only.")
        if not re.fullmatch(r"[\w-]{1,80}", name, re.ASCII):
            raise ApiError("InvalidParameterValue", "A queue's name has 1 to 80 letters, digits, hyphens, underscores.")
        self._queues.create(name, params.get("Attributes", {}))
        return {"QueueUrl": self._url(name)}

    def _remove(self, params: Params) -> Params:
        self._queues.remove(_name(params))
        return {}

    def _purge(self, params: Params) -> Params:
        self._queues.purge(_name(params))
        return {}

    def _set_attributes(self, params: Params) -> Params:
        self._queues.configure(_name(params), params["Attributes"])
        return {}

    def _list(self, params: Params) -> Params:
        prefix = params.get("QueueNamePrefix", "")
        return {"QueueUrls": [self._url(name) for name in self._queues.names() if name.startswith(prefix)] or None}

    def _get_url(self, params: Params) -> Params:
        if params["QueueName"] not in self._queues.names():
            raise ApiError("QueueDoesNotExist", f"The queue {params['QueueName']} does not exist.")
        return {"QueueUrl": self._url(params["QueueName"])}

    def _get_attributes(self, params: Params) -> Params:
        return {"Attributes": _chosen(self._queues.attributes(_name(params)), params.get("AttributeNames", []))}

    def _send(self, params: Params) -> Params:
        message = self._queues.send(
            _name(params), params["MessageBody"], params.get("DelaySeconds"), params.get("MessageAttributes")
        )
        return {"MessageId": message.id, "MD5OfMessageBody": message.md5}

    def _receive(self, params: Params) -> Params:
        name, count = _name(params), params.get("MaxNumberOfMessages", 1)
        wait = params.get("WaitTimeSeconds", int(self._queues.attributes(name)["ReceiveMessageWaitTimeSeconds"]))
        if not (1 <= count <= 10 and 0 <= wait <= 20):
            raise ApiError("InvalidParameterValue", "Ask for 1 to 10 messages, and wait 0 to 20 seconds.")
        wanted = params.get("AttributeNames", []) + params.get("MessageSystemAttributeNames", [])
        messages = [
            {
                "MessageId": message.id,
                "ReceiptHandle": message.receipt,
                "Body": message.body,
                "MD5OfBody": message.md5,
                "Attributes": _chosen(message.attributes, wanted),
                "MessageAttributes": _chosen(dict(message.message_attributes), params.get("MessageAttributeNames", [])),
            }
            for message in self._queues.receive(name, count, wait, params.get("VisibilityTimeout"))
        ]
        return {"Messages": messages or None}

    def _delete(self, params: Params) -> Params:
        self._queues.delete(_name(params), params["ReceiptHandle"])
        return {}

    def _change_visibility(self, params: Params) -> Params:
        self._queues.change_visibility(_name(params), params["ReceiptHandle"], params["VisibilityTimeout"])
        return {}

    def _batch(self, single: Callable[[Params], Params], params: Params) -> Params:
        self._get_url({"QueueName": _name(params)})
        entries = params.get("Entries", [])
        if not entries:
            raise ApiError("EmptyBatchRequest", "The batch has no entries.")
        if len(entries) > 10:
            raise ApiError("TooManyEntriesInBatchRequest", f"The batch has {len(entries)} entries; the most is 10.")
        if len({entry["Id"] for entry in entries}) < len(entries):
            raise ApiError("BatchEntryIdsNotDistinct", "Two entries of the batch have the same Id.")
        successful, failed = [], []
        for entry in entries:
            try:
                successful.append({"Id": entry["Id"], **single({**entry, "QueueUrl": params["QueueUrl"]})})
            except ApiError as error:
                failed.append({"Id": entry["Id"], "SenderFault": True, "Code": error.code, "Message": error.message})
        return {"Successful": successful, "Failed": failed}


def _name(params: Params) -> str:
    return str(params["QueueUrl"]).rpartition("/")[2]


def _chosen(values: Params, names: list[str]) -> Params | None:
    return {name: value for name, value in values.items() if name in names or "All" in names} or None
