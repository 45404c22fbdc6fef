import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.ec2 import image, refusal, tags, template

pytestmark = pytest.mark.slow


def test_data_comes_back_as_it_was_sent(cloud):
    data = {
        "ImageId": image(cloud),
        "UserData": base64.b64encode(b"x" * 16384).decode(),
        "BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 20, "Encrypted": True}}],
        "NetworkInterfaces": [{"DeviceIndex": index, "Groups": ["sg-1", "sg-2"]} for index in range(12)],
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "Placement": {"Tenancy": "dedicated"},
        "Monitoring": {"Enabled": False},
        "TagSpecifications": tags("network-interface", team="a&b"),
    }
    template(cloud, **data)
    reply = cloud.client("ec2").describe_launch_template_versions(LaunchTemplateName="nodes", Versions=["$Latest"])
    assert reply["LaunchTemplateVersions"][0]["LaunchTemplateData"] == data


def test_of_several_creators_of_one_name_only_one_succeeds(cloud):
    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(template, cloud)
    codes = [call.error for call in cloud.calls_to("CreateLaunchTemplate")]
    assert (codes.count(None), codes.count("InvalidLaunchTemplateName.AlreadyExistsException")) == (1, 7)


def test_a_repeated_token_returns_the_same_template(cloud):
    create = cloud.client("ec2").create_launch_template
    request = {"LaunchTemplateName": "nodes", "ClientToken": "one", "LaunchTemplateData": {"ImageId": "ami-1"}}
    assert create(**request)["LaunchTemplate"] == create(**request)["LaunchTemplate"]
    assert refusal(create, **request | {"LaunchTemplateData": {"ImageId": "ami-2"}}) == "IdempotentParameterMismatch"


def test_a_bad_name_or_bad_user_data_is_refused(cloud):
    assert refusal(template, cloud, "a b c") == "InvalidLaunchTemplateName.MalformedException"
    assert refusal(template, cloud, UserData="#!/bin/sh") == "InvalidUserData.Malformed"
    assert refusal(template, cloud, UserData=base64.b64encode(b"x" * 16385).decode()) == "InvalidUserData.Malformed"


def test_a_deleted_template_is_missing_by_name_and_by_id(cloud):
    delete = cloud.client("ec2").delete_launch_template
    template_id = template(cloud)["LaunchTemplateId"]
    delete(LaunchTemplateId=template_id)
    assert refusal(delete, LaunchTemplateId=template_id) == "InvalidLaunchTemplateId.NotFound"
    assert refusal(delete, LaunchTemplateName="nodes") == "InvalidLaunchTemplateName.NotFoundException"


def test_deleting_while_paging_through_a_tag_skips_none(cloud):
    ec2 = cloud.client("ec2")
    template(cloud, "untagged")
    for index in range(5):
        ec2.create_launch_template(
            LaunchTemplateName=f"ours-{index}",
            LaunchTemplateData={"ImageId": "ami-1"},
            TagSpecifications=tags("launch-template", owner="us"),
        )
    ours = [{"Name": "tag:owner", "Values": ["us"]}]
    for page in ec2.get_paginator("describe_launch_templates").paginate(Filters=ours, PaginationConfig={"PageSize": 2}):
        for each in page["LaunchTemplates"]:
            ec2.delete_launch_template(LaunchTemplateId=each["LaunchTemplateId"])
    assert [each["LaunchTemplateName"] for each in ec2.describe_launch_templates()["LaunchTemplates"]] == ["untagged"]
