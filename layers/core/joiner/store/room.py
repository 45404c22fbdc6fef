"""Counts of what launches use up. They change too often for a class's status, and a launch has no time to ask EC2.

Each look-up writes EC2's count, and launches deduct from it until the next.
"""

from datetime import datetime

from pydantic import Field

from joiner.api.base import Time
from joiner.store.table import Item


class SubnetAddresses(Item):
    """Free addresses by subnet. Keyed by the node class's name."""

    KIND = "subnet-addresses"

    free: dict[str, int]


class ReservationSlots(Item):
    """Keyed by the reservation's id, since classes may share one."""

    KIND = "reservation-slots"

    free: int


class GroupMembers(Item):
    """How many instances a placement group has. Keyed by its id."""

    KIND = "group-members"

    by_zone: dict[str, int] = Field(default_factory=dict)
    by_partition: dict[str, int] = Field(default_factory=dict)
    # The zone that a launch has chosen for a cluster group, which holds until Describe can show the instance.
    chosen_zone: str | None = None
    chosen_until: Time | None = None

    def zone(self, now: datetime) -> str | None:
        """The one zone of a cluster group, or None while any will do."""
        chosen = self.chosen_zone if self.chosen_until and now < self.chosen_until else None
        return min(self.by_zone, default=chosen)
