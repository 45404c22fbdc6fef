"""When a capacity reservation stops being of use."""

from datetime import datetime, timedelta

from joiner.api.nodeclass import CapacityReservation
from joiner.catalog.types import CAPACITY_BLOCK

# How long before a block's end EC2 starts to terminate its instances, and how long before it their drain starts.
BLOCK_RECLAIM = timedelta(minutes=30)
BLOCK_NOTICE = timedelta(minutes=40)


def is_closing(reservation: CapacityReservation, now: datetime) -> bool:
    end = reservation.end_time
    return reservation.reservation_type == CAPACITY_BLOCK and end is not None and now >= end - BLOCK_NOTICE
