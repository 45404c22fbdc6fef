"""Instance profiles."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from joiner.aws.client import Aws
from joiner.aws.errors import AwsError, translated
from joiner.aws.tags import tag_list, tags_of


@dataclass(frozen=True)
class Profile:
    role: str | None
    tags: Mapping[str, str]


def get(aws: Aws, name: str) -> Profile | None:
    with _tolerating("NoSuchEntity"):
        raw = aws.iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
        return Profile(next((role["RoleName"] for role in raw["Roles"]), None), tags_of(raw))
    return None


def ensure(aws: Aws, name: str, *, path: str, role: str, tags: Mapping[str, str]) -> None:
    """Make the profile exist and hold the role. Another caller may be doing the same, or have died halfway."""
    profile = get(aws, name)
    if profile is None:
        with _tolerating("EntityAlreadyExists"):
            aws.iam.create_instance_profile(InstanceProfileName=name, Path=path, Tags=tag_list(tags))
    if profile is None or profile.role is None:
        # A profile holds one role, so the slower of two callers is over the limit.
        with _tolerating("LimitExceeded", "EntityAlreadyExists"):
            aws.iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=role)
    elif profile.role.lower() != role.lower():
        raise AwsError("WrongRole", f"instance profile {name} holds the role {profile.role}, not {role}")


@contextmanager
def _tolerating(*codes: str) -> Iterator[None]:
    try:
        with translated():
            yield
    except AwsError as error:
        if error.code not in codes:
            raise
