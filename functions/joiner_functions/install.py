"""The custom resource that installs the CRDs, RBAC and the shim."""

from typing import Any, Literal

from aws_lambda_powertools.utilities.typing import LambdaContext
from pydantic import BaseModel, Field

import joiner_shim
from joiner.api.manifests import Rights
from joiner.aws.cloudformation import ResourceRequest, answer
from joiner.controllers.install import InstallFailed, install, uninstall
from joiner_functions.wiring import context, logger

# With a new id, CloudFormation would follow an update by deleting the old one, and so uninstall Joiner.
PHYSICAL_ID = "joiner"
# Enough for one last call to time out, and then for the answer.
ANSWER_RESERVE_SECONDS = 100


class Properties(BaseModel):
    shim: bool = Field(alias="Shim")
    mode: Literal["active", "observe"] = Field("active", alias="Mode")
    surge: bool = Field(False, alias="Surge")


def _carry_out(request: ResourceRequest, lambda_context: LambdaContext) -> None:
    ctx = context(lambda_context)
    ctx = ctx.within(ctx.seconds_left() - ANSWER_RESERVE_SECONDS)
    if request.request_type == "Delete":
        uninstall(ctx, joiner_shim.source())
    else:
        wanted = Properties.model_validate(request.resource_properties)
        install(ctx, joiner_shim.source(), Rights(wanted.mode == "observe", wanted.surge), with_shim=wanted.shim)


@logger.inject_lambda_context(log_event=False)
def handler(event: dict[str, Any], lambda_context: LambdaContext) -> None:
    request = ResourceRequest.model_validate(event)
    failure = None
    try:
        _carry_out(request, lambda_context)
    except Exception as error:
        logger.exception("request failed", request_type=request.request_type)
        failure = str(error) if isinstance(error, InstallFailed) else f"{type(error).__name__}: {error}"
    answer(request, request.physical_resource_id or PHYSICAL_ID, failure)
