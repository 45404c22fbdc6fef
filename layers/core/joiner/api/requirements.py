"""Constraints on labels, and the selectors that state them. One small type covers every operator, so they intersect."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from pydantic import Field

from joiner.api.base import Model
from joiner.api.labels import ALIASES, INSTANCE_TYPE_LABELS, OFFERING_LABELS

# No longer than a label's value may be: `int` raises on thousands of digits.
_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_LARGEST_BOUND = 2**63 - 1


class Expression(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def operator(self) -> str: ...
    @property
    def values(self) -> Sequence[str] | None: ...


class WithMinValues(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def min_values(self) -> int | None: ...


def min_values_of(expressions: Iterable[WithMinValues]) -> dict[str, int]:
    """`minValues` by the label's present name. All must hold, so of two the larger counts."""
    found: dict[str, int] = {}
    for each in expressions:
        if each.min_values:
            key = ALIASES.get(each.key, each.key)
            found[key] = max(found.get(key, 0), each.min_values)
    return found


def min_values_at_launch(expressions: Iterable[WithMinValues]) -> dict[str, int]:
    """For the labels that a launch can still choose. The others are settled when the claim is made."""
    found = min_values_of(expressions)
    return {key: count for key, count in found.items() if key in INSTANCE_TYPE_LABELS or key in OFFERING_LABELS}


@dataclass(frozen=True, slots=True)
class Requirement:
    """The values that one label may have. `only` is None when any value not otherwise ruled out will do."""

    key: str
    only: frozenset[str] | None = None
    excluded: frozenset[str] = frozenset()
    at_least: int | None = None
    at_most: int | None = None
    may_be_absent: bool = False

    @classmethod
    def of(cls, key: str, operator: str, values: Sequence[str] | None = None) -> Self:
        key, values = ALIASES.get(key, key), values or ()
        match operator:
            case "In":
                return cls(key, only=frozenset(values))
            case "NotIn":
                return cls(key, excluded=frozenset(values), may_be_absent=True)
            case "Exists":
                return cls(key)
            case "DoesNotExist":
                return cls(key, only=frozenset(), may_be_absent=True)
            case "Gt" | "Gte" | "Lt" | "Lte" if len(values) == 1 and _INTEGER.fullmatch(values[0]):
                bound = int(values[0]) + {"Gt": 1, "Lt": -1}.get(operator, 0)
                return cls(key, at_least=bound) if operator.startswith("G") else cls(key, at_most=bound)
            case _:
                # kube-scheduler lets a malformed expression match no node.
                return cls(key, only=frozenset())

    def allows(self, value: str | None) -> bool:
        """Whether the label may have this value; None means that the label is absent."""
        if value is None:
            return self.may_be_absent
        if value in self.excluded or (self.only is not None and value not in self.only):
            return False
        if self.at_least is None and self.at_most is None:
            return True
        if not _INTEGER.fullmatch(value):
            return False
        number = int(value)
        return (self.at_least is None or number >= self.at_least) and (self.at_most is None or number <= self.at_most)

    def __and__(self, other: "Requirement") -> "Requirement":
        absent = self.may_be_absent and other.may_be_absent
        listed = self.only if self.only is not None else other.only
        if listed is not None:
            kept = frozenset(value for value in listed if self.allows(value) and other.allows(value))
            return Requirement(self.key, only=kept, may_be_absent=absent)
        lows = [bound for bound in (self.at_least, other.at_least) if bound is not None]
        highs = [bound for bound in (self.at_most, other.at_most) if bound is not None]
        if lows and highs and max(lows) > min(highs):
            return Requirement(self.key, only=frozenset(), may_be_absent=absent)
        excluded = self.excluded | other.excluded
        return Requirement(self.key, None, excluded, max(lows, default=None), min(highs, default=None), absent)

    def expressions(self) -> list[tuple[str, list[str]]]:
        """Operators and values that together say the same."""
        if self.only is not None:
            return [("DoesNotExist" if self.may_be_absent else "In", sorted(self.only))]
        found = [("NotIn", sorted(self.excluded))] if self.excluded or self.may_be_absent else []
        # The NodeClaim CRD has no Gte or Lte before Karpenter 1.9, and never takes a bound below 0 or beyond 64 bits.
        if self.at_least is not None and self.at_least > 0:
            found.append(("Gt", [str(min(self.at_least - 1, _LARGEST_BOUND))]))
        elif self.at_least is not None and self.at_most is None:
            # No label's value can be negative, so all that is left to say is that it is a number.
            found.append(("Lt", [str(_LARGEST_BOUND)]))
        if self.at_most is not None:
            found.append(("Lt", [str(min(max(self.at_most + 1, 0), _LARGEST_BOUND))]))
        if not self.may_be_absent and self.at_least is None and self.at_most is None:
            found.append(("Exists", []))
        return found

    def __str__(self) -> str:
        parts = (f"{operator} [{', '.join(values)}]" if values else operator for operator, values in self.expressions())
        return f"{self.key} {' and '.join(parts)}"


class Requirements:
    """Requirements that must all hold, at most one for each key. Immutable and hashable."""

    __slots__ = ("_by_key",)

    def __init__(self, requirements: Iterable[Requirement] = ()) -> None:
        self._by_key: dict[str, Requirement] = {}
        for each in requirements:
            known = self._by_key.get(each.key)
            self._by_key[each.key] = each if known is None else known & each

    @classmethod
    def from_expressions(cls, expressions: Iterable[Expression]) -> Self:
        return cls(Requirement.of(each.key, each.operator, each.values) for each in expressions)

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> Self:
        return cls(Requirement.of(key, "In", [value]) for key, value in labels.items())

    def get(self, key: str) -> Requirement | None:
        return self._by_key.get(key)

    def allows(self, key: str, value: str | None) -> bool:
        requirement = self._by_key.get(key)
        return requirement is None or requirement.allows(value)

    def matches(self, labels: Mapping[str, str]) -> bool:
        # A loop takes half of a generator's time, and a launch asks this of every type.
        for key, each in self._by_key.items():  # noqa: SIM110
            if not each.allows(labels.get(key)):
                return False
        return True

    def on(self, keys: frozenset[str]) -> "Requirements":
        return Requirements(each for each in self if each.key in keys)

    def __and__(self, other: "Requirements") -> "Requirements":
        return Requirements([*self, *other])

    def __iter__(self) -> Iterator[Requirement]:
        return iter(self._by_key.values())

    def __len__(self) -> int:
        return len(self._by_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Requirements) and self._by_key == other._by_key

    def __hash__(self) -> int:
        return hash(frozenset(self._by_key.values()))

    def __repr__(self) -> str:
        return f"Requirements({'; '.join(map(str, self))})"


class SelectorExpression(Model):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[SelectorExpression, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            _holds(each, labels.get(each.key)) for each in self.match_expressions
        )


def _holds(expression: SelectorExpression, value: str | None) -> bool:
    if expression.operator in ("In", "NotIn"):
        return (value in (expression.values or ())) == (expression.operator == "In")
    return (value is not None) == (expression.operator == "Exists")


class NodeSelectorTerm(Model):
    match_expressions: tuple[SelectorExpression, ...] = ()
    match_fields: tuple[SelectorExpression, ...] = ()


class NodeSelector(Model):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
