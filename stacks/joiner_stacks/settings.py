"""What an operator says about each cluster."""

import json
import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, field_validator, model_validator

from joiner.settings import Tuning

_STRICT = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
_CLUSTER_NAME = re.compile(r"[0-9A-Za-z][\w-]{0,99}", re.ASCII)
_ROLE = re.compile(r"(arn:aws[a-z-]*:iam::\d{12}:role/)?([\w+=,.@-]+/)*[\w+=,.@-]{1,64}", re.ASCII)

# Tuning itself would also read the environment of whoever runs the CDK.
_TUNING_FIELDS: dict[str, Any] = {name: (field.annotation, field) for name, field in Tuning.model_fields.items()}
_GivenTuning = create_model("Tuning", __config__=_STRICT, **_TUNING_FIELDS)


class JoinerSettings(BaseModel):
    """Joiner's settings for one existing EKS cluster."""

    model_config = _STRICT

    cluster_name: str
    mode: Literal["active", "observe"] = "active"
    """`observe` grants read-only rights over EC2 and the cluster, and reports what `active` would do."""
    surge: bool = False
    """Grant the rights over workloads that a surge needs."""
    node_roles: tuple[str, ...] | None = None
    """The only IAM roles that nodes may be given, by name or ARN. Default: `KarpenterNodeRole-<cluster_name>`."""
    image_parameters: tuple[str, ...] = ()
    """SSM parameters, besides AWS's public ones, that `amiSelectorTerms` may read. Each may end in `*`."""
    volume_keys: tuple[str, ...] = ()
    """ARNs of the KMS keys that encrypt nodes' volumes or images."""
    shim: bool = True
    """Run the pod that forwards changes at once. Without it, a pending pod waits up to a minute for the sweep."""
    tuning: dict[str, Any] = Field(default_factory=dict)
    """Values for fields of `joiner.settings.Tuning`."""

    @field_validator("cluster_name")
    @classmethod
    def _is_a_cluster_name(cls, name: str) -> str:
        if not _CLUSTER_NAME.fullmatch(name):
            raise ValueError("give the EKS cluster's literal name: up to 100 letters, digits, hyphens and underscores")
        return name

    @field_validator("node_roles")
    @classmethod
    def _are_roles(cls, roles: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if roles == ():
            raise ValueError("list at least one role, or no node could be launched")
        for role in roles or ():
            if not _ROLE.fullmatch(role):
                raise ValueError(f"{role!r} is not the name or ARN of one IAM role")
        return roles

    @field_validator("tuning")
    @classmethod
    def _is_tuning(cls, given: dict[str, Any]) -> dict[str, Any]:
        return _GivenTuning.model_validate(given).model_dump(mode="json", exclude_unset=True)


class Cluster(JoinerSettings):
    """An entry in `cdk.json`. Without an account or region, the stack goes where the CDK's credentials point."""

    account: str | None = Field(None, pattern=r"^\d{12}$")
    region: str | None = Field(None, pattern=r"^[a-z]+(-[a-z]+)+-\d+$")


class _Context(BaseModel):
    model_config = _STRICT

    clusters: tuple[Cluster, ...]

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        if not self.clusters:
            raise ValueError("list at least one cluster")
        for index, one in enumerate(self.clusters):
            for other in self.clusters[:index]:
                if one.cluster_name == other.cluster_name and not _apart(one, other):
                    raise ValueError(f"{one.cluster_name} is listed twice; give each its own account or region")
        return self


def _apart(one: Cluster, other: Cluster) -> bool:
    # An account or region that is left out could turn out to be any.
    return any(a and b and a != b for a, b in ((one.account, other.account), (one.region, other.region)))


class BadSettings(Exception):
    """The message names each field at fault."""


def read_clusters(context: object) -> tuple[Cluster, ...]:
    """Parse the `joiner` context value, which is text when it comes from the CDK's `--context`."""
    if context is None:
        raise BadSettings('joiner: missing; add "joiner": {"clusters": [{"cluster_name": "..."}]} to the context')
    try:
        return _Context.model_validate_json(context if isinstance(context, str) else json.dumps(context)).clusters
    except ValidationError as error:
        raise BadSettings(explain(error, "joiner")) from error


def explain(error: ValidationError, root: str) -> str:
    return "\n".join(
        f"{'.'.join(map(str, (root, *each['loc'])))}: {each['msg'].removeprefix('Value error, ')}"
        for each in error.errors()
    )
