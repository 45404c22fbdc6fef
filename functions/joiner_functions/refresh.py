"""Hourly, and when another function finds no catalogue: publish instance types, zones and prices."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from joiner.controllers.refresh import refresh
from joiner_functions.wiring import context, logger, metrics


@logger.inject_lambda_context
@metrics.log_metrics
def handler(event: dict[str, Any], lambda_context: LambdaContext) -> dict[str, Any]:
    return refresh(context(lambda_context)).wire()
