"""Reading the cluster. Pools and claims of other providers, such as EKS Auto Mode, are left out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from joiner.api import labels
from joiner.api.base import Json
from joiner.api.clock import Deadline
from joiner.api.installation import NAMESPACE
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Affinity, Pod
from joiner.api.k8s.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass
from joiner.api.k8s.workloads import (
    DaemonSet,
    LimitRange,
    Namespace,
    PodDisruptionBudget,
    RuntimeClass,
    TemplateHolder,
)
from joiner.api.leases import HEARTBEAT_LEASE, KARPENTER_LEASE, Heartbeat, Lease
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodeoverlay import NodeOverlay
from joiner.api.nodepool import NodePool
from joiner.api.pauses import CONFIG_MAP, ConfigMap, Pauses
from joiner.api.records import Record
from joiner.kube.buffers import read_buffers
from joiner.kube.client import Kube
from joiner.kube.errors import KubeError, NotFound, Unreadable
from joiner.kube.watch import UNFINISHED
from joiner.scheduling.pods import takes_defaults
from joiner.scheduling.residents import ClusterPods
from joiner.scheduling.volumes import has_claims
from joiner.state.snapshot import Snapshot
from joiner.state.supply import Supply, is_ours


def claims(kube: Kube, selector: str = "", *, not_older_than: str = "") -> list[NodeClaim]:
    found = kube.list(NodeClaim, labels=selector, keep=not selector, not_older_than=not_older_than)
    return [claim for claim in found if is_ours(claim)]


def claim_of_instance(kube: Kube, instance_id: str) -> NodeClaim | None:
    labelled = f"{labels.INSTANCE_ID}={instance_id}"
    # The API server's cache will do for the name. Only an absence takes a current list.
    for cached in claims(kube, labelled, not_older_than="0"):
        claim = kube.get(NodeClaim, cached.name)
        # Until its status names the instance, a claim can be labelled with another.
        if claim and instance_id == (claim.instance_id or claim.labels.get(labels.INSTANCE_ID)):
            return claim
    # Karpenter's claims lack the label until the first sweep after it stops.
    found = claims(kube, labelled) or claims(kube, f"!{labels.INSTANCE_ID}")
    return next(
        (claim for claim in found if instance_id in (claim.instance_id, claim.labels.get(labels.INSTANCE_ID))), None
    )


def node_of(kube: Kube, claim: NodeClaim) -> Node | None:
    """Matched by instance id: a new instance can inherit a dead one's address, and so its node name."""
    if claim.instance_id is None:
        return None
    if claim.status.node_name:
        named = kube.get(Node, claim.status.node_name)
        return named if named and named.instance_id == claim.instance_id else None
    return next((node for node in joining_nodes(kube) if node.instance_id == claim.instance_id), None)


def joining_nodes(kube: Kube) -> list[Node]:
    """The label goes on last, so every node that a claim has yet to name is among these."""
    return kube.list(Node, labels=f"!{labels.INITIALIZED}")


def class_spec_schema(kube: Kube) -> Json:
    """Of the EC2NodeClass CRD that the cluster has, which may be another tool's."""
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/ec2nodeclasses.karpenter.k8s.aws"
    versions = json.loads(kube.request("GET", path))["spec"]["versions"]
    served = next((each for each in versions if each["name"] == "v1"), None)
    if served is None:
        raise NotFound(404, "the EC2NodeClass CRD has no v1")
    schema: Json = served["schema"]["openAPIV3Schema"].get("properties", {}).get("spec", {})
    return schema


def pool_of(kube: Kube, claim: NodeClaim) -> NodePool | None:
    """None also for a pool that cannot be read, which says so in its own status and must not strand its claims."""
    try:
        return kube.get(NodePool, claim.pool_name) if claim.pool_name else None
    except Unreadable:
        return None


def class_named(kube: Kube, name: str) -> EC2NodeClass | None:
    """None also for a class that cannot be read, for the same reason."""
    try:
        return kube.get(EC2NodeClass, name)
    except Unreadable:
        return None


def unbound_pods(kube: Kube) -> list[Pod]:
    return kube.list(Pod, fields=f"spec.nodeName=,{UNFINISHED}")


def pods_on(kube: Kube, node: Node) -> list[Pod]:
    return kube.list(Pod, fields=f"spec.nodeName={node.name}")


def cached_pods_on(kube: Kube, node: Node) -> list[Pod]:
    """For the waits of a joining node. It may be behind, so no eviction or termination may rest on it.

    The API server's cache is indexed by node. A current list may decode every pod, for each node of a burst.
    """
    return kube.list(Pod, fields=f"spec.nodeName={node.name}", not_older_than="0")


