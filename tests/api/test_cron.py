from datetime import UTC, datetime

import pytest

from joiner.api.cron import next_start

FRIDAY_NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("schedule", "day", "hour"),
    [("@daily", 3, 0), ("0 9 * * mon-fri", 5, 9), ("0 */5 ? * ?", 2, 15), ("0 0 * * 7", 4, 0), ("0 0 3 * mon", 3, 0)],
)
def test_the_next_start_is_found(schedule, day, hour):
    assert next_start(schedule, FRIDAY_NOON) == FRIDAY_NOON.replace(day=day, hour=hour)


@pytest.mark.parametrize(
    "schedule", ["0 22-6 * * *", "R * * * *", "*/0 * * * *", "0 0 L * *", "@every 1h", "0,, * * * *"]
)
def test_what_karpenter_refuses_is_refused(schedule):
    with pytest.raises(ValueError, match=r"backwards|is not a|five cron fields"):
        next_start(schedule, FRIDAY_NOON)
