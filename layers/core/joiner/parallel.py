"""Runs independent steps side by side. Every thread has ended on return, as Lambda freezes those that have not."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8


def in_parallel(step: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """A failure stops none of the others; the first is raised once all are done."""
    if len(items) < 2:
        return [step(item) for item in items]
    with ThreadPoolExecutor(_THREADS) as pool:
        # Each thread keeps to the caller's `until`.
        futures = [pool.submit(copy_context().run, step, item) for item in items]
    return [future.result() for future in futures]
