"""Invoking Joiner's other functions."""

from joiner.aws.client import Aws
from joiner.aws.errors import translated


@translated()
def invoke_async(aws: Aws, function: str) -> None:
    aws.lambda_.invoke(FunctionName=function, InvocationType="Event", Payload=b"{}")
