"""The memory that real nodes have reported. It depends on the kernel, so it is kept for each image."""

from datetime import datetime, timedelta

from joiner.store.table import Item, Table

# By then the image has usually been replaced.
_KEPT = timedelta(days=60)


class SeenMemory(Item):
    """Its key is the id of the image."""

    KIND = "memory"

    # Capacity in bytes, by instance type.
    capacities: dict[str, int]


def record(table: Table, image_id: str, instance_type: str, capacity: int, now: datetime) -> bool:
    """Keeps the least seen, since instances of a type differ a little. Returns whether that changed."""
    while True:
        seen = table.get(SeenMemory, image_id) or SeenMemory(key=image_id, capacities={})
        if seen.capacities.get(instance_type, capacity + 1) <= capacity:
            return False
        changes = {"capacities": seen.capacities | {instance_type: capacity}, "expires": now + _KEPT}
        if table.swap(seen.model_copy(update=changes)):
            return True
