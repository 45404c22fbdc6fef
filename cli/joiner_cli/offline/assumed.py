"""Stands in for what a dump of only nodes and pods lacks: the nodes' pools and classes, and the pods' DaemonSets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from joiner.api import labels
from joiner.api.base import Json, ObjectMeta
from joiner.api.k8s.node import Node
from joiner.api.k8s.workloads import DaemonSet, DaemonSetSpec, PodTemplate
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.catalog.families import FAMILIES
from joiner.files.manifests import Manifest
from joiner.state.snapshot import Snapshot
from joiner_cli.console import counted, warn

# An assumed pool launches only what its nodes are already, by these labels.
_KEPT = (labels.ARCH, labels.OS, labels.CAPACITY_TYPE, labels.INSTANCE_CATEGORY, labels.TENANCY)
# Labels and taints in these domains were not put there by a pool's template.
_SYSTEM_DOMAINS = ("kubernetes.io", "k8s.io", "karpenter.sh", "k8s.aws", "aws.com", "amazonaws.com", "joiner")


def with_assumed_pools(manifests: Sequence[Manifest]) -> list[Manifest]:
    members: dict[str, list[Manifest]] = defaultdict(list)
    for each in manifests:
        if (each.api_version, each.kind) == ("v1", Node.KIND) and (
            name := each.parsed(Node).labels.get(labels.NODE_POOL)
        ):
            members[name].append(each)
    pools = {each.name: each for each in manifests if each.kind == NodePool.KIND}
    classes = {each.name for each in manifests if each.kind == EC2NodeClass.KIND}
    assumed, zones = [], defaultdict[str, set[str]](set)
    for name, found in members.items():
        nodes = [each.parsed(Node) for each in found]
        if name not in pools:
            warn(f"NodePool {name} is not in the files; assuming default settings, and nodes like those that it has")
            pools[name] = found[0].with_data(_pool(name, nodes))
            assumed.append(pools[name])
        class_name = str(pools[name].get("spec", "template", "spec", "nodeClassRef", "name"))
        zones[class_name] |= {zone for node in nodes if (zone := node.labels.get(labels.ZONE))}
        if class_name not in classes:
            classes.add(class_name)
            family = _family(nodes[0])
            warn(f"EC2NodeClass {class_name} is not in the files; assuming {family} with default settings")
            assumed.append(found[0].with_data(_node_class(class_name, family)))
    return [
        _in_zones(each, zones[each.name]) if each.kind == EC2NodeClass.KIND else each for each in (*manifests, *assumed)
    ]


def with_assumed_daemon_sets(snapshot: Snapshot) -> Snapshot:
    """Without them, a replacement would be planned too small."""
    known, assumed = {each.key for each in snapshot.daemon_sets}, []
    for pod in snapshot.pods:
        if pod.is_daemon and (owner := pod.controller) and (key := f"{pod.namespace}/{owner.name}") not in known:
            known.add(key)
            # The pod's node affinity names its own node.
            spec = pod.spec.model_copy(update={"node_name": "", "affinity": None})
            template = PodTemplate(metadata=ObjectMeta(labels=pod.labels), spec=spec)
            metadata = ObjectMeta(name=owner.name, namespace=pod.namespace)
            assumed.append(DaemonSet(metadata=metadata, spec=DaemonSetSpec(template=template)))
    if assumed:
        warn(f"assuming {counted(len(assumed), 'DaemonSet')} from pods in the files, such as {assumed[0].key}")
    return replace(snapshot, daemon_sets=[*snapshot.daemon_sets, *assumed])


def _is_custom(key: str) -> bool:
    return not key.rpartition("/")[0].endswith(_SYSTEM_DOMAINS)


def _pool(name: str, nodes: Sequence[Node]) -> Json:
    seen = {key: sorted({node.labels.get(key, "") for node in nodes}) for key in _KEPT}
    shared = {key: value for key, value in nodes[0].labels.items() if all(n.labels.get(key) == value for n in nodes)}
    taints = [each for each in nodes[0].spec.taints if all(each in node.spec.taints for node in nodes)]
    spec = {
        "nodeClassRef": {
            "group": "karpenter.k8s.aws",
            "kind": EC2NodeClass.KIND,
            "name": shared.get(labels.NODE_CLASS, name),
        },
        "requirements": [{"key": key, "operator": "In", "values": each} for key, each in seen.items() if all(each)],
        "taints": [each.wire() for each in taints if _is_custom(each.key)],
    }
    template = {"metadata": {"labels": {key: shared[key] for key in filter(_is_custom, shared)}}, "spec": spec}
    return {
        "apiVersion": NodePool.API_VERSION,
        "kind": NodePool.KIND,
        "metadata": {"name": name},
        "spec": {"template": template},
    }


def _family(node: Node) -> str:
    if node.labels.get(labels.OS) != "windows":
        return "AL2023"
    build = node.labels.get(labels.WINDOWS_BUILD)
    return next((name for name, each in FAMILIES.items() if build and each.windows_build == build), "Windows2022")


def _node_class(name: str, family: str) -> Json:
    anything = [{"tags": {"assumed": "true"}}]
    spec = {
        "role": "assumed",
        "amiSelectorTerms": [{"alias": f"{family.lower()}@latest"}],
        "subnetSelectorTerms": anything,
        "securityGroupSelectorTerms": anything,
    }
    return {"apiVersion": EC2NodeClass.API_VERSION, "kind": EC2NodeClass.KIND, "metadata": {"name": name}, "spec": spec}


def _in_zones(node_class: Manifest, zones: set[str]) -> Manifest:
    """A class that was never resolved is taken to reach the zones that its nodes are in."""
    if not zones or node_class.get("status"):
        return node_class
    subnets = [{"id": f"subnet-{index}", "zone": zone} for index, zone in enumerate(sorted(zones))]
    return node_class.with_data(node_class.data | {"status": {"subnets": subnets}})
