"""Runs every minute, and finds whatever the events missed."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from joiner.controllers.sweep import rounds
from joiner_functions import wiring


@wiring.entry_point
def handler(event: dict[str, Any], context: LambdaContext) -> None:
    rounds.run(wiring.context(context))
