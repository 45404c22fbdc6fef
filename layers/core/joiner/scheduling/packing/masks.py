"""Sets of things that are numbered cheapest first, as the bits of an integer."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import or_
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


def positions(mask: int) -> Iterator[int]:
    while mask:
        yield lowest(mask)
        mask &= mask - 1


def masks_by(keys: Iterable[K]) -> dict[K, int]:
    """The positions at which each key stands."""
    found: dict[K, int] = {}
    for position, key in enumerate(keys):
        found[key] = found.get(key, 0) | 1 << position
    return found


class Thresholds:
    """Which of them have at least so much of one resource."""

    def __init__(self, masks: Mapping[int, int]) -> None:
        self._amounts = sorted(masks)
        self._masks = [*accumulate((masks[amount] for amount in reversed(self._amounts)), or_, initial=0)][::-1]

    def at_least(self, amount: int) -> int:
        return self._masks[bisect_left(self._amounts, amount)]
