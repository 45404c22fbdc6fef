"""Plans nodes, creates their claims and launches them; commits proposed disruptions."""

from typing import Annotated, Any

from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import Field, TypeAdapter

from joiner.api.messages import DisruptionProposal, ProvisionHint
from joiner.dispatch import provision
from joiner.runtime.context import Context
from joiner_functions.batches import serve
from joiner_functions.wiring import entry_point

_Message = ProvisionHint | DisruptionProposal
_MESSAGES: TypeAdapter[_Message] = TypeAdapter(Annotated[_Message, Field(discriminator="kind")])


def _parse(record: SQSRecord) -> _Message:
    message = _MESSAGES.validate_json(record.body)
    if message.hops:
        return message
    # A sender whose clock is slow must not have its hint taken for one that has been served.
    accepted = int(record.attributes.sent_timestamp) / 1000
    return message.model_copy(update={"first_sent": max(message.first_sent, accepted)})


def _observe(ctx: Context) -> None:
    # It loads every decision that a sweep makes, which an active stack's cold start should not wait for.
    from joiner.dispatch import observe

    observe.pending_pods(ctx)


@entry_point
def handler(event: dict[str, Any], context: LambdaContext) -> PartialItemFailureResponse:
    return serve(event, context, _parse, provision.handle, observe=_observe)
