"""What Joiner writes down about a node that has to go."""

from datetime import datetime
from typing import Literal

from joiner.api import labels
from joiner.api.base import Time
from joiner.api.duration import parse_duration
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Record


class Interruption(Record):
    """On a deleted claim whose machine will stop serving, whether or not its drain has ended."""

    ANNOTATION = "joiner/interruption"

    version: Literal[1] = 1
    reason: str
    deadline: Time
    # Whether the machine is sure to be gone at the deadline. Maintenance may be put off, and a failed check may pass.
    final: bool = False

    def outranks(self, other: "Interruption") -> bool:
        return (not self.final, self.deadline) < (not other.final, other.deadline)


class Orphaned(Record):
    """On a node that is being drained without a claim."""

    ANNOTATION = "joiner/orphaned"

    version: Literal[1] = 1
    closed: Time
    awaiting_volumes: Time | None = None


def stamped_termination(claim: NodeClaim) -> datetime | None:
    """The time in Karpenter's annotation, if there is one that can be read."""
    try:
        moment = datetime.fromisoformat(claim.annotations.get(labels.TERMINATION_TIMESTAMP, ""))
    except ValueError:
        return None
    return moment if moment.tzinfo else None


def termination_time(claim: NodeClaim) -> datetime | None:
    """When a deleted claim's instance is terminated, whatever still runs on it."""
    deleted, written = claim.metadata.deletion_timestamp, claim.spec.termination_grace_period
    if deleted is None:
        return None
    if stamped := stamped_termination(claim):
        return stamped
    grace = parse_duration(written) if written else None
    return None if grace is None else deleted + grace
