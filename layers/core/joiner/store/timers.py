"""One timer for each claim. Only whoever moves it may send the next message, so chains cannot multiply."""

from datetime import UTC, datetime, timedelta

from joiner.store.table import Item, Table


class Timer(Item):
    KIND = "timer"

    due: int = 0  # milliseconds since the epoch


def of(table: Table, claim: str) -> Timer:
    return table.get(Timer, claim) or Timer(key=claim)


def advance(table: Table, timer: Timer, *, now: int, due: int, fired: bool) -> bool:
    """Move the timer to `due`, unless it has yet to fire and will do so by then."""
    # One that is past its time may have fired and found nothing to do. If it is only late, moving it voids its message.
    if not fired and now < timer.due <= due:
        return False
    expires = datetime.fromtimestamp(due / 1000, UTC) + timedelta(hours=1)
    return table.swap(timer.model_copy(update={"due": due, "expires": expires})) is not None
