"""The vocabulary that every simulated service shares."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

ACCOUNT = "123456789012"
REGION = "us-east-1"
ADMIN = "admin"

# A request's parameters or a reply's fields, spelled as boto3 spells them.
Params = dict[str, Any]
Actions = dict[str, Callable[[Params], Params]]

T = TypeVar("T")


class ApiError(Exception):
    """A refusal, which the caller receives in its service's own error format."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status


@dataclass(slots=True)
class Call:
    """One HTTP request, so an SDK's retry is a call of its own. `time` is its arrival, in epoch seconds."""

    time: float
    role: str
    service: str
    action: str
    params: Params
    error: str | None = None
    reply_lost: bool = False
    size: int = field(default=0, repr=False)


def new_id(prefix: str) -> str:
    return f"{prefix}-0{secrets.token_hex(8)}"


def page(items: Sequence[T], params: Params, key: str, *, default: int, render: Callable[[T], Any]) -> Params:
    """One page of a listing that does not change between calls."""
    token = params.get("NextToken") or "0"
    if not token.isdecimal():
        raise ApiError("InvalidPaginationToken", f"The token '{token}' is invalid.")
    start = int(token)
    end = start + params.get("MaxResults", default)
    return {key: [render(item) for item in items[start:end]], "NextToken": str(end) if end < len(items) else None}
