"""botocore clients, each built on first use and then kept, and tags and filters in the shapes that they take."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote_plus

from botocore.config import Config
from botocore.session import Session

from joiner.api.clock import CALLS_END
from joiner.aws.descriptions import loader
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
_quoted = lru_cache(maxsize=4096)(quote_plus)


def _keep_to_deadline(request: Any, **_: object) -> None:
    if (deadline := CALLS_END.get()) is None:
        return
    left = deadline.seconds_left()
    if left <= 0:
        raise OutOfTime("OutOfTime", "AWS did not finish answering in the time that there was")
    if left < _READ_SECONDS:
        request.context["read_timeout"] = left


def _encode_once(params: dict[str, Any], **_: object) -> None:
    """Botocore would encode the body to sign it and again to send it, and a launch has hundreds of fields."""
    if isinstance(body := params["body"], dict):
        params["body"] = "&".join(f"{_quoted(key)}={_quoted(str(value))}" for key, value in body.items()).encode()


class Aws:
    def __init__(self, region: str) -> None:
        self.region = region
        # Not boto3, which gives the same clients, and imports all that S3's transfers need.
        self.session = Session()
        self.session.set_config_variable("region", region)
        self.session.register_component("data_loader", loader(self.session.get_config_variable("data_path")))
        self.session.get_component("event_emitter").register("before-send", _keep_to_deadline)
        self.session.get_component("event_emitter").register("before-call.ec2.CreateFleet", _encode_once)
        # A session cannot make clients from several threads at once.
        self._lock = threading.Lock()

    def _client(self, service: str, *, region: str | None = None, own: Config | None = None) -> Any:
        with self._lock:
            return self.session.create_client(service, region, config=_CONFIG.merge(own) if own else _CONFIG)

    @cached_property
    def ec2(self) -> EC2Client:
        return cast("EC2Client", self._client("ec2"))

    @cached_property
    def ssm(self) -> SSMClient:
        return cast("SSMClient", self._client("ssm"))

    @cached_property
    def iam(self) -> IAMClient:
        return cast("IAMClient", self._client("iam"))

    @cached_property
    def eks(self) -> EKSClient:
        return cast("EKSClient", self._client("eks"))

    @cached_property
    def arc_zonal_shift(self) -> Any:
        # A launch waits for this call, and has the last answer to fall back on.
        brief = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 2})
        return self._client("arc-zonal-shift", own=brief)

    @cached_property
    def sqs(self) -> SQSClient:
        return cast("SQSClient", self._client("sqs"))

    @cached_property
    def dynamodb(self) -> DynamoDBClient:
        return cast("DynamoDBClient", self._client("dynamodb"))

    @cached_property
    def lambda_(self) -> LambdaClient:
        return cast("LambdaClient", self._client("lambda"))

    @cached_property
    def license_manager(self) -> LicenseManagerClient:
        return cast("LicenseManagerClient", self._client("license-manager"))

    @cached_property
    def resource_groups(self) -> ResourceGroupsClient:
        return cast("ResourceGroupsClient", self._client("resource-groups"))

    @cached_property
    def sts(self) -> STSClient:
        return cast("STSClient", self._client("sts", own=Config(signature_version="v4")))

    @cached_property
    def pricing(self) -> PricingClient:
        # Only a few regions serve the Pricing API; each knows the prices of its whole partition.
        served_from = {"cn": "cn-northwest-1", "eu": "eu-central-1", "ap": "ap-south-1"}
        region = served_from.get(self.region.partition("-")[0], "us-east-1")
        return cast("PricingClient", self._client("pricing", region=region, own=Config(read_timeout=30)))


def tag_list(tags: Mapping[str, str]) -> list[Any]:
    """Sorted, since a replayed call must equal the first."""
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def tags_of(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def where(name: str, *values: str) -> Any:
    return {"Name": name, "Values": list(values)}
