"""ARNs and condition keys that several services share."""

from collections.abc import Iterable, Mapping

from joiner_sandbox.aws.calls import ACCOUNT, REGION, Params
from joiner_sandbox.iam.policy import Keys, Need


def arn(service: str, resource: str, *, region: str = REGION, account: str = ACCOUNT) -> str:
    """A resource that is given as an ARN already stays as it is."""
    return resource if resource.startswith("arn:") else f"arn:aws:{service}:{region}:{account}:{resource}"


def tag_map(tags: Iterable[Params]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in tags}


def request_tags(tags: Mapping[str, str]) -> Keys:
    return {"aws:TagKeys": list(tags), **{f"aws:RequestTag/{key}": value for key, value in tags.items()}}


def resource_tags(tags: Mapping[str, str] | None) -> Keys:
    return {f"aws:ResourceTag/{key}": value for key, value in (tags or {}).items()}


def pass_to_ec2(role_arn: str) -> Need:
    return Need("iam:PassRole", role_arn, {"iam:PassedToService": "ec2.amazonaws.com"})
