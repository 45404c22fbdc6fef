"""A pool's run of nodes that failed to join."""

from datetime import datetime, timedelta
from typing import Self

from joiner.api.base import Time
from joiner.store.table import Item

_FIRST_PAUSE = timedelta(minutes=1)
_LONGEST_PAUSE = timedelta(minutes=15)
_KEPT_FOR = timedelta(days=7)


class JoinFailures(Item):
    """Keyed by the pool's UID, and deleted when one of its nodes joins."""

    KIND = "join-failures"

    # The latest few, so that a repeated step counts once.
    claims: tuple[str, ...] = ()
    # Nodes that were booting at the same time fail as one round.
    rounds: int = 0
    last: Time | None = None
    # The generations of the pool and its class. An edit to either may be the cure, so it ends the pause.
    settings: str = ""

    @property
    def repeated(self) -> bool:
        return len(self.claims) > 1

    @property
    def paused_until(self) -> datetime | None:
        if self.last is None or not self.repeated:
            return None
        return self.last + min(_FIRST_PAUSE * (1 << min(self.rounds - 1, 10)), _LONGEST_PAUSE)

    def plus(self, claim: str, *, created: datetime, now: datetime, settings: str) -> Self:
        if claim in self.claims:
            return self
        rounds = self.rounds + (self.last is None or created >= self.last)
        changes = {"claims": (*self.claims[-9:], claim), "rounds": rounds, "last": now, "settings": settings}
        return self.model_copy(update=changes | {"expires": now + _KEPT_FOR})
