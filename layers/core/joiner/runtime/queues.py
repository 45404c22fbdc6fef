"""Every message that one function sends to another, or to itself, now or later."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from joiner.api.messages import DisruptionProposal, LifecycleHint, Move, ProvisionHint
from joiner.api.nodeclaim import NodeClaim
from joiner.runtime.context import Context

_CLAIMS_PER_MESSAGE = 5
# Lambda's loop detection is off for these queues, so the hops are bounded here. The sweep starts afresh each minute.
_MOST_HOPS = 60
_SOON_SECONDS = 4
# SQS's limit.
_LONGEST_DELAY_SECONDS = 900
_NEXT_PASS = "pass-once-settled"


@dataclass(frozen=True)
class RequeueAfter:
    seconds: float

    @classmethod
    def growing(cls, since: datetime | None, now: datetime, *, longest: float, shortest: float = 1) -> Self:
        """Look often at what has just begun, and seldom at what has long been stuck."""
        waited = (now - since).total_seconds() if since else 0
        return cls(min(max(waited / 5, shortest), longest))


# The claim as the step left it, to go on at once; a wait; or None when there is nothing more to do.
Outcome = NodeClaim | RequeueAfter | None


def wake_provision(ctx: Context, delay: float = 0, *, capacity_buffers: Sequence[str] = ()) -> None:
    delay = min(delay, _LONGEST_DELAY_SECONDS)
    # Dated when it is due, or a pass that ran during the delay would count as having served it.
    hint = ProvisionHint(
        version=1, kind="provision", first_sent=ctx.clock.time() + delay, capacity_buffers=tuple(capacity_buffers)
    )
    ctx.queues.send(ctx.settings.provisioning_queue_url, hint, delay)


def wake_provision_once_settled(ctx: Context) -> None:
    """Asks for a pass once kube-scheduler has had its time. Nodes that join together share one: it reads them all."""
    now, settle = ctx.clock.time(), ctx.settings.settle_seconds
    due, asked = now + settle, ctx.cache.get(_NEXT_PASS)
    if asked and asked >= due:
        return
    if asked:
        # Every execution environment rounds to the same moment.
        due = math.ceil(due / settle) * settle
    wake_provision(ctx, due - now)
    ctx.cache.put(_NEXT_PASS, due, due - now)


def propose(ctx: Context, moves: Sequence[Move], delay: float = 0) -> None:
    proposal = DisruptionProposal(version=1, kind="disrupt", first_sent=ctx.clock.time(), moves=tuple(moves))
    ctx.queues.send(ctx.settings.provisioning_queue_url, proposal, delay)


def follow_fall(ctx: Context, delay: float) -> None:
    look = DisruptionProposal(version=1, kind="disrupt", first_sent=ctx.clock.time(), moves=(), follow_fall=True)
    ctx.queues.send(ctx.settings.provisioning_queue_url, look, delay)


def send_again(ctx: Context, message: ProvisionHint | DisruptionProposal, delay: float = 0) -> None:
    """For one that `provision` could not serve yet."""
    if message.hops < _MOST_HOPS:
        again = message.model_copy(update={"hops": message.hops + 1})
        longest = 1 + message.hops // 5
        if isinstance(message, ProvisionHint):
            # Whichever hint comes first serves them all, so those that keep losing can soon spread out.
            longest = max(longest, min(1 + message.hops, _SOON_SECONDS))
        ctx.queues.send(ctx.settings.provisioning_queue_url, again, delay or ctx.ids.whole_jitter(1, longest))


def wake_lifecycle(ctx: Context, claims: Sequence[str], delay: float = 0) -> None:
    for start in range(0, len(claims), _CLAIMS_PER_MESSAGE):
        hint = LifecycleHint(version=1, kind="lifecycle", claims=tuple(claims[start : start + _CLAIMS_PER_MESSAGE]))
        ctx.queues.send(ctx.settings.lifecycle_queue_url, hint, delay)


def pass_on(ctx: Context, hint: LifecycleHint) -> None:
    """For one that an invocation has no time left for."""
    ctx.queues.send(ctx.settings.lifecycle_queue_url, hint, 0)


def send_timer(ctx: Context, claim: str, due: int, delay: float) -> None:
    """Only for whoever has just moved the claim's timer to `due`."""
    hint = LifecycleHint(version=1, kind="lifecycle", claims=(claim,), timer=due)
    ctx.queues.send(ctx.settings.lifecycle_queue_url, hint, delay)
