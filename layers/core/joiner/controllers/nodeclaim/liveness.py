"""The time that an instance has to register, and then again to be ready for pods."""

from datetime import timedelta

from joiner.api import metrics
from joiner.api.nodeclaim import NodeClaim
from joiner.cloudprovider.zonalshift import current_shifts
from joiner.controllers.nodeclaim.polling import shortest_wait
from joiner.controllers.nodepool import registrationhealth
from joiner.kube import reads
from joiner.runtime import milestones
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, RequeueAfter, wake_provision
from joiner.runtime.recorder import count_once, publish
from joiner.state.health import launched_at

_SECONDS_BETWEEN_LOOKS_AT_A_SHIFT = 120


class Liveness:
    def __init__(self, ctx: Context, claim: NodeClaim) -> None:
        self._ctx, self._claim = ctx, claim
        pool = reads.pool_of(ctx.kube, claim)
        usual = timedelta(seconds=ctx.settings.registration_timeout_seconds)
        self._timeout = (pool.switches.registration_timeout if pool else None) or usual
        # A node cannot begin to get ready until Joiner has opened it to DaemonSets, however late that was.
        registered = claim.status.condition("Registered")
        opened = registered.last_transition_time if registered and registered.status == "True" else None
        self._since = opened or launched_at(claim) or ctx.now()
        self._seconds_left = (self._since + self._timeout - ctx.now()).total_seconds()
        # A node that fails to join in a shifted zone is kept like the others, and its pool is not to blame.
        if self._seconds_left <= 0 and current_shifts(ctx).holding(claim, None):
            self._seconds_left = _SECONDS_BETWEEN_LOOKS_AT_A_SHIFT

    @property
    def overdue(self) -> bool:
        return self._seconds_left <= 0

    def wait(self, *, longest: float) -> RequeueAfter:
        shortest, longest = shortest_wait(self._ctx, self._claim), min(longest, self._seconds_left)
        return RequeueAfter.growing(self._since, self._ctx.now(), longest=longest, shortest=shortest)

    def give_up(self, reason: str, failure: str, detail: str) -> Outcome:
        ctx, claim = self._ctx, self._claim
        why = f"instance {claim.instance_id} {failure} within {self._timeout.total_seconds():g} s: {detail}"
        registrationhealth.failed(ctx, claim, why)
        # Locked, so that an invocation which has just found the node ready wins.
        ctx.kube.delete(milestones.note_termination(ctx, claim, reason, why, locked=True), locked=True)
        publish(ctx, claim, reason, f"Giving up: {why}", warning=True)
        count_once(ctx, metrics.REGISTRATIONS_FAILED, claim.metadata.uid)
        wake_provision(ctx)
        return ctx.kube.get(NodeClaim, claim.name)
