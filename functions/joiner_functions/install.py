"""The custom resource that installs the CRDs, RBAC and the shim, and settles what is under way when it is deleted."""

import json
from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

import joiner_shim
from joiner.aws.cloudformation import ResourceRequest, answer
from joiner.controllers import handback
from joiner.controllers.install import InstallFailed, Wanted, install, uninstall
from joiner.dispatch import removal
from joiner_functions.wiring import context, logger, metrics

# With a new id, CloudFormation would follow an update by deleting the old one, and so uninstall Joiner.
PHYSICAL_ID = "joiner"
# Enough for one last call to time out, and then for the answer.
ANSWER_RESERVE_SECONDS = 100
# How long a cluster that refuses or does not answer is tried.
_TIMEOUT_SECONDS = 200


def _carry_out(request: ResourceRequest, lambda_context: LambdaContext) -> tuple[dict[str, str], str]:
    """Returns the resource's attributes, and a note for the stack's events."""
    ctx = context(lambda_context)
    ctx = ctx.within(ctx.seconds_left() - ANSWER_RESERVE_SECONDS)
    if request.request_type == "Delete":
        with removal.settled(ctx) as left:
            uninstall(ctx.within(_TIMEOUT_SECONDS))
        return {}, f"Left behind ({len(left)}): {'; '.join(left)}" if left else ""
    wanted = Wanted.model_validate(request.resource_properties)
    earlier = json.loads(request.old_resource_properties.get("Bootstrap", "[]"))
    foreign = install(ctx.within(_TIMEOUT_SECONDS), joiner_shim.sources(), wanted, earlier)
    if wanted.mode == "observe":
        # The functions have just lost the right to close a node, and the right to open one.
        handback.open_nodes(ctx)
    return {"ForeignCRDs": ", ".join(foreign) or "none"}, ""


@logger.inject_lambda_context(log_event=False)
@metrics.log_metrics
def handler(event: dict[str, Any], lambda_context: LambdaContext) -> None:
    request = ResourceRequest.model_validate(event)
    failure, note = None, ""
    attributes: dict[str, str] = {}
    try:
        attributes, note = _carry_out(request, lambda_context)
    except Exception as error:
        logger.exception("request failed", request_type=request.request_type)
        failure = str(error) if isinstance(error, InstallFailed) else f"{type(error).__name__}: {error}"
    answer(request, request.physical_resource_id or PHYSICAL_ID, failure, attributes, note)
