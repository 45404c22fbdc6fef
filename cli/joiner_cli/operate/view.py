"""What `status` and `explain` see: the cluster, and what Joiner and Karpenter have left in it about themselves."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.leases import Heartbeat, Lease, price_key
from joiner.api.records import Disruption, Placement
from joiner.api.requirements import Requirements
from joiner.api.reservation import is_closed
from joiner.api.sleep import ASLEEP
from joiner.catalog.types import DEDICATED, SHARED
from joiner.kube import reads
from joiner.kube.client import Kube
from joiner.provisioning import planner
from joiner.settings import Tuning
from joiner.state.prices import Prices, label_of, offering_of
from joiner.state.snapshot import Snapshot, StateNode
from joiner.state.termination import why_terminated
from joiner_cli.live import heartbeat_of, read_cluster
from joiner_cli.stack import SILENCE, Stack, read_stack


class Price(NamedTuple):
    per_hour: float | None
    # From the list prices that came with this program, and so neither the region's nor spot's.
    estimated: bool = False


class Purchase(NamedTuple):
    """What a claim launched, or else what was planned for it."""

    instance_type: str | None
    zone: str | None
    capacity_type: str | None


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    heartbeat: Heartbeat | None = None
    karpenter: Lease | None = None
    stack: Stack = field(default_factory=Stack)

    @property
    def tuning(self) -> Tuning:
        return self.stack.tuning

    @property
    def policies(self) -> list[str]:
        """What is not as by default."""
        said = {
            "Plans ignore pods' preferences (preference_policy)": self.tuning.preference_policy == "Ignore",
            "Plans relax minValues that cannot be met (min_values_policy)": self.tuning.min_values_policy != "Strict",
        }
        return [sentence for sentence, holds in said.items() if holds]

    @cached_property
    def pods_by_uid(self) -> dict[str, Pod]:
        return {pod.metadata.uid: pod for pod in self.snapshot.pods}

    @property
    def state(self) -> str:
        if self.heartbeat is None or is_stale(self.heartbeat, self.snapshot.now):
            return "Silent"
        return "StandingDown" if self.karpenter or self.heartbeat.standing_down else "Active"

    @property
    def caveat(self) -> str | None:
        """Why Joiner may not do what its rules say."""
        if self.karpenter:
            return f"Karpenter is running (Lease {self.karpenter.key}), so Joiner changes nothing"
        if self.state == "Silent":
            return "Joiner has not swept lately: it is observing, not installed or failing. Try joiner doctor"
        return None

    @property
    def estimated(self) -> list[str]:
        """Where a plan made from this view may differ from the functions' own."""
        return [f"Estimated: {each}" for each in self.stack.estimates]

    @cached_property
    def planned(self) -> planner.Results:
        """What `provision` would do now. With no deadline, since the commands say something of every pod."""
        return planner.plan(self.snapshot, self.tuning)

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.snapshot.supply)

    def price(self, state_node: StateNode) -> Price:
        bought, tenancy = purchase(state_node), _tenancy(state_node)
        source, (name, zone, capacity_type) = self.stack.prices, bought
        if source.catalog.surveyed and name and zone and capacity_type and capacity_type != labels.RESERVED:
            dedicated = source.catalog.dedicated_price(name, zone) if tenancy == DEDICATED else None
            if (sold_at := dedicated or source.catalog.price(name, zone, capacity_type)) is not None:
                return Price(sold_at, source.is_estimated(capacity_type))
        key = price_key(*bought, dedicated=tenancy == DEDICATED)
        if self.heartbeat and (price := self.heartbeat.prices.get(key)) is not None:
            return Price(price)
        planned = Placement.if_readable(state_node.claim)
        if planned and (planned.instance_type, planned.zone, planned.capacity_type) == bought:
            return Price(planned.price_per_hour)
        types = self.snapshot.supply.types.get(state_node.claim.node_class_name, ())
        known = Requirements.from_labels({labels.TENANCY: tenancy})
        # On demand, a type costs the same in every zone.
        offerings = (
            offering_of(kind, each.zone, labels.ON_DEMAND, known)
            for kind in types
            if kind.name == bought.instance_type
            for each in kind.offerings
        )
        listed = next((each.list_price for each in offerings if each), None)
        return Price(listed, estimated=listed is not None)


def read_view(kube: Kube) -> View:
    heartbeat = heartbeat_of(kube)
    stack = read_stack(kube, heartbeat)
    snapshot = read_cluster(kube, stack)
    karpenter = next((each for each in reads.karpenter_leases(kube) if each.lately_held(snapshot.now)), None)
    return View(snapshot, heartbeat, karpenter, stack)


def is_stale(heartbeat: Heartbeat, now: datetime) -> bool:
    return now - heartbeat.time > SILENCE


def purchase(state_node: StateNode) -> Purchase:
    claim = state_node.claim
    if not claim.instance_id and (planned := Placement.if_readable(claim)):
        return Purchase(planned.instance_type, planned.zone, planned.capacity_type)
    return Purchase(*(claim.labels.get(key) for key in (labels.INSTANCE_TYPE, labels.ZONE, labels.CAPACITY_TYPE)))


def _tenancy(state_node: StateNode) -> str:
    """A claim gets the label at its launch. Until then, shared tenancy is expected wherever it is allowed."""
    if labelled := label_of(state_node, labels.TENANCY):
        return labelled
    required = state_node.claim.requirements
    return next((each for each in (SHARED, DEDICATED) if required.allows(labels.TENANCY, each)), SHARED)


def name_of(state_node: StateNode) -> str:
    return state_node.node.name if state_node.node else state_node.name


def stage_of(state_node: StateNode) -> str:
    status = state_node.claim.status
    if state_node.deleting:
        return "Draining" if state_node.node and not status.is_true("Drained") else "Terminating"
    if state_node.marked_for_deletion:
        return "Disrupting"
    if not state_node.claim.instance_id:
        return "Launching"
    if not state_node.initialized_at:
        return "Initializing" if status.is_true("Registered") else "Registering"
    if not (state_node.node and state_node.node.ready):
        return "NotReady"
    return "Reserved" if is_closed(state_node.node) else "Ready"


def departure(state_node: StateNode) -> tuple[str, str]:
    """The reason for which a node is leaving, and what it waits for."""
    mark, status = Disruption.if_readable(state_node.claim), state_node.claim.status
    given, drained = status.condition("DisruptionReason"), status.condition("Drained")
    reason = why_terminated(state_node.claim).reason
    if not state_node.deleting:
        if given and given.reason == ASLEEP:
            return reason, given.message
        replacements = ", ".join(mark.replacements) if mark else ""
        return reason, f"waiting for {replacements} to be ready" if replacements else "about to be drained"
    if stage_of(state_node) == "Draining":
        return reason, (drained.message if drained else "") or "evicting its pods"
    volumes = status.condition("VolumesDetached")
    if volumes and volumes.status == "Unknown":
        return reason, volumes.message or "waiting for its volumes to detach"
    return reason, "waiting for EC2 to terminate the instance"


def age(since: datetime, now: datetime) -> str:
    seconds = max(int((now - since).total_seconds()), 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
