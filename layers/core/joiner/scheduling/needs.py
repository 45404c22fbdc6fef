"""What a pod asks of a node, leaving other pods aside."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from joiner.api.pod import Pod, PodSpec
from joiner.api.quantity import Resources
from joiner.api.requirements import Requirement, Requirements
from joiner.api.selectors import NodeSelector, NodeSelectorTerm
from joiner.api.taints import Taint, Toleration, untolerated
from joiner.api.workloads import DaemonSet
from joiner.scheduling.problem import NODE_NAME, Problem
from joiner.scheduling.requests import ANY_ADDRESS, HostPort, host_ports, pod_requests, with_default_requests

# Alternatives: a node must meet one of them.
Terms = tuple[Requirements, ...]

ANYWHERE: Terms = (Requirements(),)

# The DaemonSet controller adds these to every pod that it creates.
_DAEMON_TOLERATIONS = tuple(
    Toleration(key=f"node.kubernetes.io/{name}", operator="Exists")
    for name in ("not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)


@dataclass(frozen=True, slots=True)
class Needs:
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


@dataclass(frozen=True, slots=True, eq=False)
class Daemon:
    pod: Pod
    needs: Needs


def daemons_of(problem: Problem) -> list[Daemon]:
    return [_daemon(each, problem) for each in problem.daemon_sets]


def _daemon(daemon_set: DaemonSet, problem: Problem) -> Daemon:
    template = daemon_set.spec.template
    limit_ranges = (each for each in problem.limit_ranges if each.namespace == daemon_set.namespace)
    spec = with_default_requests(template.spec, limit_ranges)
    needs = Needs.of(spec)
    pod = Pod(metadata=daemon_set.metadata.model_copy(update={"labels": template.metadata.labels}), spec=spec)
    return Daemon(pod, replace(needs, tolerations=needs.tolerations + _DAEMON_TOLERATIONS))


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
