"""EC2's rules for tags."""

from collections.abc import Iterable, Mapping

from joiner_sandbox.aws.calls import ApiError, Params


def with_tags(existing: Mapping[str, str], added: Iterable[Params]) -> dict[str, str]:
    new: dict[str, str] = {}
    for tag in added:
        key, value = tag.get("Key", ""), tag.get("Value", "")
        if not 0 < len(key) <= 127 or len(value) > 256:
            raise ApiError("InvalidParameterValue", f"Tag '{key}': a key has 1 to 127 characters, a value up to 256")
        if key.startswith("aws:"):
            raise ApiError("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use")
        if key in new:
            raise ApiError("InvalidParameterValue", f"Duplicate tag key '{key}' specified.")
        new[key] = value
    tags = {**existing, **new}
    if sum(not key.startswith("aws:") for key in tags) > 50:
        raise ApiError("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
    return tags


def without_tags(existing: Mapping[str, str], removed: list[Params]) -> dict[str, str]:
    """Naming no tag removes them all; naming a value removes the tag only if it has that value."""

    def goes(key: str, value: str) -> bool:
        return not removed or any(tag.get("Key") == key and tag.get("Value", value) == value for tag in removed)

    return {key: value for key, value in existing.items() if key.startswith("aws:") or not goes(key, value)}


def specified(holder: Params, resource_type: str, existing: Mapping[str, str] | None = None) -> dict[str, str]:
    """The tags that a request's or a template's `TagSpecifications` give to one kind of resource."""
    entries = [entry for entry in holder.get("TagSpecifications", ()) if entry.get("ResourceType") == resource_type]
    return with_tags(existing or {}, (tag for entry in entries for tag in entry.get("Tags", ())))


def check_specifications(holder: Params, allowed: Iterable[str]) -> None:
    for entry in holder.get("TagSpecifications", ()):
        kind = entry.get("ResourceType")
        if kind not in allowed:
            raise ApiError(
                "InvalidParameterValue", f"'{kind}' is not a valid taggable resource type for this operation."
            )
        specified(holder, kind)


def tag_list(tags: Mapping[str, str]) -> list[Params] | None:
    return [{"Key": key, "Value": value} for key, value in tags.items()] or None
