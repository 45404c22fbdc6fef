"""Free addresses by subnet. They change too often for a class's status, and a launch has no time to ask EC2."""

from typing import ClassVar

from joiner.store.table import Item


class SubnetAddresses(Item):
    """Keyed by the node class's name."""

    KIND: ClassVar[str] = "subnet-addresses"

    free: dict[str, int]
