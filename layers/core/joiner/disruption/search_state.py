"""What consolidation carries from one sweep to the next. Losing it costs some work, and at worst a repeated move."""

from pydantic import Field

from joiner.api.base import Model, Time
from joiner.api.messages import Move


class Progress(Model):
    """A scan considers every node. On a large cluster it does so a portion at a time, over several sweeps."""

    # A digest of the inputs, if they have been the same since the scan began.
    inputs: str = ""
    # Digests of the names of the nodes considered in the scan that is under way.
    tried: tuple[str, ...] = ()
    # Whether the scan ended without finding a move.
    exhausted: bool = False
    # Why each node stays, by its claim's name.
    reasons: dict[str, str] = Field(default_factory=dict)
    # The moves that are left on the way to the destination, and a digest of the demand and prices that it suits.
    steps: tuple[Move, ...] = ()
    chosen_for: str = ""


class Proposed(Model):
    """A node of a move whose outcome has yet to be judged."""

    at: Time
    price: float
    least_saving: float
    likeness: str
    # The number of pods, in the whole cluster, of each workload that had one on the node.
    workloads: dict[str, int]
    # How many of them could get no node, for the workloads that had such pods.
    unbound: dict[str, int] = Field(default_factory=dict)


class History(Model):
    # By claim.
    proposed: dict[str, Proposed] = Field(default_factory=dict)
    # The likenesses of nodes that a move removed or brought about for no saving, and when.
    futile: dict[str, Time] = Field(default_factory=dict)
    # A digest of the demand, the cluster's lowest price under it, and when each round since then failed to save.
    demand: str = ""
    lowest: float | None = None
    failures: tuple[Time, ...] = ()
    # By a digest of each workload's name, since when its pods have been moved; and a digest of demand and prices then.
    moved: dict[str, Time] = Field(default_factory=dict)
    moved_under: str = ""
    # What the fleet was to cost at the last destination.
    expected_price: float = 0
    # What all pods asked for at the last sweep, and for how many sweeps in a row that has risen or, below zero, fallen.
    size: int = 0
    trend: int = 0
    # Whether that sweep saw a single step down.
    stepped: bool = False
    # Set for a while after demand has risen or fallen for long.
    changing_since: Time | None = None
    changing_until: Time | None = None

    @property
    def declining(self) -> bool:
        return self.trend < 0 and not self.stepped


class SearchState(Model):
    progress: Progress = Field(default_factory=Progress)
    history: History = Field(default_factory=History)
