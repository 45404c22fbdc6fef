"""The schedules of disruption budgets."""

import re
from datetime import datetime

_MACROS = ("@annually", "@yearly", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS: tuple[tuple[str, int, int, tuple[str, ...]], ...] = (
    ("minute", 0, 59, ()),
    ("hour", 0, 23, ()),
    ("day of the month", 1, 31, ()),
    ("month", 1, 12, _MONTHS),
    ("day of the week", 0, 7, _DAYS),
)
_ITEM = re.compile(r"(?:[*?]|(\w{1,3})(?:-(\w{1,3}))?)(?:/0*[1-9]\d{0,3})?", re.ASCII)


def next_start(schedule: str, after: datetime) -> datetime:
    """In the time zone of `after`. Raises ValueError, in words for the user, if the schedule is wrong."""
    from croniter import CroniterBadDateError, croniter  # Slow to import, and few pools have schedules.

    schedule = schedule.strip()
    if schedule not in _MACROS:
        _check(schedule.lower().split())
    try:
        start: datetime = croniter(schedule.replace("?", "*"), after).get_next(datetime)
    except CroniterBadDateError:
        raise ValueError("names a date that never comes") from None
    return start


def _check(fields: list[str]) -> None:
    # croniter also takes seconds, random times and ranges that wrap, all of which Karpenter refuses.
    if len(fields) != len(_FIELDS):
        raise ValueError(f"must be five cron fields, or one of {', '.join(_MACROS)}")
    for text, (field, least, most, names) in zip(fields, _FIELDS, strict=True):
        values = {name: number for number, name in enumerate(names, least)}
        for item in text.split(","):
            found = _ITEM.fullmatch(item)
            words = filter(None, found.groups()) if found else ()
            ends = [int(word) if word.isdigit() else values.get(word, -1) for word in words]
            if not found or not all(least <= end <= most for end in ends):
                raise ValueError(f"{item!r} is not a {field} from {least} to {most}, or a range or step of them")
            if ends != sorted(ends):
                advice = "Sunday is day 0, so write a list such as sat,sun" if names is _DAYS else "write two ranges"
                raise ValueError(f"the range {item} runs backwards; {advice}")
