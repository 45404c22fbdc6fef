"""A local stand-in for AWS: moto, behind a layer that mends its gaps and injects faults."""

from joiner_sandbox.aws.calls import ACCOUNT, ADMIN, REGION, ApiError, Call
from joiner_sandbox.aws.cloud import Cloud
from joiner_sandbox.aws.ec2.instances import SimInstance
from joiner_sandbox.aws.queues import Message

__all__ = ["ACCOUNT", "ADMIN", "REGION", "ApiError", "Call", "Cloud", "Message", "SimInstance"]
