"""Launch templates, each with one version."""

import base64
import binascii
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from joiner_sandbox.aws.calls import Actions, ApiError, Params, new_id
from joiner_sandbox.aws.ec2.filters import select
from joiner_sandbox.aws.ec2.tags import check_specifications, specified, tag_list

LAUNCHED_RESOURCES = ("instance", "volume", "network-interface", "spot-instances-request")
_QUOTA = 5000


@dataclass(slots=True)
class Template:
    id: str
    name: str
    data: Params
    tags: dict[str, str]
    created_at: datetime
    token: str | None


class Templates:
    def __init__(self) -> None:
        self.by_id: dict[str, Template] = {}
        self.actions: Actions = {
            "CreateLaunchTemplate": self._create,
            "DeleteLaunchTemplate": self._delete,
            "DescribeLaunchTemplates": self._describe,
            "DescribeLaunchTemplateVersions": self._describe_versions,
        }

    def find(self, reference: Params) -> Template:
        template_id, name = reference.get("LaunchTemplateId"), reference.get("LaunchTemplateName")
        if bool(template_id) == bool(name):
            raise ApiError("InvalidParameterCombination", "Specify a launch template's id or its name, but not both.")
        template = self.by_id.get(template_id) if template_id else self._named(name)
        if template is None and template_id:
            message = f"The specified launch template, with template ID {template_id}, does not exist."
            raise ApiError("InvalidLaunchTemplateId.NotFound", message)
        if template is None:
            message = f"The specified launch template, with template name {name}, does not exist."
            raise ApiError("InvalidLaunchTemplateName.NotFoundException", message)
        if (version := reference.get("Version", "1")) not in ("1", "$Latest", "$Default"):
            message = f"Could not find launch template version {version} for template {template.id}."
            raise ApiError("InvalidLaunchTemplateId.VersionNotFound", message)
        return template

    def _named(self, name: str | None) -> Template | None:
        return next((template for template in self.by_id.values() if template.name == name), None)

    def _create(self, params: Params) -> Params:
        name, data, token = params["LaunchTemplateName"], params.get("LaunchTemplateData"), params.get("ClientToken")
        if not re.fullmatch(r"[a-zA-Z0-9().\-/_]{3,128}", name):
            message = "A launch template name must be 3 to 128 letters, digits and ( ) . - / _"
            raise ApiError("InvalidLaunchTemplateName.MalformedException", message)
        if not data:
            raise ApiError("MissingParameter", "The request must contain the parameter LaunchTemplateData")
        user_data(data)
        check_specifications(params, ["launch-template"])
        check_specifications(data, LAUNCHED_RESOURCES)
        if template := self._named(name):
            if not token or token != template.token:
                raise ApiError(
                    "InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use."
                )
            if template.data != data:
                raise ApiError("IdempotentParameterMismatch", "The client token was used with other parameters.")
        elif len(self.by_id) >= _QUOTA:
            raise ApiError("LaunchTemplateLimitExceeded", f"A region holds at most {_QUOTA} launch templates.")
        else:
            template = Template(
                new_id("lt"), name, data, specified(params, "launch-template"), datetime.now(UTC), token
            )
            self.by_id[template.id] = template
        return {"LaunchTemplate": _render(template)}

    def _delete(self, params: Params) -> Params:
        return {"LaunchTemplate": _render(self.by_id.pop(self.find(params).id))}

    def _describe(self, params: Params) -> Params:
        named = [self.find({"LaunchTemplateId": value}) for value in params.get("LaunchTemplateIds", ())]
        named += [self.find({"LaunchTemplateName": value}) for value in params.get("LaunchTemplateNames", ())]
        found = select(
            named or self.by_id.values(), params, {"launch-template-name": lambda t: t.name}, lambda t: t.tags
        )
        # The token is the last id given, so that deleting templates between pages skips none.
        rest = sorted((t for t in found if t.id > params.get("NextToken", "")), key=lambda t: t.id)
        shown = rest[: params.get("MaxResults", 200)]
        return {"LaunchTemplates": list(map(_render, shown)), "NextToken": shown[-1].id if rest[len(shown) :] else None}

    def _describe_versions(self, params: Params) -> Params:
        for version in params.get("Versions", ()):
            self.find({**params, "Version": version})
        template = self.find(params)
        only = {**_render(template), "VersionNumber": 1, "DefaultVersion": True, "LaunchTemplateData": template.data}
        return {"LaunchTemplateVersions": [only]}


def user_data(data: Params) -> str:
    try:
        raw = base64.b64decode(data.get("UserData", ""), validate=True)
    except binascii.Error as error:
        raise ApiError("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.") from error
    if len(raw) > 16384:
        raise ApiError("InvalidUserData.Malformed", "User data is limited to 16384 bytes.")
    return raw.decode(errors="replace")


def _render(template: Template) -> Params:
    return {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "CreateTime": template.created_at,
        "DefaultVersionNumber": 1,
        "LatestVersionNumber": 1,
        "Tags": tag_list(template.tags),
    }
