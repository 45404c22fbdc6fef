"""What a row reports."""

from collections import Counter
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    # The target, if there is one.
    most: float | None = None
    note: str = ""

    @property
    def missed(self) -> bool:
        return self.most is not None and self.value > self.most

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if self.value >= 100 or self.value == int(self.value) else f"{self.value:.2f}"
        target = "" if self.most is None else f"target {self.most:g}{' MISSED' if self.missed else ''}"
        return f"  {self.name:<58}{value:>9} {self.unit:<4}{target:<20}{self.note}".rstrip()


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())
