"""Gives up a plan that will not be ready in time. Every loop whose length the input decides looks at the clock."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from joiner.api.clock import Deadline

T = TypeVar("T")


class CutOff(Exception):
    """The caller falls back on a smaller plan."""


def check(cutoff: Deadline | None) -> None:
    if cutoff is not None and cutoff.passed():
        raise CutOff


def checked(items: Iterable[T], cutoff: Deadline | None) -> Iterable[T]:
    return items if cutoff is None else _checked(items, cutoff)


def _checked(items: Iterable[T], cutoff: Deadline) -> Iterator[T]:
    for each in items:
        if cutoff.passed():
            raise CutOff
        yield each
