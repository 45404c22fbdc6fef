"""What a pod takes from a node, as Kubernetes computes it, and what it asks of one, leaving other pods aside."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from joiner.api.k8s.pod import Container, ContainerPort, ContainerStatus, Pod, PodSpec, ResourceRequirements
from joiner.api.k8s.taints import Taint, Toleration, untolerated
from joiner.api.k8s.workloads import LimitRange
from joiner.api.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Parsed, Resources, largest, subtract, total
from joiner.api.requirements import NodeSelector, NodeSelectorTerm, Requirement, Requirements

ANY_ADDRESS = "0.0.0.0"
# Each entry holds the objects whose ids are in its key, so that no other can come to have one.
_known: dict[tuple[int, ...], tuple[object, Resources]] = {}
_MOST_KNOWN = 10_000
# Alternatives: a node must meet one of them.
Terms = tuple[Requirements, ...]
ANYWHERE: Terms = (Requirements(),)
# The DaemonSet controller adds these to every pod that it creates.
_DAEMON_TOLERATIONS = tuple(
    Toleration(key=f"node.kubernetes.io/{name}", operator="Exists")
    for name in ("not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)
# The one field that a node selector can match, handled like a label.
NODE_NAME = "metadata.name"


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


def pod_requests(spec: PodSpec) -> Resources:
    """Includes one of `pods`, and leaves out whatever is zero."""
    requests = total(_container_requests(each) for each in spec.containers)
    if spec.init_containers:
        requests = _with_init_containers(requests, spec.init_containers)
    if spec.resources:
        # A pod-level limit stands in for the request only where no container asks for the resource. Huge pages
        # cannot be overcommitted, so there it always does.
        limits = {name: n for name, n in spec.resources.limits.items() if name not in requests or _is_huge(name)}
        for name, amount in (limits | spec.resources.requests).items():
            if name in (CPU, MEMORY) or _is_huge(name):
                requests[name] = amount
    if spec.overhead:
        requests = total((requests, spec.overhead))
    requests[PODS] = 1
    return requests if all(requests.values()) else {name: amount for name, amount in requests.items() if amount}


def bound_requests(pod: Pod) -> Mapping[str, int]:
    """What kube-scheduler charges the pod's node. It is worked out once for replicas that share their containers."""
    spec, status = pod.spec, pod.status
    if spec.resources or spec.overhead:
        return pod_requests(_while_resizing(pod))
    parts = spec.containers, spec.init_containers, status.container_statuses, status.init_container_statuses
    key = *map(id, parts), status.resize_infeasible
    if (found := _known.get(key)) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        found = _known[key] = parts, pod_requests(_while_resizing(pod))
    return found[1]


def _while_resizing(pod: Pod) -> PodSpec:
    """Each container at the largest of what it asks for, was granted and has. A refused size does not count."""
    spec, status = pod.spec, pod.status
    statuses = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    if not statuses:
        return spec

    def sized(container: Container, reported: ContainerStatus | None) -> Container:
        if reported is None or reported.resources is None:
            return container
        asked = {} if status.resize_infeasible else _container_requests(container)
        return _requesting(container, largest((asked, reported.allocated_resources, reported.resources.requests)))

    containers = tuple(sized(each, statuses.get(each.name)) for each in spec.containers)
    init_containers = tuple(
        sized(each, statuses.get(each.name)) if each.restart_policy == "Always" else each
        for each in spec.init_containers
    )
    return spec.model_copy(update={"containers": containers, "init_containers": init_containers})


def _requesting(container: Container, requests: Resources) -> Container:
    return container.model_copy(update={"resources": ResourceRequirements(requests=Parsed(requests))})


def _is_huge(resource: str) -> bool:
    return resource.startswith("hugepages-")


def _container_requests(container: Container) -> Resources:
    # The API server copies limits to missing requests in pods, but not in the templates of workloads.
    resources = container.resources
    return resources.limits | resources.requests if resources else {}


