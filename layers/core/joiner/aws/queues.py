"""Sending to SQS."""

import math

from joiner.api.base import Model
from joiner.aws.client import Aws
from joiner.aws.errors import translated


@translated()
def send(aws: Aws, queue_url: str, message: Model, delay_seconds: float = 0) -> None:
    body = message.model_dump_json(exclude_defaults=True)
    aws.sqs.send_message(QueueUrl=queue_url, MessageBody=body, DelaySeconds=max(0, math.ceil(delay_seconds)))


@translated()
def redeliver_in(aws: Aws, queue_arn: str, receipt: str, seconds: int) -> None:
    """Bring a failed message back sooner than the queue's visibility timeout would."""
    *_, account, name = queue_arn.split(":")
    url = f"{aws.sqs.meta.endpoint_url}/{account}/{name}"
    aws.sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=receipt, VisibilityTimeout=seconds)
