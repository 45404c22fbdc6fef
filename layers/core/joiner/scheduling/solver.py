"""Finds a place for each pending pod: on a node that exists, or on the cheapest new one."""

from collections.abc import Sequence
from dataclasses import replace

from joiner.api.pod import Pod
from joiner.api.quantity import CPU, MEMORY
from joiner.scheduling.groups import Group, groups_of
from joiner.scheduling.hosts import ExistingHost, NewHost
from joiner.scheduling.limits import Allowance
from joiner.scheduling.needs import daemons_of
from joiner.scheduling.options import lowest
from joiner.scheduling.peers import NamespaceLabels, required_anti_affinity
from joiner.scheduling.plan import Plan, Unschedulable
from joiner.scheduling.planned import planned_nodes
from joiner.scheduling.problem import Problem, identity
from joiner.scheduling.reasons import explain
from joiner.scheduling.sources import Source, sources_of


def solve(problem: Problem, *, deadline: float | None = None) -> Plan:
    """`deadline`, in terms of `time.monotonic()`, ends the search for a cheaper plan. The plan is valid anyway."""
    pods = {identity(pod): pod for pod in problem.pods}
    daemons = daemons_of(problem)
    existing = {}
    for node in problem.nodes:
        if not node.identities.isdisjoint(pods):
            node = replace(node, pods=[pod for pod in node.pods if identity(pod) not in pods])
        if node.schedulable:
            existing[node.name] = ExistingHost(node, daemons)
    loose, unschedulable = [], []
    for key, pod in pods.items():
        if pinned := existing.get(problem.pinned.get(key, "")):
            pinned.add(groups_of([pod])[0], [pod])
        elif reason := _unsupported(pod, problem):
            unschedulable.append(Unschedulable(pod, reason))
        else:
            loose.append(pod)
    groups = sorted(groups_of(loose), key=_urgency)
    sources = sources_of(problem.pools, daemons, [term for group in groups for term in group.needs.terms], ())
    allowance = Allowance(sources)
    new: list[NewHost] = []
    to_come = len(loose)
    for group in groups:
        group.suitable = {source: mask for source in sources if (mask := source.suiting(group.needs))}
        to_come -= len(group.waiting)
        for host in existing.values():
            if group.waiting and (count := host.room_for(group, len(group.waiting))):
                host.add(group, group.take(count))
        while group.waiting and (chosen := _cheapest(group, new, sources, allowance, to_come + len(group.waiting))):
            new += [] if chosen.pods else [chosen]
            chosen.grow(group, group.take(1), allowance)
        if group.waiting:
            reason = explain(group.needs, problem.pools, sources, allowance)
            unschedulable += [Unschedulable(pod, reason) for pod in reversed(group.waiting)]
    placed = {name: host.pods for name, host in existing.items() if host.pods}
    return Plan(planned_nodes(new, allowance), placed, unschedulable)


def _urgency(group: Group) -> tuple[int, ...]:
    requests = group.needs.requests
    return -group.sample.spec.priority, -requests.get(CPU, 0), -requests.get(MEMORY, 0)


def _cheapest(
    group: Group, hosts: Sequence[NewHost], sources: Sequence[Source], allowance: Allowance, to_come: int
) -> NewHost | None:
    bids = []
    for host in (*hosts, *map(NewHost, sources)):
        if core := host.quote(group, 1, allowance)[1]:
            extra = host.source.table.options[lowest(core)].cost - host.cost
            # Growing a node also makes room for the pods still to come.
            bids.append(((-host.source.weight, extra / to_come if host.pods else extra), host))
    return min(bids, key=lambda bid: bid[0])[1] if bids else None


def _unsupported(pod: Pod, problem: Problem) -> str | None:
    spec = pod.spec
    if spec.resource_claims:
        return "Joiner cannot plan for dynamic resource claims"
    if any(each.persistent_volume_claim or each.ephemeral for each in spec.volumes):
        return "Joiner cannot plan for persistent volumes"
    if any(each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints):
        return "Joiner cannot plan for required topology spread"
    if required_anti_affinity(pod) or (spec.affinity and (own := spec.affinity.pod_affinity) and own.required):
        return "Joiner cannot plan for required pod affinity or anti-affinity"
    namespaces = NamespaceLabels(problem.namespaces)
    for node in problem.nodes:
        for anchor in (None, *pod.labels.items()) if node.anti_affinity else ():
            for owner, _, peers in node.anti_affinity.get(anchor, ()):
                if peers.include(pod, namespaces):
                    return f"Joiner cannot plan around the required anti-affinity of {owner.key}"
    return None
