"""The lease that makes `provision` the only writer, and the back-offs that keep it from failing over and over."""

import math
from datetime import datetime, timedelta
from typing import Self

from pydantic import Field

from joiner.api.base import Model, Time
from joiner.store.table import Item, Table

WRITER = "-"
_LONGEST_REST_SECONDS = 300
_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600
_FIRST_PAUSE = timedelta(minutes=1)
_LONGEST_PAUSE = timedelta(minutes=15)
_FEWEST_ROUNDS_COUNTED = 2
_KEPT_FOR = timedelta(days=7)


class Lease(Item):
    KIND = "lease"

    # It runs out by itself, so a dead holder needs no one to clean up after it.
    held_until: float = 0
    # When the latest pass that ran to its end began. Hints sent before then have been served.
    served_before: float = 0
    # The same for the passes that were told to look at CapacityBuffers.
    buffers_served_before: float = 0


def current(table: Table, key: str = WRITER) -> Lease:
    return table.get(Lease, key) or Lease(key=key)


def acquire_lease(table: Table, seen: Lease, *, now: float, until: float) -> Lease | None:
    if seen.held_until > now:
        return None
    return table.swap(seen.model_copy(update={"held_until": until}))


def holds_lease(table: Table, held: Lease) -> bool:
    return current(table, held.key).revision == held.revision


def renew(table: Table, held: Lease, *, until: float) -> Lease | None:
    """None if someone else has taken it."""
    return table.swap(held.model_copy(update={"held_until": until}))


def release_lease(table: Table, held: Lease, *, served_before: float = 0, buffers: bool = False) -> None:
    names = ("served_before", "buffers_served_before") if buffers else ("served_before",)
    served = {name: max(getattr(held, name), served_before) for name in names}
    table.swap(held.model_copy(update={"held_until": 0, **served}))


class Misses(Model):
    """How often a workload's pods did not bind to a node that was launched for them."""

    count: int
    last: float

    @property
    def paused_until(self) -> float:
        if self.count < 2:
            return 0
        return self.last + min(_FIRST_PAUSE_SECONDS << min(self.count - 2, 10), _LONGEST_PAUSE_SECONDS)

    def forgotten(self, now: float) -> bool:
        return now > self.last + 2 * _LONGEST_PAUSE_SECONDS


class Backoff(Item):
    KIND = "backoff"

    # A digest of the demand and the supply of the last pass, if that pass found nothing to launch.
    fruitless: str = ""
    since: float = 0
    checked: float = 0
    misses: dict[str, Misses] = Field(default_factory=dict)
    # Where the next plan begins, if the last had no time for all the pods.
    resume_at: str = ""

    @property
    def rests_until(self) -> float:
        """Unless the digest changes. The longer it has not, the longer it is until the next look."""
        return self.checked + min((self.checked - self.since) / 2, _LONGEST_REST_SECONDS)


class JoinFailures(Item):
    """Keyed by the pool's UID, and deleted when one of its nodes joins.

    The run of nodes that ended just after they had joined has a key of its own, as each of them joins first.
    """

    KIND = "join-failures"

    # The latest few, so that a repeated step counts once.
    claims: tuple[str, ...] = ()
    # Nodes that were booting at the same time fail as one round. Each round counted doubles the pause.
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
        # An instance that dies at once costs little, so the pause need not keep pods waiting long after the cure.
        # It doubles only until it is as long as the instance lived.
        lived = math.ceil((now - created) / _FIRST_PAUSE)
        rounds = min(rounds, max(max(lived - 1, 0).bit_length() + 1, _FEWEST_ROUNDS_COUNTED))
        changes = {"claims": (*self.claims[-9:], claim), "rounds": rounds, "last": now, "settings": settings}
        return self.model_copy(update=changes | {"expires": now + _KEPT_FOR})
