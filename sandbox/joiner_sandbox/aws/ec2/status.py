"""EC2's status checks."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from joiner_sandbox.aws.calls import ApiError, Params
from joiner_sandbox.aws.ec2.filters import select
from joiner_sandbox.aws.ec2.instances import Instances, SimInstance
from joiner_sandbox.aws.faults import Faults


def describe_instance_status(instances: Instances, faults: Faults, params: Params) -> Params:
    ids = params.get("InstanceIds")
    if params.get("IncludeAllInstances"):
        raise ApiError("NotSimulated", "The sandbox gives the status of running instances only.")
    if ids and (len(ids) > 100 or "MaxResults" in params):
        raise ApiError("InvalidParameterCombination", "Give at most 100 instance ids, and no MaxResults with them.")

    def check(instance: SimInstance, name: str) -> Params:
        return _summary(faults.impaired_since(instance.id, name))

    fields: dict[str, Callable[[SimInstance], Any]] = {
        "availability-zone": lambda each: each.zone,
        "instance-status.status": lambda each: check(each, "instance")["Status"],
        "system-status.status": lambda each: check(each, "system")["Status"],
    }
    running = (each for each in (instances.require(ids) if ids else instances.visible()) if each.state == "running")
    found = sorted(select(running, params, fields), key=lambda each: each.id)
    rest = [each for each in found if each.id > params.get("NextToken", "")]
    shown = rest[: params.get("MaxResults")]
    statuses = [
        {
            "InstanceId": each.id,
            "AvailabilityZone": each.zone,
            "InstanceState": {"Code": 16, "Name": "running"},
            "InstanceStatus": check(each, "instance"),
            "SystemStatus": check(each, "system"),
        }
        for each in shown
    ]
    return {"InstanceStatuses": statuses, "NextToken": shown[-1].id if len(shown) < len(rest) else None}


def _summary(impaired_since: datetime | None) -> Params:
    detail = {"Name": "reachability", "Status": "failed" if impaired_since else "passed"}
    return {"Status": "impaired" if impaired_since else "ok", "Details": [detail | {"ImpairedSince": impaired_since}]}
