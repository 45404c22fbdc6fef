import random
from datetime import UTC, datetime, timedelta

import pytest

from joiner.api.duration import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("0s", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), ("1m500ms", 60.5)]
)
def test_durations_are_read_as_go_writes_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


def test_never_is_none():
    assert parse_duration("Never") is None


@pytest.mark.parametrize("text", ["", "5", "h", "1d", "1w", "-1h", "1h 30m", "1hx30m", "1h\n", "never"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_parts_add_up_in_any_order():
    chance, units = random.Random(1), {"h": "hours", "m": "minutes", "s": "seconds"}
    for _ in range(500):
        parts = [(chance.randrange(1000), chance.choice("hms")) for _ in range(chance.randint(1, 4))]
        expected = sum((timedelta(**{units[unit]: number}) for number, unit in parts), timedelta())
        assert parse_duration("".join(f"{number}{unit}" for number, unit in parts)) == expected


def test_the_longest_that_a_crd_admits_can_be_added_to_a_date():
    assert (datetime(2026, 1, 1, tzinfo=UTC) + parse_duration("9" * 400 + "h")).year == 2318
