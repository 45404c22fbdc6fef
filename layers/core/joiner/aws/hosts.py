"""Launching on dedicated hosts through RunInstances, with the same promises as a launch through Fleet."""

from typing import Any

from joiner.aws.client import Aws
from joiner.aws.errors import AwsError, OutcomeUnknown, Throttled, translated
from joiner.aws.fleet import LaunchResult, TokenMismatch, launch_error, send_once
from joiner.aws.tags import tag_list
from joiner.launch.request import LaunchRequest


def launch(aws: Aws, request: LaunchRequest, *, token: str, count: int) -> LaunchResult:
    """Send the request exactly once. Raises Throttled, OutcomeUnknown or TokenMismatch; any refusal is a result.

    The token holds only within one zone, so the request has one override and a token is never used with another.
    """
    (override,) = request.overrides
    send_once(aws, "RunInstances")
    try:
        with translated():
            reply = aws.ec2.run_instances(**_parameters(request, token, count))
    except AwsError as error:
        refusal = launch_error(error.code, error.message or "")
        # EC2 reports a shortage with a status of 500, though nothing was launched.
        if isinstance(error, Throttled | OutcomeUnknown) and refusal.kind != "capacity":
            raise
        if error.code == "IdempotentParameterMismatch":
            raise TokenMismatch(error.code, error.message) from error
        unavailable = (request.offering(override),) if refusal.kind == "capacity" else ()
        full = (override.subnet_id,) if refusal.subnet_is_full else ()
        return LaunchResult((), unavailable, (refusal,), turned_away=True, full_subnets=full)
    if not reply["Instances"]:
        raise OutcomeUnknown("UnreadableReply", "EC2 accepted the launch and named no instance")
    return LaunchResult(tuple(request.launched(each["InstanceId"], override) for each in reply["Instances"]))


def _parameters(request: LaunchRequest, token: str, count: int) -> dict[str, Any]:
    (template,), (override,) = request.templates, request.overrides
    # EC2 refuses a subnet beside interfaces, even those of the template, so they are repeated with the subnet in each.
    interfaces = [each | {"SubnetId": override.subnet_id} for each in request.interfaces]
    return {
        "ClientToken": token,
        "MinCount": 1,
        "MaxCount": count,
        "LaunchTemplate": {"LaunchTemplateName": template.name, "Version": "$Latest"},
        "InstanceType": override.instance_type,
        "ImageId": override.image_id,
        **({"NetworkInterfaces": interfaces} if interfaces else {"SubnetId": override.subnet_id}),
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": tag_list(request.tags)}
            for kind in ("instance", "volume", "network-interface")
        ],
    }
