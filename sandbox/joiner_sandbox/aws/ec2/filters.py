"""The `Filters` of a Describe call: filters are ANDed, their values ORed, with `*` and `?` as wildcards."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from joiner_sandbox.aws.calls import ApiError, Params

T = TypeVar("T")

_WILDCARDS = {"*": ".*", "?": "."}


def select(
    items: Iterable[T],
    params: Params,
    fields: Mapping[str, Callable[[T], Any]],
    tags: Callable[[T], Mapping[str, str]] | None = None,
) -> list[T]:
    """A field gives one value, a list of them, or None."""
    chosen = list(items)
    for entry in params.get("Filters", ()):
        read = _reader(entry.get("Name", ""), fields, tags)
        if not entry.get("Values"):
            raise ApiError("InvalidParameterValue", f"The filter '{entry['Name']}' has no values")
        pattern = re.compile("|".join(map(_regex, entry["Values"])), re.DOTALL)
        chosen = [item for item in chosen if any(map(pattern.fullmatch, _texts(read(item))))]
    return chosen


def _reader(
    name: str, fields: Mapping[str, Callable[[T], Any]], tags: Callable[[T], Mapping[str, str]] | None
) -> Callable[[T], Any]:
    if name in fields:
        return fields[name]
    if tags and name.startswith("tag:"):
        return lambda item: tags(item).get(name[4:])
    if tags and name == "tag-key":
        return lambda item: list(tags(item))
    raise ApiError("InvalidParameterValue", f"The filter '{name}' is invalid, or the sandbox does not simulate it")


def _regex(value: str) -> str:
    return "".join(_WILDCARDS.get(part) or re.escape(part[-1]) for part in re.findall(r"\\.|.", value, re.DOTALL))


def _texts(value: Any) -> list[str]:
    if isinstance(value, bool):
        return [str(value).lower()]
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [str(value)]
