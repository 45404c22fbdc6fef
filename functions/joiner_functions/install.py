"""The custom resource that installs the CRDs, RBAC and the shim."""

import json
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import joiner_shim
from joiner.aws.cloudformation import ResourceRequest, answer
from joiner.controllers.install import InstallFailed, Wanted, install, uninstall
from joiner_functions.wiring import context, logger

# With a new id, CloudFormation would follow an update by deleting the old one, and so uninstall Joiner.
PHYSICAL_ID = "joiner"
# Enough for one last call to time out, and then for the answer.
ANSWER_RESERVE_SECONDS = 100


def _carry_out(request: ResourceRequest, lambda_context: LambdaContext) -> dict[str, str]:
    """Returns the resource's attributes."""
    ctx = context(lambda_context)
    ctx = ctx.within(ctx.seconds_left() - ANSWER_RESERVE_SECONDS)
    if request.request_type == "Delete":
        uninstall(ctx)
        return {}
    wanted = Wanted.model_validate(request.resource_properties)
    earlier = json.loads(request.old_resource_properties.get("Bootstrap", "[]"))
    return {"ForeignCRDs": ", ".join(install(ctx, joiner_shim.source(), wanted, earlier)) or "none"}


@logger.inject_lambda_context(log_event=False)
def handler(event: dict[str, Any], lambda_context: LambdaContext) -> None:
    request = ResourceRequest.model_validate(event)
    failure, attributes = None, {}
    try:
        attributes = _carry_out(request, lambda_context)
    except Exception as error:
        logger.exception("request failed", request_type=request.request_type)
        failure = str(error) if isinstance(error, InstallFailed) else f"{type(error).__name__}: {error}"
    answer(request, request.physical_resource_id or PHYSICAL_ID, failure, attributes)
