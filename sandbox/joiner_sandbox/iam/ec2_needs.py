"""The permissions behind EC2's calls. A launch needs one for everything that it uses and everything that it makes."""

from collections.abc import Iterator, Mapping

from joiner_sandbox.aws.calls import Params
from joiner_sandbox.aws.ec2.templates import Template
from joiner_sandbox.aws.inventory import Inventory
from joiner_sandbox.iam.keys import arn, pass_to_ec2, request_tags, resource_tags, tag_map
from joiner_sandbox.iam.policy import Need

# The resource types that the Service Authorization Reference lists for CreateFleet. It needs RunInstances too.
_JUDGED_BY_FLEET = (
    "capacity-reservation",
    "image",
    "instance",
    "launch-template",
    "placement-group",
    "subnet",
    "volume",
)


def ec2_needs(action: str, params: Params, inventory: Inventory) -> Iterator[Need]:
    name = f"ec2:{action}"
    match action:
        case "CreateFleet":
            yield from _fleet(params, inventory)
        case "RunInstances":
            template = inventory.template(params["LaunchTemplate"]) if "LaunchTemplate" in params else None
            if "LaunchTemplate" in params and not template:
                yield Need(name, arn("ec2", "launch-template/missing"), exists=False)
            else:
                yield from _launch(action, params, template, params, inventory)
        case "CreateLaunchTemplate":
            yield from _made(name, action, "launch-template", _tags_for("launch-template", params))
        case "DeleteLaunchTemplate":
            yield _on_template(name, inventory.template(params))
        case "TerminateInstances" | "CreateTags" | "DeleteTags":
            changed = request_tags(tag_map(params.get("Tags", ())))
            for each in params.get("InstanceIds") or params.get("Resources", ()):
                if each.startswith("i-"):
                    tags = inventory.instance_tags(each)
                    yield Need(
                        name, arn("ec2", f"instance/{each}"), {**changed, **resource_tags(tags)}, tags is not None
                    )
                elif each.startswith("lt-"):
                    need = _on_template(name, inventory.template({"LaunchTemplateId": each}))
                    yield Need(name, need.resource, {**changed, **need.keys}, need.exists)
                else:
                    yield Need(name, each, changed)
        case _:
            yield Need(name, "*")


def _on_template(action: str, template: Template | None) -> Need:
    if template is None:
        return Need(action, arn("ec2", "launch-template/missing"), exists=False)
    return Need(action, arn("ec2", f"launch-template/{template.id}"), resource_tags(template.tags))


def _fleet(params: Params, inventory: Inventory) -> Iterator[Need]:
    yield from _made("ec2:CreateFleet", "CreateFleet", "fleet", _tags_for("fleet", params))
    spot = params.get("TargetCapacitySpecification", {}).get("DefaultTargetCapacityType") == "spot"
    market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
    for config in params.get("LaunchTemplateConfigs", ()):
        template = inventory.template(config.get("LaunchTemplateSpecification", {}))
        if template is None:
            continue
        # No policy of the stack's looks at the type or its rank, and without them few overrides differ.
        overrides = [
            {key: value for key, value in each.items() if key not in ("InstanceType", "Priority", "MaxPrice")}
            for each in config.get("Overrides") or [{}]
        ]
        for override in {repr(each): each for each in overrides}.values():
            for need in _launch("CreateFleet", params, template, override | market, inventory):
                yield need
                if need.action == "ec2:RunInstances" and need.resource.split(":")[5].split("/")[0] in _JUDGED_BY_FLEET:
                    yield Need("ec2:CreateFleet", need.resource, need.keys)


def _launch(
    call: str, params: Params, template: Template | None, given: Params, inventory: Inventory
) -> Iterator[Need]:
    run, stored = "ec2:RunInstances", template.data if template else {}
    data = stored | given | {"Placement": stored.get("Placement", {}) | given.get("Placement", {})}
    if template:
        yield _on_template(run, template)
    for resource in _inputs(data):
        yield Need(run, resource)
    spot = data.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
    for kind in ("instance", "volume", "network-interface", *(["spot-instances-request"] if spot else [])):
        yield from _made(run, call, kind, _tags_for(kind, stored) | _tags_for(kind, params))
    reference = data.get("IamInstanceProfile", {})
    if profile := inventory.profile((reference.get("Name") or reference.get("Arn", "")).rpartition("/")[2]):
        yield from map(pass_to_ec2, profile.role_arns)


def _inputs(data: Params) -> Iterator[str]:
    interfaces, placement = data.get("NetworkInterfaces", ()), data["Placement"]
    reservation = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    named = {
        "image": [data.get("ImageId")],
        "snapshot": [disk.get("Ebs", {}).get("SnapshotId") for disk in data.get("BlockDeviceMappings", ())],
        "subnet": [data.get("SubnetId"), *(each.get("SubnetId") for each in interfaces)],
        "security-group": [
            *data.get("SecurityGroupIds", ()),
            *(i for each in interfaces for i in each.get("Groups", ())),
        ],
        "key-pair": [data.get("KeyName")],
        "placement-group": [placement.get("GroupName"), placement.get("GroupId")],
        "capacity-reservation": [reservation.get("CapacityReservationId")],
    }
    for kind, ids in named.items():
        for each in filter(None, ids):
            yield (
                arn("ec2", f"{kind}/{each}", account="")
                if kind in ("image", "snapshot")
                else arn("ec2", f"{kind}/{each}")
            )
    yield from filter(
        None, [placement.get("HostResourceGroupArn"), reservation.get("CapacityReservationResourceGroupArn")]
    )
    yield from (each["LicenseConfigurationArn"] for each in data.get("LicenseSpecifications", ()))


def _made(action: str, call: str, kind: str, tags: Mapping[str, str]) -> Iterator[Need]:
    resource = arn("ec2", f"{kind}/*")
    yield Need(action, resource, request_tags(tags))
    if tags:
        yield Need("ec2:CreateTags", resource, {**request_tags(tags), "ec2:CreateAction": call})


def _tags_for(kind: str, holder: Params) -> dict[str, str]:
    entries = (each for each in holder.get("TagSpecifications", ()) if each.get("ResourceType") == kind)
    return tag_map(tag for each in entries for tag in each.get("Tags", ()))
