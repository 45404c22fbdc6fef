"""Sets `lastPodEventTime` on the claims whose pods have changed since the last sweep."""

from contextlib import suppress

from joiner.api.base import timestamp
from joiner.api.duration import parse_duration
from joiner.api.records import SeenPods
from joiner.cluster.snapshot import Member, Snapshot
from joiner.controllers.context import Context
from joiner.controllers.parallel import in_parallel
from joiner.disruption.pod_events import pods_digest
from joiner.kube.errors import NotFound


def note_pod_events(ctx: Context, snapshot: Snapshot) -> None:
    # Where `consolidateAfter` is 0s or Never, nothing reads the clock.
    timed = {
        name for name, pool in snapshot.supply.pools.items() if parse_duration(pool.spec.disruption.consolidate_after)
    }
    members = [each for each in snapshot.members.values() if each.claim.pool_name in timed and each.initialized_at]
    in_parallel(lambda member: _note(ctx, member), members)


def _note(ctx: Context, member: Member) -> None:
    seen = SeenPods(digest=pods_digest(member))
    if seen == SeenPods.on(member.claim) or member.leaving or ctx.seconds_left() <= 0:
        return
    # The time first: a digest without it would let the node go too soon.
    with suppress(NotFound):
        ctx.kube.patch_status(member.claim, {"lastPodEventTime": timestamp(ctx.now())}, locked=False)
        ctx.kube.patch(member.claim, {"metadata": {"annotations": seen.annotation()}})
