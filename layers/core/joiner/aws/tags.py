"""Tags and filters in the shapes that AWS's APIs use."""

from collections.abc import Mapping
from typing import Any


def tag_list(tags: Mapping[str, str]) -> list[Any]:
    """Sorted, since a replayed call must equal the first."""
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def tags_of(resource: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def where(name: str, *values: str) -> Any:
    return {"Name": name, "Values": list(values)}
