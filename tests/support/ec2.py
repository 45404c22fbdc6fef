"""Raw requests to the local cloud, for the tests of the cloud itself."""

import pytest
from botocore.exceptions import ClientError

A, B, C = "us-east-1a", "us-east-1b", "us-east-1c"


def refusal(call, *args, **params):
    """The error code of a call that must fail."""
    with pytest.raises(ClientError) as caught:
        call(*args, **params)
    return caught.value.response["Error"]["Code"]


def tags(kind, **values):
    return [{"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in values.items()]}]


def image(cloud, build="x86_64-standard"):
    return next(image_id for name, image_id in cloud.images().items() if build in name)


def template(cloud, name="nodes", **data):
    data = {"ImageId": image(cloud), **data}
    return cloud.client("ec2").create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)[
        "LaunchTemplate"
    ]


def override(cloud, instance_type, zone=A, **more):
    return {"InstanceType": instance_type, "SubnetId": cloud.network.subnet_ids[zone], **more}


def fleet(cloud, *overrides, count=1, capacity_type="on-demand", name="nodes", **more):
    """An override may be just a type, which then goes in the first zone."""
    config = {
        "LaunchTemplateSpecification": {"LaunchTemplateName": name, "Version": "$Latest"},
        "Overrides": [override(cloud, each) if isinstance(each, str) else each for each in overrides or ["m5.large"]],
    }
    target = {"TotalTargetCapacity": count, "DefaultTargetCapacityType": capacity_type}
    return cloud.client("ec2").create_fleet(
        Type="instant", LaunchTemplateConfigs=[config], TargetCapacitySpecification=target, **more
    )


def ids(reply):
    return [instance_id for group in reply["Instances"] for instance_id in group["InstanceIds"]]


def errors(reply):
    return [error["ErrorCode"] for error in reply["Errors"]]


def described(cloud, **filters):
    """Underscores in a filter's name stand for hyphens."""
    wanted = [{"Name": name.replace("_", "-"), "Values": values} for name, values in filters.items()]
    reply = cloud.client("ec2").describe_instances(Filters=wanted)
    return [instance for group in reply["Reservations"] for instance in group["Instances"]]
