"""What the look-ups behind a node class's status have in common."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from joiner.api.nodeclass import EC2NodeClass
from joiner.aws import discovery
from joiner.controllers.context import Context


class Unresolved(Exception):
    """AWS answered, and what the class asks for is not there."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Found(NamedTuple):
    value: Any
    note: str = ""


class Lookup(NamedTuple):
    condition: str
    status_field: str
    find: Callable[[Context, EC2NodeClass], Found]


def require(reason: str, field: str, terms: Iterable[discovery.Term], found: Iterable[str]) -> None:
    ids = set(found)
    if absent := sorted({term.id for term in terms if term.id} - ids):
        raise Unresolved(reason, f"spec.{field} name {', '.join(absent)}, which EC2 does not have")
    if not ids:
        raise Unresolved(reason, f"spec.{field} match nothing")
