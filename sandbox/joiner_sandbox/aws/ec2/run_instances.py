"""RunInstances, where every failure is an HTTP error and a client token holds only within one zone."""

from joiner_sandbox.aws.calls import ApiError, Params
from joiner_sandbox.aws.ec2.instance_api import render_reservation
from joiner_sandbox.aws.ec2.instances import Instances
from joiner_sandbox.aws.ec2.launcher import Launcher, Order
from joiner_sandbox.aws.ec2.limits import stop_if_dry_run
from joiner_sandbox.aws.ec2.tags import check_specifications, specified
from joiner_sandbox.aws.ec2.templates import LAUNCHED_RESOURCES, Templates

_NOT_LAUNCH_DATA = {"ClientToken", "DryRun", "LaunchTemplate", "MaxCount", "MinCount", "SubnetId", "TagSpecifications"}


def run_instances(launcher: Launcher, templates: Templates, instances: Instances, params: Params) -> Params:
    least, most, token = params.get("MinCount", 0), params.get("MaxCount", 0), params.get("ClientToken", "")
    if not 1 <= least <= most:
        raise ApiError("InvalidParameterValue", "MinCount must be positive and no greater than MaxCount.")
    check_specifications(params, LAUNCHED_RESOURCES)
    data = {name: value for name, value in params.items() if name not in _NOT_LAUNCH_DATA}

    def replay(zone: str) -> Params | None:
        earlier = launcher.recall(("RunInstances", token, zone), params)
        return earlier and render_reservation([instances.by_id.get(i.id, i) for i in earlier["instances"]])

    # Before the template is read, so that a replay outlives it.
    names_subnet = "SubnetId" in params or any("SubnetId" in each for each in params.get("NetworkInterfaces", ()))
    if names_subnet and (earlier := replay(launcher.subnet(data, params.get("SubnetId")).zone)):
        return earlier
    tags: dict[str, str] = {}
    if "LaunchTemplate" in params:
        template = templates.find(params["LaunchTemplate"])
        data = {**template.data, **data}
        tags = {"aws:ec2launchtemplate:id": template.id, "aws:ec2launchtemplate:version": "1"}
    if "SubnetId" in params and data.get("NetworkInterfaces"):
        message = "Network interfaces and an instance-level subnet ID may not be specified on the same request"
        raise ApiError("InvalidParameterCombination", message)
    tags = specified(params, "instance", specified(data, "instance", tags))
    subnet = launcher.subnet(data, params.get("SubnetId"))
    if earlier := replay(subnet.zone):
        return earlier

    spot = data.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    order = Order(data, subnet, "spot" if spot else "on-demand", tags, token)
    launcher.check(order)
    stop_if_dry_run(params.get("DryRun"))
    launched, shortage = launcher.launch(order, least=least, most=most)
    if shortage and not launched:
        raise shortage
    launcher.remember(("RunInstances", token, subnet.zone), params, {"instances": launched})
    return render_reservation(launched)
