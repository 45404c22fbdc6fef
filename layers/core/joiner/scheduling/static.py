"""Chooses a static pool's nodes, which no pod asks for: the cheapest that the pool allows, spread over its zones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.quantity import CPU, MEMORY, PODS, Resources
from joiner.scheduling.cutoff import check
from joiner.scheduling.daemons import daemons_of
from joiner.scheduling.limits import RemainingLimits
from joiner.scheduling.nodes import DraftNodeClaim, planned_nodes
from joiner.scheduling.packing.masks import lowest
from joiner.scheduling.pods import PodRequirements
from joiner.scheduling.problem import ExistingNode, Plan, PlannedNode, Pool, Problem, identity
from joiner.scheduling.templates import NodeClaimTemplate, templates_of


class StaticNodes:
    """The new nodes of one pool. The caller keeps to the pool's limit."""

    def __init__(self, pool: Pool, problem: Problem, zones: Counter[str | None] | None, pods: Sequence[Pod]) -> None:
        """`zones` counts the pool's nodes, or is None if they are not to be spread. `pods` are all that `add` gets."""
        self._needs = {identity(pod): PodRequirements.of(pod.spec) for pod in pods}
        terms = [term for each in self._needs.values() for term in each.terms]
        self._templates = templates_of([replace(pool, usage={})], daemons_of(problem), terms, ())
        self._limits, self._zones = RemainingLimits(self._templates), zones
        self._drafts: list[DraftNodeClaim] = []
        self._cutoff = problem.cutoff

    def add(self, pods: Sequence[Pod] = (), zone: str | None = None) -> bool:
        """One more node, if any is on offer. One that follows another is given that one's pods and zone."""
        check(self._cutoff)
        pods = sorted(pods, key=self._size, reverse=True)
        drafts = [each for template in self._templates for each in self._drafts_of(template, pods)]
        if not drafts:
            return False

        def rank(draft: DraftNodeClaim) -> tuple[float, ...]:
            index, own = draft.template.index, _zone_of(draft)
            reserved = index.reserved >> lowest(draft.required_options) & 1
            crowding = self._zones[own] if self._zones else 0
            # Volumes and spread constraints tie pods to their zone.
            return -len(draft.pods), bool(pods) and own != zone, not reserved, crowding, own != zone, draft.cost

        chosen = min(drafts, key=rank)
        if chosen.charge:
            self._limits.take(chosen.charge)
        if self._zones is not None:
            self._zones[_zone_of(chosen)] += 1
        self._drafts.append(chosen)
        return True

    def planned(self) -> list[PlannedNode]:
        return planned_nodes(self._drafts, self._limits, self._cutoff)

    @property
    def obstacle(self) -> str:
        """Why `add` found nothing."""
        if not self._templates:
            return "its requirements contradict each other"
        template = self._templates[0]
        if not template.index.everything:
            return "no instance type meets its requirements"
        if not (roomy := template.fitting({})):
            return "no instance type that it allows has room for its DaemonSets"
        if not roomy & self._limits.affordable(template):
            return "none of the offerings that it allows is available"
        return "too few of its offerings are available to meet its minValues"

    def _size(self, pod: Pod) -> tuple[int, int]:
        requests = self._needs[identity(pod)].requests
        return requests.get(CPU, 0), requests.get(MEMORY, 0)

    def _drafts_of(self, template: NodeClaimTemplate, pods: Sequence[Pod]) -> Iterator[DraftNodeClaim]:
        """The best node in each zone, or in any if `minValues` asks for a choice of zones."""
        index = template.index
        usable = self._limits.affordable(template) & (template.fitting({PODS: 1}) or template.fitting({}))
        # A zone that has run out of all else is no reason to buy metal.
        ordinary = usable & (index.ordinary | index.reserved)
        spread = self._zones is not None and all(
            template.min_values.get(key, 1) == 1 for key in (labels.ZONE, labels.ZONE_ID)
        )
        for mask in index.values(labels.ZONE).values() if spread else [index.everything]:
            if pods or not ordinary or mask & ordinary:
                draft, limits = DraftNodeClaim(template, len(self._drafts)), self._limits.copy()
                if _grow(draft, mask & usable, {}, limits):
                    for pod in pods:
                        needs = self._needs[identity(pod)]
                        if _grow(draft, template.suiting(needs), needs.requests, limits):
                            draft.pods.append(pod)
                    yield draft


def _grow(draft: DraftNodeClaim, mask: int, requests: Resources, limits: RemainingLimits) -> bool:
    quote = draft.quote(mask, requests, limits)
    if quote[1]:
        draft.take(quote, requests, limits)
    return bool(quote[1])


def _zone_of(draft: DraftNodeClaim) -> str:
    return draft.template.index.options[lowest(draft.required_options)].offering.zone


def beside(problem: Problem, nodes: Sequence[PlannedNode], *, exclusive: bool = False) -> Problem:
    """The problem once these nodes are booting. If `exclusive`, each takes only the pods that it was sized for."""
    if not nodes:
        return problem
    named = _named(nodes)
    running = {labels.REGISTERED: "true", labels.INITIALIZED: "true"}
    booting = [
        ExistingNode(
            name,
            node.labels | running | {labels.HOSTNAME: name},
            node.pool.spec.template.spec.taints,
            node.instance_type.allocatable,
            booting=True,
        )
        for name, node in named.items()
    ]
    return replace(
        problem,
        nodes=[*problem.nodes, *booting],
        seats={**problem.seats, **{identity(pod): name for name, node in named.items() for pod in node.pods}},
        reserved=problem.reserved.union(named) if exclusive else problem.reserved,
    )


def including(plan: Plan, nodes: Sequence[PlannedNode]) -> Plan:
    """A plan for the problem that `beside` gave, with these nodes first among its new ones."""
    if not nodes:
        return plan
    existing = dict(plan.existing)
    filled = [replace(node, pods=existing.pop(name, [])) for name, node in _named(nodes).items()]
    return replace(plan, nodes=[*filled, *plan.nodes], existing=existing)


def _named(nodes: Sequence[PlannedNode]) -> dict[str, PlannedNode]:
    # No existing node can have such a name.
    return {f"static node {number}": node for number, node in enumerate(nodes)}
