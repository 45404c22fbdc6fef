"""What keeps pods that Joiner cannot help from costing a full pass, or a node, over and over."""

from pydantic import Field

from joiner.api.base import Model
from joiner.store.table import Item

_LONGEST_REST_SECONDS = 300
_FIRST_PAUSE_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 3600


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

    def resting(self, situation: str, now: float) -> bool:
        """The longer nothing has changed, the longer it is until the next look."""
        rest = min((self.checked - self.since) / 2, _LONGEST_REST_SECONDS)
        return situation == self.fruitless and now < self.checked + rest
