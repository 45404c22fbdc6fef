"""Machine images: Amazon's, which `releases` publishes, and the account's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from joiner_sandbox.aws.calls import ACCOUNT, Actions, ApiError, Params, new_id, page
from joiner_sandbox.aws.codec import iso_time
from joiner_sandbox.aws.ec2.filters import select
from joiner_sandbox.aws.ec2.tags import specified, tag_list


@dataclass(slots=True)
class Image:
    id: str
    name: str
    architecture: str
    created_at: datetime
    owner: str = ACCOUNT
    windows: bool = False
    root_device: str = "/dev/xvda"
    deprecated_at: datetime | None = None
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def owner_alias(self) -> str | None:
        return None if self.owner == ACCOUNT else "amazon"


_FILTERS: dict[str, Callable[[Image], Any]] = {
    "architecture": lambda image: image.architecture,
    "image-id": lambda image: image.id,
    "is-public": lambda image: image.owner != ACCOUNT,
    "name": lambda image: image.name,
    "owner-alias": lambda image: image.owner_alias,
    "owner-id": lambda image: image.owner,
    "platform": lambda image: "windows" if image.windows else None,
    "state": lambda image: "available",
}


class Images:
    def __init__(self) -> None:
        self.by_id: dict[str, Image] = {}
        self.actions: Actions = {
            "DeregisterImage": self._deregister,
            "DescribeImages": self._describe,
            "EnableImageDeprecation": self._deprecate,
            "RegisterImage": self._register,
        }

    def require(self, image_id: str) -> Image:
        if image_id not in self.by_id:
            raise ApiError("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
        return self.by_id[image_id]

    def _register(self, params: Params) -> Params:
        name = params["Name"]
        if any(image.name == name and image.owner == ACCOUNT for image in self.by_id.values()):
            raise ApiError("InvalidAMIName.Duplicate", f"AMI name {name} is already in use")
        image = Image(
            new_id("ami"),
            name,
            params.get("Architecture", "i386"),
            datetime.now(UTC),
            root_device=params.get("RootDeviceName", "/dev/xvda"),
            tags=specified(params, "image"),
        )
        self.by_id[image.id] = image
        return {"ImageId": image.id}

    def _deregister(self, params: Params) -> Params:
        del self.by_id[self.require(params["ImageId"]).id]
        return {"Return": True}

    def _deprecate(self, params: Params) -> Params:
        self.require(params["ImageId"]).deprecated_at = params["DeprecateAt"]
        return {"Return": True}

    def _describe(self, params: Params) -> Params:
        images = [self.require(image_id) for image_id in params.get("ImageIds", ())]
        if not images:
            now, everything = datetime.now(UTC), params.get("IncludeDeprecated")
            images = [
                image
                for image in self.by_id.values()
                if everything or image.owner == ACCOUNT or not image.deprecated_at or image.deprecated_at > now
            ]
        if owners := {ACCOUNT if owner == "self" else owner for owner in params.get("Owners", ())}:
            images = [image for image in images if owners & {image.owner, image.owner_alias}]
        return page(select(images, params, _FILTERS, lambda i: i.tags), params, "Images", default=1000, render=_render)


def _render(image: Image) -> Params:
    return {
        "ImageId": image.id,
        "Name": image.name,
        "Architecture": image.architecture,
        "CreationDate": iso_time(image.created_at),
        "DeprecationTime": iso_time(image.deprecated_at) if image.deprecated_at else None,
        "OwnerId": image.owner,
        "ImageOwnerAlias": image.owner_alias,
        "Public": image.owner != ACCOUNT,
        "Platform": "windows" if image.windows else None,
        "PlatformDetails": "Windows" if image.windows else "Linux/UNIX",
        "State": "available",
        "ImageType": "machine",
        "RootDeviceName": image.root_device,
        "RootDeviceType": "ebs",
        "VirtualizationType": "hvm",
        "Tags": tag_list(image.tags),
    }
