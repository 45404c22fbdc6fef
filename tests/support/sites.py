"""Making, in the local cloud, the things that a node class can select."""

A, B, C = "us-east-1a", "us-east-1b", "us-east-1c"


def placement_group(cloud, name, strategy, **more):
    reply = cloud.client("ec2").create_placement_group(GroupName=name, Strategy=strategy, **more)
    return reply["PlacementGroup"]["GroupId"]


def licence(cloud, name):
    reply = cloud.client("license-manager").create_license_configuration(Name=name, LicenseCountingType="Core")
    return reply["LicenseConfigurationArn"]


def host_group(cloud, name, *hosts, licences=(), families=()):
    """Each host is a type and a zone. Returns the group's ARN."""
    limits = {"allowed-host-based-license-configurations": licences, "allowed-host-families": families}
    limits["auto-allocate-host"] = ["false"]
    parameters = [{"Name": key, "Values": list(values)} for key, values in limits.items() if values]
    groups = cloud.client("resource-groups")
    made = groups.create_group(
        Name=name, Configuration=[{"Type": "AWS::EC2::HostManagement", "Parameters": parameters}]
    )
    for instance_type, zone in hosts:
        [host] = cloud.client("ec2").allocate_hosts(InstanceType=instance_type, AvailabilityZone=zone, Quantity=1)[
            "HostIds"
        ]
        groups.group_resources(Group=name, ResourceArns=[f"arn:aws:ec2:us-east-1:123456789012:dedicated-host/{host}"])
    return made["Group"]["GroupArn"]


def reservation(cloud, instance_type, zone, count, platform="Linux/UNIX", **more):
    tags = [{"ResourceType": "capacity-reservation", "Tags": [{"Key": "karpenter.sh/discovery", "Value": "demo"}]}]
    reply = cloud.client("ec2").create_capacity_reservation(
        InstanceType=instance_type,
        AvailabilityZone=zone,
        InstanceCount=count,
        InstancePlatform=platform,
        TagSpecifications=tags,
        **more,
    )
    return reply["CapacityReservation"]["CapacityReservationId"]


def small_subnet(cloud, zone, index=0, bits=28):
    """A /28 has 11 addresses."""
    ec2, vpc = cloud.client("ec2"), cloud.network.vpc_id
    ec2.associate_vpc_cidr_block(VpcId=vpc, CidrBlock=f"10.{100 + index}.0.0/16")
    return ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.{100 + index}.0.0/{bits}", AvailabilityZone=zone)["Subnet"][
        "SubnetId"
    ]


def template_data(cloud, name):
    """What EC2 was sent for the launch template."""
    sent = (call.params for call in cloud.calls_to("CreateLaunchTemplate"))
    return next(each["LaunchTemplateData"] for each in sent if each["LaunchTemplateName"] == name)


def fleet_templates(cloud, call):
    configs = call.params["LaunchTemplateConfigs"]
    return [template_data(cloud, each["LaunchTemplateSpecification"]["LaunchTemplateName"]) for each in configs]


def fleet_overrides(call):
    return [override for each in call.params["LaunchTemplateConfigs"] for override in each["Overrides"]]