def _with_init_containers(running: Resources, init_containers: Iterable[Container]) -> Resources:
    sidecars: Resources = {}
    peak: Resources = {}
    for container in init_containers:
        step = total((sidecars, _container_requests(container)))
        if container.restart_policy == "Always":
            sidecars = step
        peak = largest((peak, step))
    return largest((peak, total((running, sidecars))))


def host_ports(spec: PodSpec) -> frozenset[HostPort]:
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    return frozenset(
        HostPort(port.protocol, number, port.host_ip or ANY_ADDRESS)
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )


def takes_defaults(spec: PodSpec) -> bool:
    """Whether a LimitRange could add to a template's requests."""
    usual = {CPU, MEMORY, EPHEMERAL_STORAGE}
    return any(usual - _container_requests(each).keys() for each in (*spec.containers, *spec.init_containers))


def with_default_requests(spec: PodSpec, limit_ranges: Iterable[LimitRange]) -> PodSpec:
    """A template's spec as admission will leave it, given the LimitRanges of its namespace."""
    defaults: Resources = {}
    for limit_range in limit_ranges:
        for item in limit_range.spec.limits or ():
            if item.type == "Container":
                defaults = item.min | item.max | item.default | item.default_request | defaults
    if not defaults:
        return spec

    def defaulted(container: Container) -> Container:
        return _requesting(container, defaults | _container_requests(container))

    return spec.model_copy(
        update={
            "containers": tuple(map(defaulted, spec.containers)),
            "init_containers": tuple(map(defaulted, spec.init_containers)),
        }
    )


@dataclass(frozen=True, slots=True)
class PodRequirements:
    requests: Resources
    terms: Terms
    tolerations: tuple[Toleration, ...]
    ports: frozenset[HostPort]

    @classmethod
    def of(cls, spec: PodSpec) -> Self:
        affinity = spec.affinity and spec.affinity.node_affinity
        terms = both((Requirements.from_labels(spec.node_selector),), terms_of(affinity.required if affinity else None))
        return cls(pod_requests(spec), terms, spec.tolerations, host_ports(spec))

    def admit(self, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
        return any(term.matches(labels) for term in self.terms) and not untolerated(taints, self.tolerations)


def _as_large_as(template: PodSpec, pod: Pod) -> PodSpec:
    """Admission can raise requests and add containers. The template's affinity stays, as the pod's names one node."""
    excess = {name: n for name, n in subtract(bound_requests(pod), pod_requests(template)).items() if n > 0}
    ports = tuple(
        ContainerPort(host_port=each.port, host_ip=each.address, protocol=each.protocol)
        for each in sorted(host_ports(pod.spec) - host_ports(template))
    )
    if not excess and not ports:
        return template
    containers = (*template.containers, Container(ports=ports))
    return template.model_copy(
        update={"containers": containers, "overhead": Parsed(total((template.overhead, excess)))}
    )


def terms_of(selector: NodeSelector | None) -> Terms:
    if selector is None:
        return ANYWHERE
    # A term that says nothing matches no node.
    return tuple(term_of(each) for each in selector.node_selector_terms if each.match_expressions or each.match_fields)


def term_of(term: NodeSelectorTerm) -> Requirements:
    fields = Requirements(Requirement.of(NODE_NAME, each.operator, each.values) for each in term.match_fields)
    return Requirements.from_expressions(term.match_expressions) & fields


def both(first: Terms, second: Terms) -> Terms:
    return first if second is ANYWHERE else tuple(dict.fromkeys(a & b for a in first for b in second))


def clash(ports: Iterable[HostPort], others: Sequence[HostPort] | frozenset[HostPort]) -> HostPort | None:
    """The first of `ports` that cannot be opened beside the others."""
    for port in sorted(ports):
        for other in others:
            if port[:2] == other[:2] and (
                port.address == other.address or ANY_ADDRESS in (port.address, other.address)
            ):
                return port
    return None
