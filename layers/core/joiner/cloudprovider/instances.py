"""One instance for each claim, however often a launch is repeated and wherever it is cut short.

The claims of a batch share a launch id. The exact request is stored before EC2 is called, and is replayed with the
same token until its outcome is known. A new token is taken only once the old one is known to have launched nothing.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from joiner.api import labels, metrics
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.quantity import PODS
from joiner.api.zonalshift import ZonalShift
from joiner.aws import fleet
from joiner.aws.errors import AwsError, OutcomeUnknown, Throttled
from joiner.aws.instances import Instance
from joiner.catalog.offerings import asks_for_dedicated
from joiner.catalog.types import InstanceType
from joiner.cloudprovider import capacity, retries
from joiner.cloudprovider.instancetypes import instance_types_for
from joiner.cloudprovider.launchtemplates import forget_templates, prepare_launch
from joiner.cloudprovider.overlays import overlaid
from joiner.cloudprovider.zonalshift import current_shifts
from joiner.kube import reads
from joiner.kube.errors import KubeError
from joiner.launch.network import addresses_needed
from joiner.launch.request import LaunchedInstance, LaunchRequest, NoOffering
from joiner.runtime.context import Context
from joiner.runtime.recorder import count_once, publish
from joiner.state.snapshot import Snapshot
from joiner.store.capacity import mark_unavailable
from joiner.store.nodeclaims import Launch

_LONGEST_SWEEP_SECONDS = 300
_KEPT_FOR = timedelta(days=2)
# A call that starts with less time than this might still be on its way when another invocation takes over.
_SECONDS_FOR_A_CALL = 5
# RunInstances tries one type and zone at a time, and EC2 allows a burst of five such calls.
_TRIES_ON_HOSTS = 4


def owned_instances(ctx: Context, snapshot: Snapshot) -> list[Instance]:
    kept: tuple[datetime, list[Instance]] | None = ctx.cache.get("owned-instances")
    if kept is None or kept[0] != snapshot.now:
        kept = snapshot.now, ctx.instances.owned(ctx.settings.cluster_name)
        ctx.cache.put("owned-instances", kept, _LONGEST_SWEEP_SECONDS)
    return kept[1]


class _Overtaken(Exception):
    """Another invocation wrote the record first."""


def start(
    ctx: Context, claims: Sequence[NodeClaim], node_class: EC2NodeClass, offered: Sequence[InstanceType] = ()
) -> Launch | None:
    """The first try for claims that this invocation has just created. The class's types are read unless `offered`."""
    return _Attempt(ctx, Launch(key=claims[0].labels[labels.LAUNCH_ID]), claims, node_class).run(offered)


def resume(
    ctx: Context, launch_id: str, record: Launch | None, needed: Callable[[list[NodeClaim]], list[NodeClaim]] = list
) -> Launch | None:
    """Any later try. Returns the record as it now stands, or None if another invocation has it.

    `needed` may take claims out of the batch, but only while EC2 is known to have launched nothing for it.
    """
    if record and record.settled:
        return record
    if record and record.busy_until > ctx.clock.time():
        return None
    claims = reads.claims(ctx.kube, f"{labels.LAUNCH_ID}={launch_id}")
    if record and not record.in_doubt_since:
        claims = needed(claims)
    node_class = reads.class_named(ctx.kube, claims[0].node_class_name) if claims else None
    # With no record, either nothing was asked of EC2 or the table has been lost.
    record = record or Launch(key=launch_id, in_doubt_since=ctx.clock.time(), lost=any(map(retries.is_marked, claims)))
    return _Attempt(ctx, record, claims, node_class).run()


def retry_delay(ctx: Context, record: Launch | None) -> float:
    since = record and (record.failing_since or record.in_doubt_since)
    return min(2 + (ctx.clock.time() - since) / 2 if since else 2, 30) * ctx.ids.jitter(1, 1.5)


