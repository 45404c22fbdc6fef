"""Instance types as one node class would launch them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from joiner.api import labels
from joiner.api.quantity import Resources
from joiner.catalog.facts import Facts

_NO_FACTS = Facts(name="")


class OfferingKey(NamedTuple):
    """Names offerings that have run out. `*` in a field stands for any value."""

    instance_type: str
    zone: str
    capacity_type: str
    # A placement group, host group or reservation, where the shortage is confined to one.
    scope: str = "*"


@dataclass(frozen=True, slots=True)
class Offering:
    """One way to buy a type. `labels` has the keys of `labels.OFFERING_LABELS` that apply."""

    labels: Mapping[str, str]
    price: float
    available: bool = True
    # How many more instances a reservation or a placement group can take; None where there is no known limit.
    remaining: int | None = None

    @property
    def zone(self) -> str:
        return self.labels[labels.ZONE]

    @property
    def capacity_type(self) -> str:
        return self.labels[labels.CAPACITY_TYPE]


@dataclass(frozen=True, slots=True, eq=False)
class InstanceType:
    """`labels` has the keys of `labels.INSTANCE_TYPE_LABELS` that apply; an offering adds the rest."""

    name: str
    labels: Mapping[str, str]
    capacity: Resources
    allocatable: Resources
    offerings: tuple[Offering, ...]
    facts: Facts = _NO_FACTS
