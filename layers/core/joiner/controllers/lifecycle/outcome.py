"""What a step says about the next one."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from joiner.api.nodeclaim import NodeClaim


@dataclass(frozen=True)
class Wait:
    seconds: float

    @classmethod
    def growing(cls, since: datetime | None, now: datetime, *, longest: float) -> Self:
        """Look often at what has just begun, and seldom at what has long been stuck."""
        waited = (now - since).total_seconds() if since else 0
        return cls(min(max(waited / 5, 1), longest))


# The claim as the step left it, to go on at once; a wait; or None when there is nothing more to do.
Outcome = NodeClaim | Wait | None
