"""Roles and instance profiles, kept in moto."""

import json

from joiner_sandbox.aws.backend import Moto
from joiner_sandbox.aws.calls import ACCOUNT, Actions, ApiError, Params

_TRUST_EC2 = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}],
}


class Iam:
    def __init__(self, moto: Moto) -> None:
        self._moto = moto
        self.actions: Actions = {"ListInstanceProfiles": self._list_profiles}

    def seed(self, node_role: str) -> None:
        self._moto.call(
            "iam", "CreateRole", {"RoleName": node_role, "AssumeRolePolicyDocument": json.dumps(_TRUST_EC2)}
        )
        spot = {"RoleName": "AWSServiceRoleForEC2Spot", "Path": "/aws-service-role/spot.amazonaws.com/"}
        self._moto.call("iam", "CreateRole", spot | {"AssumeRolePolicyDocument": json.dumps(_TRUST_EC2)})

    def profile_arn(self, reference: Params | None) -> str | None:
        """Resolves the `IamInstanceProfile` of a launch, or refuses it as EC2 does."""
        if not reference:
            return None
        field = "Name" if "Name" in reference else "Arn"
        name = reference[field].rpartition("/")[2]
        with self._moto.lock:
            profile = next((p for p in self._moto.backend("iam").get_instance_profiles() if p.name == name), None)
        if profile is None:
            raise ApiError(
                "InvalidParameterValue",
                f"Value ({reference[field]}) for parameter iamInstanceProfile.{field.lower()} is invalid. "
                f"Invalid IAM Instance Profile {'name' if field == 'Name' else 'ARN'}",
            )
        return f"arn:aws:iam::{ACCOUNT}:instance-profile{profile.path}{name}"

    def _list_profiles(self, params: Params) -> Params:
        everything = self._moto.call("iam", "ListInstanceProfiles", {})["InstanceProfiles"]
        rest = [
            # IAM's listings leave tags out.
            {**profile, "Tags": None}
            for profile in sorted(everything, key=lambda profile: profile["InstanceProfileName"])
            if profile["Path"].startswith(params.get("PathPrefix", "/"))
            and profile["InstanceProfileName"] > params.get("Marker", "")
        ]
        shown = rest[: params.get("MaxItems", 100)]
        more = len(shown) < len(rest)
        return {
            "InstanceProfiles": shown,
            "IsTruncated": more,
            "Marker": shown[-1]["InstanceProfileName"] if more else None,
        }
