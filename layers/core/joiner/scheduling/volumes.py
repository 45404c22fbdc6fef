"""What a pod's volumes ask of its node: a place that can reach them, and free attachments."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from joiner.api import labels
from joiner.api.pod import Pod
from joiner.api.quantity import Resources
from joiner.api.requirements import Requirement, Requirements
from joiner.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeClaimSpec
from joiner.scheduling.attachments import EBS_DRIVER, attachments_of, expected_limit
from joiner.scheduling.needs import ANYWHERE, Terms, both, terms_of
from joiner.scheduling.problem import NODE_NAME, ExistingNode, Problem

_IN_TREE_EBS = "kubernetes.io/aws-ebs"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ZONE_LABELS = (labels.ZONE, "failure-domain.beta.kubernetes.io/zone")


class Mounts(NamedTuple):
    """Equal for pods whose volumes ask the same."""

    terms: Terms = ANYWHERE
    attachments: tuple[tuple[str, int], ...] = ()
    # Claims that other pending pods share, and that will get the zone of whichever pod starts first.
    shared: tuple[str, ...] = ()
    # Why no node will do.
    fault: str = ""


class _Disk(NamedTuple):
    claim: str
    terms: Terms = ANYWHERE
    driver: str = ""
    bound: bool = False
    exclusive: bool = False
    fault: str = ""


_NONE = Mounts()


def has_claims(pod: Pod) -> bool:
    return any(each.persistent_volume_claim or each.ephemeral for each in pod.spec.volumes)


class Storage:
    def __init__(self, problem: Problem, nodes: Collection[ExistingNode]) -> None:
        self._problem, self._nodes = problem, nodes
        self._holders: dict[str, str] = {}

    def mounts(self, pod: Pod) -> Mounts:
        if not pod.spec.volumes or not (disks := {each.claim: each for each in self._disks(pod)}.values()):
            return _NONE
        terms = ANYWHERE
        for disk in disks:
            if fault := disk.fault or self._taken(disk, pod):
                return Mounts(fault=f"the pod's volume claim {disk.claim} {fault}")
            terms = both(terms, disk.terms)
        drivers = Counter(attachments_of(each.driver) for each in disks if each.driver)
        undecided = (each.claim for each in disks if not each.bound and each.driver == EBS_DRIVER)
        return Mounts(terms, tuple(sorted(drivers.items())), tuple(each for each in undecided if self._users[each] > 1))

    def spare_attachments(self, node: ExistingNode) -> Resources:
        """For the drivers that have a limit on this node."""
        limits = dict(self._limits.get(node.view[NODE_NAME], {}))
        if node.booting:
            limits.setdefault(EBS_DRIVER, expected_limit(node.view))
        used = Counter(driver for _, driver in {(d.claim, d.driver) for p in node.residents for d in self._disks(p)})
        return {attachments_of(driver): limit - used[driver] for driver, limit in limits.items()}

    def _taken(self, disk: _Disk, pod: Pod) -> str:
        if not disk.exclusive:
            return ""
        holder = self._running.get(disk.claim) or self._holders.setdefault(disk.claim, pod.key)
        return "" if holder == pod.key else f"is ReadWriteOncePod, and {holder} uses it"

    def _disks(self, pod: Pod) -> Iterator[_Disk]:
        for volume in pod.spec.volumes:
            if volume.persistent_volume_claim:
                key = f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
                yield self._listed(key) if key in self._claims else _Disk(key, fault="does not exist")
            elif volume.ephemeral:
                key, template = f"{pod.key}-{volume.name}", volume.ephemeral.volume_claim_template
                # A pod that must move is replaced by one with a new volume.
                if key in self._claims and not (template and pod.spec.node_name):
                    yield self._listed(key)
                else:
                    yield self._unbound(key, template.spec if template else VolumeClaimSpec(), exists=False)

    def _listed(self, key: str) -> _Disk:
        claim = self._claims[key]
        if not claim.spec.volume_name:
            disk = self._unbound(key, claim.spec, exists=bool(claim.metadata.uid))
            if zone := self._zones.get(claim.annotations.get(_SELECTED_NODE, "")):
                disk = disk._replace(terms=both(disk.terms, (Requirements.from_labels({labels.ZONE: zone}),)))
        elif volume := self._volumes.get(claim.spec.volume_name):
            disk = _Disk(key, _reach(volume), _driver(volume), bound=True)
        else:
            return _Disk(key, fault=f"is bound to the volume {claim.spec.volume_name}, which does not exist")
        fault = "is being deleted" if claim.deleting else disk.fault
        return disk._replace(exclusive="ReadWriteOncePod" in claim.spec.access_modes, fault=fault)

    def _unbound(self, key: str, spec: VolumeClaimSpec, *, exists: bool) -> _Disk:
        name = spec.storage_class_name
        found = self._default_class if name is None else self._classes.get(name)
        if found is None:
            why = f"its storage class {name} does not exist" if name else "has no storage class"
            return _Disk(key, fault=f"is not bound, and {why}")
        if found.provisioner == _NO_PROVISIONER:
            return _Disk(key, fault=f"is not bound, and its storage class {found.name} cannot create volumes")
        if exists and found.volume_binding_mode == "Immediate":
            return _Disk(key, fault=f"is not bound yet, and its storage class {found.name} does not wait for a node")
        terms = tuple(
            Requirements(Requirement.of(each.key, "In", each.values) for each in term.match_label_expressions)
            for term in found.allowed_topologies
        )
        return _Disk(key, terms or ANYWHERE, EBS_DRIVER if found.provisioner == _IN_TREE_EBS else found.provisioner)

    @cached_property
    def _claims(self) -> dict[str, PersistentVolumeClaim]:
        return {each.key: each for each in self._problem.volume_claims}

    @cached_property
    def _volumes(self) -> dict[str, PersistentVolume]:
        return {each.name: each for each in self._problem.volumes}

    @cached_property
    def _classes(self) -> dict[str, StorageClass]:
        return {each.name: each for each in self._problem.storage_classes}

    @cached_property
    def _default_class(self) -> StorageClass | None:
        """Of several, Kubernetes takes the newest."""
        defaults = sorted((each for each in self._classes.values() if each.is_default), key=lambda each: each.name)
        return max(defaults, key=lambda each: str(each.metadata.creation_timestamp or ""), default=None)

    @cached_property
    def _limits(self) -> dict[str, dict[str, int]]:
        return {
            node.name: {
                each.name: each.allocatable.count
                for each in node.spec.drivers or ()
                if each.allocatable and each.allocatable.count is not None
            }
            for node in self._problem.csi_nodes
        }

    @cached_property
    def _zones(self) -> dict[str, str | None]:
        return {node.view[NODE_NAME]: node.view.get(labels.ZONE) for node in self._nodes}

    @cached_property
    def _users(self) -> Counter[str]:
        return Counter(key for pod in self._problem.pods for key in _named_claims(pod))

    @cached_property
    def _running(self) -> dict[str, str]:
        return {key: pod.key for node in self._nodes for pod in node.residents for key in _named_claims(pod)}


def _named_claims(pod: Pod) -> set[str]:
    claims = (each.persistent_volume_claim for each in pod.spec.volumes)
    return {f"{pod.namespace}/{each.claim_name}" for each in claims if each}


def _reach(volume: PersistentVolume) -> Terms:
    terms = terms_of(volume.spec.node_affinity.required if volume.spec.node_affinity else None)
    for key in _ZONE_LABELS:
        if zones := volume.labels.get(key):
            terms = both(terms, (Requirements([Requirement.of(key, "In", zones.split("__"))]),))
    return terms


def _driver(volume: PersistentVolume) -> str:
    if volume.spec.csi:
        return volume.spec.csi.driver
    return "" if volume.spec.aws_elastic_block_store is None else EBS_DRIVER
