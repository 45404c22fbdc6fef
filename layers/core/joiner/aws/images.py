"""Finding the AMIs that a class's terms select."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from joiner.api.nodeclass import EC2NodeClass
from joiner.aws.client import Aws
from joiner.aws.discovery import matching
from joiner.aws.errors import AwsError, translated
from joiner.launch.images import ALIASES, ANY_HARDWARE, Ami, Hardware, Variant

# Anyone can publish an image under any name.
_TRUSTED_OWNERS = ("self", "amazon")
_IMAGE_ID = re.compile("ami-[0-9a-z]+")


@translated()
def images(aws: Aws, node_class: EC2NodeClass, kubernetes: str, now: datetime) -> list[tuple[Ami, Hardware]]:
    """Every available match, with the hardware that it is for."""
    if node_class.alias:
        family, version = node_class.alias
        return _aliased(aws, ALIASES[family](version, kubernetes), now)
    found = []
    for term in node_class.spec.ami_selector_terms:
        image_id = term.id
        if term.ssm_parameter:
            image_id = _parameter(aws, term.ssm_parameter)
            # The value becomes a filter, in which a `*` would match anyone's image.
            if not _IMAGE_ID.fullmatch(image_id or ""):
                raise AwsError("InvalidParameter", f"SSM has no parameter {term.ssm_parameter} that holds an AMI's id")
        owners = (term.owner,) if term.owner else _TRUSTED_OWNERS if term.name else ()
        found += _describe(aws, term.tags, {"image-id": image_id, "name": term.name}, owners, now)
    return [(ami, ANY_HARDWARE) for ami in found]


def _aliased(aws: Aws, variants: Sequence[Variant], now: datetime) -> list[tuple[Ami, Hardware]]:
    return [
        (ami, variant.hardware)
        for variant in variants
        for ami in _describe(aws, {}, {"image-id": _parameter(aws, variant.parameter)}, (), now)
    ]


def _parameter(aws: Aws, name: str) -> str | None:
    try:
        with translated():
            return aws.ssm.get_parameter(Name=name)["Parameter"]["Value"]
    except AwsError as error:
        if error.code == "ParameterNotFound":
            return None
        raise


def _describe(
    aws: Aws, tags: Mapping[str, str], fields: Mapping[str, str | None], owners: Sequence[str], now: datetime
) -> list[Ami]:
    scope: dict[str, Any] = {"Owners": list(owners)} if owners else {}
    return [
        Ami(
            id=raw["ImageId"],
            name=raw.get("Name", ""),
            architecture=raw.get("Architecture", ""),
            created=raw.get("CreationDate", ""),
            deprecated="DeprecationTime" in raw and datetime.fromisoformat(raw["DeprecationTime"]) <= now,
        )
        for raw in matching(aws, "describe_images", "Images", tags, fields, IncludeDeprecated=True, **scope)
        if raw["State"] == "available"
    ]
