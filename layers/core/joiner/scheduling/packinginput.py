"""Turns batches of pods and the options that suit them into the packer's items and bin types."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from operator import ge
from statistics import median
from typing import NamedTuple

from joiner.api.clock import Deadline
from joiner.api.quantity import CPU, MEMORY
from joiner.scheduling.cutoff import check, checked
from joiner.scheduling.draft import DraftPlan, PodBatch
from joiner.scheduling.nodes import attainable, required_options_of
from joiner.scheduling.packing.masks import lowest
from joiner.scheduling.packing.model import LEADING, Bin, BinType, Item
from joiner.scheduling.packing.rehearsal import Scoring
from joiner.scheduling.templates import NodeClaimTemplate
from joiner.scheduling.topologygroups import TopologyGroup

_UNLIMITED = 2**31
# A pod's rent is a share of this, so it must not be zero.
_LEAST_COST = 1e-9
_SPREAD_BY_DEFAULT = "ReplicaSet", "StatefulSet"


class Candidate(NamedTuple):
    template: NodeClaimTemplate
    option: int
    room: Mapping[str, int]
    # Indexes of the alike pods that it suits.
    alike_pods: frozenset[int]

    @property
    def cost(self) -> float:
        return max(self.template.index.options[self.option].cost, _LEAST_COST)

    @property
    def worth(self) -> Hashable:
        """The same for candidates that the packer cannot tell apart."""
        return self.cost, *self.room.values(), self.alike_pods


class _AlikePods(NamedTuple):
    """Batches that the packer need not tell apart."""

    batches: list[PodBatch]
    max_per_bin: int
    sets: tuple[int, ...]
    limits: tuple[tuple[int, int], ...]

    @property
    def pods(self) -> int:
        return sum(len(batch.pods) for batch in self.batches)


class PackingInput:
    """Some batches, and the options among `usable` that are worth considering for them."""

    def __init__(self, draft: DraftPlan, batches: Sequence[PodBatch], usable: Mapping[NodeClaimTemplate, int]) -> None:
        self._draft = draft
        alike_pods = _alike_pods(batches, draft.cutoff)
        demand: dict[str, int] = defaultdict(int)
        by_mask: dict[NodeClaimTemplate, dict[int, list[int]]] = {each: defaultdict(list) for each in usable}
        for index, alike in enumerate(checked(alike_pods, draft.cutoff)):
            for template, own in draft.templates.parts(alike.batches[0].mask):
                if own := own & usable.get(template, 0):
                    by_mask[template][own].append(index)
            for resource, amount in alike.batches[0].constraints.requests.items():
                demand[resource] += amount * alike.pods
        # Of templates that would offer the same, the first stands for all.
        equals: dict[Hashable, list[NodeClaimTemplate]] = defaultdict(list)
        for template, masks in checked(by_mask.items(), draft.cutoff):
            equals[self._offer_of(template, masks) if len(by_mask) > 1 else None].append(template)
        self._equals = {each[0]: each for each in equals.values()}
        found = (each for template in self._equals for each in self._candidates(template, by_mask[template], demand))
        self.candidates = self._unbeaten(sorted(found, key=lambda each: each.cost))
        served = sorted(frozenset().union(*checked({each.alike_pods for each in self.candidates}, draft.cutoff)))
        self._alike_pods = [alike_pods[each] for each in served]
        self._numbers = {old: new for new, old in enumerate(served)}
        # The names that pad the list are requested by nobody.
        self._resources = sorted(demand, key=lambda name: -self._pressure(name, demand[name]))
        self._resources += [""] * (LEADING - len(self._resources))
        self.items = [
            Item(
                self._vector(each.batches[0].constraints.requests), each.pods, each.max_per_bin, each.sets, each.limits
            )
            for each in checked(self._alike_pods, draft.cutoff)
        ]
        self._renumbered: dict[frozenset[int], frozenset[int]] = {}

    def bin_type(self, candidate: Candidate, cost: float) -> BinType:
        if (suited := candidate.alike_pods) not in self._renumbered:
            check(self._draft.cutoff)
            self._renumbered[suited] = frozenset(map(self._numbers.__getitem__, suited))
        return BinType(cost, self._vector(candidate.room), self._renumbered[suited])

    def sellers(self, candidate: Candidate) -> Iterator[tuple[NodeClaimTemplate, int]]:
        """Its own template and option, and then the others that give the same for the same price."""
        for twin in (candidate, *self._twins[candidate.worth]):
            yield from ((template, twin.option) for template in self._equals[twin.template])

    @cached_property
    def _twins(self) -> dict[Hashable, list[Candidate]]:
        found = defaultdict(list)
        for candidate in checked(self.candidates, self._draft.cutoff):
            found[candidate.worth].append(candidate)
        return found

    def item_numbers(self) -> dict[PodBatch, int]:
        """A batch that no option suits has none."""
        return {batch: number for number, alike in enumerate(self._alike_pods) for batch in alike.batches}

    def scoring(self, candidates: Sequence[Candidate]) -> Scoring | None:
        """None unless the pods ask for both resources that kube-scheduler ranks nodes by."""
        if CPU not in self._resources or MEMORY not in self._resources:
            return None
        samples = (each.batches[0].constraints.group.sample for each in self._alike_pods)
        spread = {
            number
            for number, pod in enumerate(samples)
            if not pod.spec.topology_spread_constraints and pod.controller and pod.controller.kind in _SPREAD_BY_DEFAULT
        }
        zones = [each.template.index.options[each.option].offering.zone for each in candidates]
        return Scoring(self._resources.index(CPU), self._resources.index(MEMORY), spread, zones)

    def pod_counts(self, full: Bin) -> list[tuple[PodBatch, int]]:
        """Draws on an item's batches in proportion, so that no node needlessly gets all replicas of one workload."""
        pod_counts = []
        for index, wanted in full.load.items():
            batches = [batch for batch in self._alike_pods[index].batches if batch.pods]
            left = sum(len(batch.pods) for batch in batches)
            for batch in batches:
                if count := -(-wanted * len(batch.pods) // left):
                    pod_counts.append((batch, count))
                wanted, left = wanted - count, left - len(batch.pods)
        return pod_counts

    def _vector(self, amounts: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(amounts.get(name, 0) for name in self._resources)

    def _pressure(self, resource: str, demand: int) -> float:
        """Roughly what it would cost to buy this resource alone."""
        rates = [each.cost / each.room[resource] for each in self.candidates if each.room[resource] > 0]
        return demand * median(rates) if rates else 0

    def _offer_of(self, template: NodeClaimTemplate, by_mask: Mapping[int, list[int]]) -> Hashable:
        """All that its candidates depend on."""
        overheads = tuple((each.mask, *each.requests.items()) for each in template.overheads)
        rules = (
            template.relaxes,
            *template.min_values.items(),
            None,
            *self._draft.limits.headroom[template.name].items(),
        )
        return template.index, overheads, rules, *((mask, *indexes) for mask, indexes in by_mask.items())

    def _unbeaten(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Without those for whose pods a pool with no limits offers as much room for no more."""
        rivals: dict[frozenset[int], list[Candidate]] = defaultdict(list)
        kept = []
        for candidate in checked(candidates, self._draft.cutoff):
            peers = (each for each in reversed(rivals[candidate.alike_pods]) if each.template is not candidate.template)
            if not any(all(map(ge, each.room.values(), candidate.room.values())) for each in peers):
                kept.append(candidate)
                if not self._draft.limits.headroom[candidate.template.name]:
                    rivals[candidate.alike_pods].append(candidate)
        return kept

    def _candidates(
        self, template: NodeClaimTemplate, by_mask: Mapping[int, list[int]], demand: Mapping[str, int]
    ) -> Iterator[Candidate]:
        """Cheapest first, each offering something that no cheaper one does. `by_mask` has the alike pods."""
        option_index, affordable = template.index, self._draft.limits.affordable(template)
        # A launch takes metal or an accelerator only for pods that nothing else suits, or when it is reserved.
        left = 0
        for mask in by_mask:
            left |= mask & (option_index.ordinary | option_index.reserved) or mask
        while left:
            check(self._draft.cutoff)
            bit, option = left & -left, lowest(left)
            room = {resource: max(template.room(option, resource), 0) for resource in demand}
            suited, others = [], 0
            for mask, indexes in by_mask.items():
                if mask & bit and (
                    not template.min_values or _meets_min_values(template, mask, room, demand, affordable)
                ):
                    suited += indexes
                else:
                    others |= mask
            for resource, amount in room.items():
                if amount < demand[resource]:
                    others |= template.fitting({resource: amount + 1})
            left &= others & ~bit
            if suited:
                yield Candidate(template, option, room, frozenset(suited))
            else:
                left &= ~option_index.of_type[option_index.options[option].instance_type]


def _meets_min_values(
    template: NodeClaimTemplate, mask: int, room: Mapping[str, int], demand: Mapping[str, int], affordable: int
) -> bool:
    """Whether a node this full would still leave the choice that `minValues` calls for."""
    full = {resource: min(amount, demand[resource]) for resource, amount in room.items() if amount}
    minimums = attainable(template, mask, affordable)
    return bool(required_options_of(template, mask & template.fitting(full), affordable, minimums))


def _alike_pods(batches: Sequence[PodBatch], cutoff: Deadline | None) -> list[_AlikePods]:
    shared = _shared_topology_groups(batches, cutoff)
    found: dict[Hashable, _AlikePods] = {}
    for batch in checked(batches, cutoff):
        constraints = batch.constraints
        max_per_bin = min(
            (each.most for each in constraints.hostname_limits if constraints.group in each.topology_group.members),
            default=_UNLIMITED,
        )
        sets = tuple(shared[each] for each in constraints.hostname_counted if each in shared)
        limits = tuple(
            (shared[each.topology_group], each.most)
            for each in constraints.hostname_limits
            if each.topology_group in shared
        )
        free = max_per_bin >= len(batch.pods) and not sets and not limits
        key = (frozenset(constraints.requests.items()), batch.mask) if free else batch
        found.setdefault(key, _AlikePods([], _UNLIMITED if free else max_per_bin, sets, limits)).batches.append(batch)
    return list(found.values())


def _shared_topology_groups(batches: Sequence[PodBatch], cutoff: Deadline | None) -> dict[TopologyGroup, int]:
    """Numbers the topology groups that involve two batches which could meet on a node."""
    involved: dict[TopologyGroup, dict[PodBatch, None]] = defaultdict(dict)
    for batch in checked(batches, cutoff):
        for limit in batch.constraints.hostname_limits:
            involved[limit.topology_group][batch] = None
    for batch in checked(batches, cutoff):
        for topology_group in batch.constraints.hostname_counted:
            if topology_group in involved:
                involved[topology_group][batch] = None
    meeting = (topology_group for topology_group, own in checked(involved.items(), cutoff) if _could_meet(own))
    return {topology_group: number for number, topology_group in enumerate(meeting)}


def _could_meet(batches: Iterable[PodBatch]) -> bool:
    seen = 0
    for batch in batches:
        if seen & batch.mask:
            return True
        seen |= batch.mask
    return False
