"""What a look at the cluster, or at proposed moves, has decided."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from joiner.api.messages import Move
from joiner.disruption.commands import Command
from joiner.disruption.search_state import SearchState


@dataclass(frozen=True)
class Decisions:
    approved: Sequence[Command] = ()
    # Why a node that was considered stays, by its claim's name.
    refused: dict[str, str] = field(default_factory=dict)
    # To hand to the next search for consolidation.
    search_state: SearchState = field(default_factory=SearchState)
    # Consolidation's moves, in order. From a search, all that lead to its destination, approved or not. From a look at
    # proposed moves, those that are left for a later round.
    steps: Sequence[Move] = ()
    # Moves that there was no time to check. They are neither approved nor refused, and are proposed again.
    unchecked: Sequence[Move] = ()

    def proposal(self) -> list[Move]:
        others = (each.proposal() for each in self.approved if each.reason != "Underutilized")
        return [*others, *self.unchecked, *self.steps]
