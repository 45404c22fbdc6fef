"""The part of a Pod that Joiner reads."""

from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from joiner.api import labels
from joiner.api.base import (
    BUILT_ONCE,
    Condition,
    Conditioned,
    KubeObject,
    Model,
    ObjectMeta,
    OwnerReference,
    Time,
    TimeIfReadable,
)
from joiner.api.k8s.storage import VolumeClaimSpec
from joiner.api.k8s.taints import DISRUPTED, Toleration
from joiner.api.quantity import ResourceList
from joiner.api.requirements import LabelSelector, NodeSelector, NodeSelectorTerm

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TELLING = ("PodScheduled", "Ready", "PodResizePending")
_STUCK_AFTER = timedelta(minutes=1)


class ResourceRequirements(Model):
    requests: ResourceList = Field(default_factory=dict)
    limits: ResourceList = Field(default_factory=dict)


class ContainerPort(Model):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = Field("", alias="hostIP")
    protocol: str = "TCP"


class Container(Model):
    # Only to find its status by. Pods that differ in nothing else are alike.
    name: str = Field("", exclude=True)
    resources: ResourceRequirements | None = None
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str | None = None


class PreferredNodeTerm(Model):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Model):
    required: NodeSelector | None = Field(None, alias=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = Field((), alias=_PREFERRED)


class PodAffinityTerm(Model):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Model):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Model):
    required: tuple[PodAffinityTerm, ...] = Field((), alias=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = Field((), alias=_PREFERRED)


class Affinity(Model):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Model):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class VolumeClaimReference(Model):
    claim_name: str


class VolumeClaimTemplate(Model):
    metadata: ObjectMeta = Field(default_factory=ObjectMeta)
    spec: VolumeClaimSpec = Field(default_factory=VolumeClaimSpec)


class EphemeralVolume(Model):
    """Its claim is named `<pod>-<volume>`."""

    volume_claim_template: VolumeClaimTemplate | None = None


class Volume(Model):
    name: str
    persistent_volume_claim: VolumeClaimReference | None = None
    ephemeral: EphemeralVolume | None = None


class Named(Model):
    name: str


class PodSpec(Model):
    model_config = BUILT_ONCE

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: ResourceList = Field(default_factory=dict)
    node_name: str = ""
    node_selector: dict[str, str] = Field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    host_network: bool = False
    priority: int = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    termination_grace_period_seconds: int = 30
    # The values of the tolerations that Joiner added, oldest first. Never on the wire.
    steered_to: tuple[str, ...] = Field((), exclude=True)

    # `kube/replicas.py` must repeat any validator of a whole part of a pod.
    @model_validator(mode="after")
    def _with_steering_apart(self) -> Self:
        set_steering_apart(self)
        return self


def set_steering_apart(spec: PodSpec) -> None:
    """Joiner's tolerations say nothing of what a pod needs, so no plan, group or digest may see them."""
    if ours := [each for each in spec.tolerations if each.key == labels.RESERVED_TAINT and each.value]:
        others = tuple(each for each in spec.tolerations if each not in ours)
        vars(spec).update(tolerations=others, steered_to=tuple(each.value for each in ours))


class Requests(Model):
    requests: ResourceList = Field(default_factory=dict)


class ContainerStatus(Model):
    """What the kubelet has granted a container, and what is in effect. During a resize they differ from its spec."""

    name: str = ""
    allocated_resources: ResourceList = Field(default_factory=dict)
    resources: Requests | None = None


def _telling(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    # The other stages that a pod has passed would be a fifth of its memory.
    return tuple([each for each in conditions if each.type in _TELLING or each.status != "True"])


class PodStatus(Conditioned):
    conditions: Annotated[tuple[Condition, ...], AfterValidator(_telling)] = ()
    phase: str = "Pending"
    nominated_node_name: str = ""
    start_time: TimeIfReadable = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    # Before Kubernetes 1.33, in place of the condition PodResizePending.
    resize: str = ""

    @property
    def resize_infeasible(self) -> bool:
        pending = self.condition("PodResizePending")
        return (pending.reason if pending else self.resize) == "Infeasible"


class Pod(KubeObject):
    API_VERSION = "v1"
    KIND = "Pod"
    PLURAL = "pods"

    spec: PodSpec = Field(default_factory=PodSpec)
    status: PodStatus = Field(default_factory=PodStatus)

    @property
    def controller(self) -> OwnerReference | None:
        # Here and below a loop takes a third of a generator's time, and a sweep asks each pod many times.
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return self.status.is_true("Ready")

    @property
    def is_daemon(self) -> bool:
        return self._is_owned_by("DaemonSet")

    @property
    def is_static(self) -> bool:
        return self._is_owned_by("Node")

    @property
    def is_workload(self) -> bool:
        """Whether the pod is a reason for a node to exist."""
        meta = self.metadata
        if meta.deletion_timestamp is not None or self.finished or labels.SHIM in meta.labels:
            return False
        return not self._is_owned_by("DaemonSet", "Node")

    def _is_owned_by(self, *kinds: str) -> bool:
        for owner in self.metadata.owner_references:  # noqa: SIM110
            if owner.kind in kinds:
                return True
        return False

    @property
    def is_evictable(self) -> bool:
        """Whether a drain removes the pod. One that tolerates the taint would only be put back."""
        return not (self.finished or self.is_static or any(each.tolerates(DISRUPTED) for each in self.spec.tolerations))

    def is_stopping(self, now: datetime) -> bool:
        """Whether it is being deleted, and is not stuck long past its grace period."""
        due = self.metadata.deletion_timestamp
        return due is not None and not self.finished and now < due + _STUCK_AFTER

    @property
    def is_stateful(self) -> bool:
        """A StatefulSet makes a pod's successor only once the pod has stopped."""
        return (owner := self.controller) is not None and owner.kind == "StatefulSet"

    @property
    def unschedulable_since(self) -> Time | None:
        """When kube-scheduler gave up on the pod; None if it has not, or is preempting others for it."""
        scheduled = self.status.condition("PodScheduled")
        if self.spec.node_name or self.status.nominated_node_name or not scheduled:
            return None
        if scheduled.reason != "Unschedulable":
            return None
        return scheduled.last_transition_time or self.metadata.creation_timestamp
