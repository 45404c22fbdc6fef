"""What the last search for unused templates and profiles saw."""

from joiner.api.base import Time
from joiner.store.table import Item


class Leftovers(Item):
    KIND = "leftovers"

    looked: Time
    # The cluster's instance profiles, each with the time since which it has been unused.
    profiles: dict[str, Time | None]