class _Attempt:
    def __init__(
        self, ctx: Context, record: Launch, claims: Sequence[NodeClaim], node_class: EC2NodeClass | None
    ) -> None:
        self._ctx = ctx
        self._record = record
        self._claims = claims
        self._class = node_class
        # Judged before any lookup, so that one which found nothing is known to have come late enough.
        since = record.in_doubt_since and max(record.in_doubt_since, record.last_unanswered or 0)
        self._describe_caught_up = since is not None and ctx.clock.time() > since + ctx.settings.consistency_seconds

    def run(self, offered: Sequence[InstanceType] = ()) -> Launch | None:
        try:
            nothing_to_replay = self._record.in_doubt_since is not None and self._record.request is None
            # AWS does not say how long it remembers a token, so after an outage the tag comes first.
            if (nothing_to_replay or self._describe_caught_up) and self._recovered():
                return self._record
            if self._record.lost:
                self._give_up("the record of the launch was lost, and EC2 shows no instance of it")
                return self._record
            on_hosts = self._class is not None and self._class.spec.host_resource_group_terms
            for _ in range(_TRIES_ON_HOSTS if on_hosts else 2):
                if not self._try(offered):
                    break
                # EC2's answer may have outdated them.
                offered = ()
        except _Overtaken:
            return None
        return self._record

    def _try(self, offered: Sequence[InstanceType]) -> bool:
        """Returns whether to try again at once, as after a template was deleted behind the cache's back."""
        doubt, unanswered = self._record.in_doubt_since, self._record.last_unanswered
        request, names = self._record.request, self._record.claims
        if request is None:
            names = tuple(sorted(claim.name for claim in self._claims if not claim.deleting))
            if (request := self._prepare(names, offered)) is None:
                return False
        elif shift := self._shift_against(request):
            # A replay must be exact, and would launch there if the first call never arrived.
            self._refused_in_doubt(f"its request is not sent again, as {shift}")
            return False
        if not self._mark(request) or self._ctx.seconds_left() < _SECONDS_FOR_A_CALL:
            return False
        now, until = self._ctx.clock.time(), self._ctx.deadline.at
        self._save(request=request, claims=names, in_doubt_since=doubt or now, last_unanswered=now, busy_until=until)
        # Whatever is saved next follows an answer, unless it says otherwise.
        self._record = self._record.model_copy(update={"last_unanswered": unanswered})
        try:
            result = self._ctx.instances.launch(request, token=self._record.token, count=len(names))
        except Throttled as error:
            self._save(request=request if doubt else None, in_doubt_since=doubt, failure=str(error))
            count_once(self._ctx, metrics.LAUNCHES_THROTTLED, self._record.key)
        except OutcomeUnknown as error:
            self._save(last_unanswered=self._ctx.clock.time(), failure=str(error))
        except fleet.TokenMismatch as error:
            self._refused_in_doubt(str(error))
        else:
            again = self._answered(request, result, was_in_doubt=doubt is not None)
            self._count(result)
            return again
        return False

    def _shift_against(self, request: LaunchRequest) -> ZonalShift | None:
        shifts = current_shifts(self._ctx).named_by([self._class] if self._class else [])
        return next(filter(None, (shifts.of_zone(each.zone) for each in request.overrides)), None)

    def _mark(self, request: LaunchRequest) -> bool:
        """Returns whether the call may be made. On hosts even the first token holds only within one zone."""
        if self._record.attempt or request.host_group:
            try:
                self._claims = retries.mark(self._ctx, self._claims, self._record.failure)
            except KubeError as error:
                self._save(failure=f"could not note the launch on its claims: {error}")
                return False
        return True

    def _prepare(self, names: Sequence[str], offered: Sequence[InstanceType]) -> LaunchRequest | None:
        if not names:
            self._give_up("the claim was deleted before it launched")
        elif self._class is None or not self._class.ready or self._class.deleting:
            self._give_up(f"EC2NodeClass {self._claims[0].node_class_name} is not ready")
        else:
            try:
                claim = self._claims[0]
                if (dedicated := asks_for_dedicated(claim.requirements)) or not offered:
                    offered = instance_types_for(self._ctx, self._class, dedicated=dedicated)
                types = current_shifts(self._ctx).named_by([self._class]).outside(offered)
                return prepare_launch(
                    self._ctx, claim, self._class, overlaid(self._ctx, claim, types), self._record.key, len(names)
                )
            except NoOffering as error:
                last = self._record.failure
                self._give_up(f"{error.reason} (EC2 last said {last})" if self._record.attempt else error.reason)
            except (Throttled, OutcomeUnknown) as error:
                self._save(failure=str(error))
            except AwsError as error:
                self._failed(str(error))
        return None

    def _answered(self, request: LaunchRequest, result: fleet.LaunchResult, *, was_in_doubt: bool) -> bool:
        ctx, kinds = self._ctx, {error.kind for error in result.errors}
        failure = "; ".join(list({each.code: f"{each.code}: {each.message}" for each in result.errors}.values())[:3])
        unavailable = result.unavailable
        if request.capacity_type == labels.RESERVED and "other" in kinds:
            # A reservation that the image does not match, say, must not keep pods from the other markets.
            unavailable = tuple(map(request.offering, request.overrides))
        if unavailable:
            until = ctx.now() + timedelta(seconds=ctx.settings.unavailable_seconds)
            mark_unavailable(ctx.table, unavailable, until, failure[:200])
        if "template-missing" in kinds:
            forget_templates(ctx, request)
        if result.instances:
            self._settle(self._record.claims, result.instances, failure or "EC2 launched fewer than it was asked for")
        elif was_in_doubt and (result.silent_on_earlier_calls or self._may_have_hidden_instances()):
            self._refused_in_doubt(failure)
        elif was_in_doubt and self._recovered():
            return False
        elif kinds == {"capacity"} and request.host_group:
            self._failed(failure, **self._new_token())
            return not self._record.settled
        elif kinds == {"capacity"}:
            self._settle((), (), failure)
        elif "throttled" in kinds:
            self._save(**self._new_token(), failure=failure)
            count_once(ctx, metrics.LAUNCHES_THROTTLED, self._record.key)
        else:
            self._failed(failure, **self._new_token())
            return "template-missing" in kinds and not self._record.settled
        return False

    def _may_have_hidden_instances(self) -> bool:
        """Errors can stand beside instances, and a replay might repeat only the errors of a call that had both."""
        return self._record.last_unanswered is not None and not self._describe_caught_up

    def _count(self, result: fleet.LaunchResult) -> None:
        ctx, node_class = self._ctx, self._class
        if node_class is None:
            return
        for subnet in result.full_subnets:
            publish(
                ctx, node_class, "SubnetFull", f"Subnet {subnet} has too few free addresses for a node", warning=True
            )
        try:
            pods = self._claims[0].spec.resources.requests.get(PODS, 0)
            addresses = addresses_needed(node_class.spec, pods, ipv6=ctx.cluster.ipv6)
            capacity.note_launch(ctx, node_class, result.instances, addresses, result.full_subnets)
        except (AwsError, KubeError) as error:
            # The launch stands, and the next look-up counts again.
            ctx.log.warning("Could not count a launch", launch=self._record.key, error=str(error))

    def _refused_in_doubt(self, failure: str) -> None:
        """The answer says nothing of an earlier call, so only the tag can tell, once Describe has caught up."""
        if not self._recovered():
            self._save(**(self._new_token() if self._describe_caught_up else {}), failure=failure)

    def _recovered(self) -> bool:
        """Look for the batch's instances by tag. Returns whether there has been a launch."""
        ctx = self._ctx
        held = {claim.instance_id for claim in self._claims if claim.instance_id}
        found = ctx.instances.by_launch_id(ctx.settings.cluster_name, self._record.key)
        if not held and not found:
            return False
        free = [each for each in found if each.id not in held and each.state not in ("shutting-down", "terminated")]
        # By name, as at the launch, so that this pairing agrees with one that another invocation is still writing.
        without = sorted((each for each in self._claims if not each.instance_id), key=lambda c: (c.deleting, c.name))
        if self._describe_caught_up or len(free) >= len(without):
            self._settle([claim.name for claim in without], free, "EC2 launched fewer than it was asked for")
        else:
            self._save(failure="waiting for EC2 to show the rest of the launch")
        return True

    def _new_token(self) -> dict[str, Any]:
        return {"attempt": self._record.attempt + 1, "request": None, "in_doubt_since": None}

    def _failed(self, failure: str, **changes: Any) -> None:
        since = self._record.failing_since or self._ctx.clock.time()
        self._save(**changes, failure=failure, failing_since=since)
        if self._ctx.clock.time() > since + self._ctx.settings.launch_timeout_seconds:
            self._give_up(failure)

    def _give_up(self, failure: str) -> None:
        if self._record.in_doubt_since is None or self._describe_caught_up:
            self._settle((), (), failure)
        else:
            self._save(failure=failure)

    def _settle(self, names: Sequence[str], launched: Sequence[LaunchedInstance], failure: str) -> None:
        given = dict(zip(names, sorted(launched, key=lambda each: each.id), strict=False))
        self._save(settled=True, instances=given, request=None, in_doubt_since=None, failure=failure)

    def _save(self, **changes: Any) -> None:
        changes = {"busy_until": 0, "expires": self._ctx.now() + _KEPT_FOR} | changes
        saved = self._ctx.table.swap(self._record.model_copy(update=changes))
        if saved is None:
            raise _Overtaken
        self._record = saved