def read_snapshot(
    kube: Kube,
    now: datetime,
    supply: Supply,
    known_claims: Sequence[NodeClaim],
    until: Deadline | None = None,
    read_pods: Callable[[], Sequence[Pod]] | None = None,
    *,
    only_to_plan: bool = False,
) -> Snapshot:
    """The claims were read first, so a node can only be further along than its claim says.

    One that is `only_to_plan` launches may lack the disruption budgets, so it must never choose a node to remove.
    """
    nodes = kube.list(Node, keep=True, until=until)
    # One read is one moment, so no pod shows as both pending and bound, or as neither.
    pods = read_pods() if read_pods else kube.list(Pod, fields=UNFINISHED, keep=True, until=until)
    # A plan asks of the budgets only which pods will leave a deleted node.
    budgeted = not only_to_plan or _any_going(known_claims, nodes)
    found = Snapshot(
        now=now,
        supply=supply,
        claims=known_claims,
        nodes=nodes,
        pods=ClusterPods.of(pods),
        daemon_sets=kube.list(DaemonSet, keep=True),
        disruption_budgets=kube.list(PodDisruptionBudget) if budgeted else (),
    )
    return with_what_pods_need(kube, found)


def _any_going(known_claims: Sequence[NodeClaim], nodes: Sequence[Node]) -> bool:
    """A deleted claim whose node has not joined, or has gone, has no pods."""
    deleted = {claim.instance_id for claim in known_claims if claim.deleting}
    return any(node.deleting or (deleted and node.instance_id in deleted) for node in nodes)


def with_what_pods_need(kube: Kube, snapshot: Snapshot) -> Snapshot:
    sources = (each.source for each in snapshot.supply.buffers)
    templates = [each.pod_template.spec for each in sources if isinstance(each, TemplateHolder)]
    templates += (each.spec.template.spec for each in snapshot.daemon_sets)
    if any(map(takes_defaults, templates)):
        snapshot = replace(snapshot, limit_ranges=kube.list(LimitRange))
    if any(each.runtime_class_name for each in templates):
        snapshot = replace(snapshot, runtime_classes=_runtime_classes(kube))
    pods = snapshot.cluster_pods
    if any(_selects_namespaces(each.affinity) for each in templates) or any(pods.each(_any_selects_namespaces)):
        snapshot = replace(snapshot, namespaces=kube.list(Namespace))
    if any(pods.each(_any_has_claims)):
        # Claims before volumes, so that a claim which is seen bound has its volume listed.
        snapshot = replace(
            snapshot,
            volume_claims=kube.list(PersistentVolumeClaim),
            volumes=kube.list(PersistentVolume),
            storage_classes=kube.list(StorageClass),
            csi_nodes=kube.list(CSINode),
        )
    return snapshot


def _runtime_classes(kube: Kube) -> list[RuntimeClass]:
    try:
        return kube.list(RuntimeClass)
    except KubeError as error:
        # A role that is applied by GitOps can lag behind an upgrade. The DaemonSet's pods show the overhead too.
        if error.status != 403:
            raise
        return []


def _any_has_claims(pods: Sequence[Pod]) -> bool:
    return any(map(has_claims, pods))


def _any_selects_namespaces(pods: Sequence[Pod]) -> bool:
    return any(_selects_namespaces(pod.spec.affinity) for pod in pods if pod.spec.affinity)


def _selects_namespaces(affinity: Affinity | None) -> bool:
    sides = filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity) if affinity else ())
    terms = (term for side in sides for term in (*side.required, *(each.pod_affinity_term for each in side.preferred)))
    selectors = (term.namespace_selector for term in terms)
    return any(each and (each.match_labels or each.match_expressions) for each in selectors)


def read_pauses(kube: Kube, now: datetime) -> Pauses:
    return Pauses.read(kube.get(ConfigMap, CONFIG_MAP, NAMESPACE)).at(now)


def karpenter_leases(kube: Kube) -> list[Lease]:
    """In any namespace, whether or not they are still renewed."""
    return kube.list(Lease, fields=f"metadata.name={KARPENTER_LEASE}")


def read_heartbeat(kube: Kube) -> Heartbeat | None:
    lease = kube.get(Lease, HEARTBEAT_LEASE, NAMESPACE)
    return Heartbeat.on(lease) if lease else None


def write_heartbeat(kube: Kube, heartbeat: Heartbeat, beside: Record | None = None) -> None:
    annotations = heartbeat.annotation() | (beside.annotation() if beside else {})
    # A Lease, because audit policies and watchers expect those to change all the time.
    metadata = {"name": HEARTBEAT_LEASE, "namespace": NAMESPACE, "annotations": annotations}
    kube.apply({"apiVersion": Lease.API_VERSION, "kind": Lease.KIND, "metadata": metadata})


def with_overlays(kube: Kube, supply: Supply) -> Supply:
    return supply.with_overlays(kube.list_if_served(NodeOverlay))


def with_buffers(kube: Kube, supply: Supply) -> Supply:
    return supply.with_buffers(*read_buffers(kube))
