"""Takes the next step of the claims that a message names."""

from typing import Any

from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from joiner.api.messages import LifecycleHint
from joiner.controllers.lifecycle import steps
from joiner_functions.batches import serve
from joiner_functions.wiring import entry_point


def _parse(record: SQSRecord) -> LifecycleHint:
    return LifecycleHint.model_validate_json(record.body)


@entry_point
def handler(event: dict[str, Any], context: LambdaContext) -> PartialItemFailureResponse:
    return serve(event, context, _parse, steps.handle)
