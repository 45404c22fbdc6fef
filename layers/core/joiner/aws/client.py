"""boto3 clients, each built on first use and then kept, and tags and filters in the shapes that they take."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config

from joiner.api.clock import CALLS_END
from joiner.aws.errors import OutOfTime

# botocore's defaults of 60 s would outlast the functions.
_READ_SECONDS = 10
_CONFIG = Config(
    connect_timeout=3,
    read_timeout=_READ_SECONDS,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=16,
    user_agent_extra="joiner",
)

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_eks import EKSClient
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_lambda import LambdaClient
    from mypy_boto3_license_manager import LicenseManagerClient
    from mypy_boto3_pricing import PricingClient
    from mypy_boto3_resource_groups import ResourceGroupsClient
    from mypy_boto3_sqs import SQSClient
    from mypy_boto3_ssm import SSMClient
    from mypy_boto3_sts import STSClient


def _keep_to_deadline(request: Any, **_: object) -> None:
    if (deadline := CALLS_END.get()) is None:
        return
    left = deadline.seconds_left()
    if left <= 0:
        raise OutOfTime("OutOfTime", "AWS did not finish answering in the time that there was")
    if left < _READ_SECONDS:
        request.context["read_timeout"] = left


class Aws:
    def __init__(self, region: str) -> None:
        self.region = region
        self.session = boto3.Session(region_name=region)
        self.session.events.register("before-send", _keep_to_deadline)
        # A session cannot make clients from several threads at once.
        self._lock = threading.Lock()

    @cached_property
    def ec2(self) -> EC2Client:
        with self._lock:
            return self.session.client("ec2", config=_CONFIG)

    @cached_property
    def ssm(self) -> SSMClient:
        with self._lock:
            return self.session.client("ssm", config=_CONFIG)

    @cached_property
    def iam(self) -> IAMClient:
        with self._lock:
            return self.session.client("iam", config=_CONFIG)

    @cached_property
    def eks(self) -> EKSClient:
        with self._lock:
            return self.session.client("eks", config=_CONFIG)

    @cached_property
    def arc_zonal_shift(self) -> Any:
        # A launch waits for this call, and has the last answer to fall back on.
        brief = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 2})
        with self._lock:
            return self.session.client("arc-zonal-shift", config=_CONFIG.merge(brief))

    @cached_property
    def sqs(self) -> SQSClient:
        with self._lock:
            return self.session.client("sqs", config=_CONFIG)

    @cached_property
    def dynamodb(self) -> DynamoDBClient:
        with self._lock:
            return self.session.client("dynamodb", config=_CONFIG)

    @cached_property
    def lambda_(self) -> LambdaClient:
        with self._lock:
            return self.session.client("lambda", config=_CONFIG)

    @cached_property
    def license_manager(self) -> LicenseManagerClient:
        with self._lock:
            return self.session.client("license-manager", config=_CONFIG)

    @cached_property
    def resource_groups(self) -> ResourceGroupsClient:
        with self._lock:
            return self.session.client("resource-groups", config=_CONFIG)

    @cached_property
    def sts(self) -> STSClient:
        with self._lock:
            return self.session.client("sts", config=_CONFIG.merge(Config(signature_version="v4")))

    @cached_property
    def pricing(self) -> PricingClient:
        # Only a few regions serve the Pricing API; each knows the prices of its whole partition.
        served_from = {"cn": "cn-northwest-1", "eu": "eu-central-1", "ap": "ap-south-1"}
        region = served_from.get(self.region.partition("-")[0], "us-east-1")
        with self._lock:
            return self.session.client("pricing", region_name=region, config=_CONFIG.merge(Config(read_timeout=30)))


def tag_list(tags: Mapping[str, str]) -> list[Any]:
    """Sorted, since a replayed call must equal the first."""
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def tags_of(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def where(name: str, *values: str) -> Any:
    return {"Name": name, "Values": list(values)}
