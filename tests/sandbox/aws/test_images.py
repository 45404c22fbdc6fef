from datetime import UTC, datetime

import pytest

from tests.support.ec2 import image, refusal, tags

pytestmark = pytest.mark.slow

EKS = "/aws/service/eks/optimized-ami"
AL2023 = f"{EKS}/1.34/amazon-linux-2023"
BOTTLEROCKET = "/aws/service/bottlerocket/aws-k8s-1.34"
WINDOWS = "/aws/service/ami-windows-latest/Windows_Server-{}-English-Core-EKS_Optimized-{}"


def resolve(cloud, path):
    image_id = cloud.client("ssm").get_parameter(Name=f"{path}/image_id")["Parameter"]["Value"]
    return cloud.client("ec2").describe_images(ImageIds=[image_id])["Images"][0]


@pytest.mark.parametrize(
    ("path", "architecture", "in_name"),
    [
        (f"{AL2023}/x86_64/standard/recommended", "x86_64", "al2023-x86_64-standard-1.34"),
        (f"{AL2023}/x86_64/neuron/recommended", "x86_64", "neuron"),
        (f"{AL2023}/arm64/nvidia/recommended", "arm64", "nvidia"),
        (f"{AL2023}/arm64/standard/amazon-eks-node-al2023-arm64-standard-1.34-v20240807", "arm64", "v20240807"),
        (f"{EKS}/1.32/amazon-linux-2/recommended", "x86_64", "amazon-eks-node-1.32"),
        (f"{EKS}/1.32/amazon-linux-2-arm64/recommended", "arm64", "amazon-eks-arm64-node-1.32"),
        (f"{EKS}/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20240807", "x86_64", "gpu-node-1.32-v20240807"),
        (f"{BOTTLEROCKET}/x86_64/latest", "x86_64", "bottlerocket-aws-k8s-1.34-x86_64"),
        (f"{BOTTLEROCKET}-nvidia/arm64/1.20.4", "arm64", "nvidia-aarch64-v1.20.4"),
        (WINDOWS.format(2019, "1.34"), "x86_64", "Windows_Server-2019"),
        (WINDOWS.format(2022, "1.34"), "x86_64", "Windows_Server-2022"),
        (WINDOWS.format(2025, "1.35"), "x86_64", "Windows_Server-2025"),
    ],
)
def test_a_public_parameter_names_an_image_of_its_family(cloud, path, architecture, in_name):
    found = resolve(cloud, path)
    assert (found["Architecture"], found["ImageOwnerAlias"]) == (architecture, "amazon")
    assert in_name in found["Name"]
    assert (found.get("Platform") == "windows") == ("Windows" in path)


@pytest.mark.parametrize(
    "path",
    [
        f"{AL2023}/arm64/neuron/recommended",
        f"{AL2023}/arm64/standard/amazon-eks-node-al2023-arm64-standard-1.34-v20990101",
        f"{EKS}/1.34/amazon-linux-2/recommended",
        f"{BOTTLEROCKET}/x86_64/9.0.0",
        WINDOWS.format(2025, "1.34"),
    ],
)
def test_a_release_that_does_not_exist_has_no_parameter(cloud, path):
    assert refusal(resolve, cloud, path) == "ParameterNotFound"


@pytest.mark.parametrize(
    ("family", "path"),
    [
        ("al2023", f"{AL2023}/x86_64/standard/recommended"),
        ("al2", f"{EKS}/1.32/amazon-linux-2/recommended"),
        ("bottlerocket", f"{BOTTLEROCKET}/x86_64/latest"),
        ("windows2022", WINDOWS.format(2022, "1.34")),
    ],
)
def test_publishing_moves_latest_to_a_younger_image_and_keeps_the_old_one(cloud, family, path):
    old = resolve(cloud, path)
    cloud.publish_images(family, at=datetime(2030, 1, 1, tzinfo=UTC))
    assert resolve(cloud, path)["CreationDate"] > old["CreationDate"]
    assert cloud.client("ec2").describe_images(ImageIds=[old["ImageId"]])["Images"] == [old]


def test_public_and_private_parameters_can_be_read_together(cloud):
    ssm, public = cloud.client("ssm"), f"{AL2023}/x86_64/standard/recommended/image_id"
    ssm.put_parameter(Name="/ours", Value="ami-1", Type="String")
    reply = ssm.get_parameters(Names=["/ours", public, "/absent"])
    assert [each["Value"] for each in reply["Parameters"]] == ["ami-1", image(cloud)]
    assert reply["InvalidParameters"] == ["/absent"]


def test_a_registered_image_keeps_its_architecture_and_is_found_by_owner_name_and_tag(cloud):
    ec2 = cloud.client("ec2")
    own = ec2.register_image(Name="ours-1", Architecture="arm64", TagSpecifications=tags("image", a="1"))["ImageId"]
    for query in (
        {"Owners": ["self"]},
        {"Filters": [{"Name": "name", "Values": ["ours-*"]}]},
        {"Filters": [{"Name": "tag:a", "Values": ["1"]}]},
    ):
        found = ec2.describe_images(**query)["Images"]
        assert [(each["ImageId"], each["Architecture"]) for each in found] == [(own, "arm64")]


def test_a_deprecated_image_is_listed_only_on_request_and_a_deregistered_one_never(cloud):
    ec2, image_id = cloud.client("ec2"), image(cloud)

    def listed(**options):
        return len(ec2.describe_images(Filters=[{"Name": "image-id", "Values": [image_id]}], **options)["Images"])

    ec2.enable_image_deprecation(ImageId=image_id, DeprecateAt=datetime(2020, 1, 1, tzinfo=UTC))
    assert (listed(), listed(IncludeDeprecated=True)) == (0, 1)
    ec2.deregister_image(ImageId=image_id)
    assert refusal(resolve, cloud, f"{AL2023}/x86_64/standard/recommended") == "InvalidAMIID.NotFound"
