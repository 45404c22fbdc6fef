"""Keeps a burst's waiting claims from asking the API server for more than a few do."""

from collections.abc import Sized

from joiner.api.nodeclaim import NodeClaim
from joiner.runtime.context import Context

# For each execution environment. The shim's hints still bring a node's changes at once.
_POLLS_A_SECOND = 3
_LONGEST_WAIT_SECONDS = 15
_PERIOD_SECONDS = 30
_WAITING = "waiting-claims"


def shortest_wait(ctx: Context, claim: NodeClaim) -> float:
    """Counts the claim as waiting. The more have waited lately, the longer each must before its next look."""
    period = int(ctx.clock.time() // _PERIOD_SECONDS)
    waiting: set[str] = ctx.cache.fetch((_WAITING, period), 2 * _PERIOD_SECONDS, set)
    waiting.add(claim.name)
    earlier: Sized = ctx.cache.get((_WAITING, period - 1)) or ()
    return min(max(max(len(waiting), len(earlier)) // _POLLS_A_SECOND, 1), _LONGEST_WAIT_SECONDS)
