"""Durations as Kubernetes writes them: `90s`, `1h30m`, and Karpenter's `Never`."""

import re
from datetime import timedelta

NEVER = "Never"

_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_PART = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ms|us|µs|ns|h|m|s)"
# The longest that Go can hold, 292 years. The CRDs admit more, which would overflow when added to a date.
_LONGEST = 2**63 // 10**9


def parse_duration(text: str) -> timedelta | None:
    """None means never."""
    if text == NEVER:
        return None
    # durationpy would also take days and weeks, which mean nothing to Karpenter, and skips text between the parts.
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration; write hours, minutes and seconds, such as 90s or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    return timedelta(seconds=min(seconds, _LONGEST))
