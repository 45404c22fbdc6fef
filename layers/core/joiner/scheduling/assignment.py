"""Takes one group's pods in turn: onto existing nodes if they can, and otherwise into a domain for a new one."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

from joiner.api.k8s.pod import Pod
from joiner.api.labels import ZONE
from joiner.api.quantity import CPU, MEMORY, Resources, total
from joiner.scheduling.attachments import is_attachment
from joiner.scheduling.cutoff import check, checked
from joiner.scheduling.draft import DraftPlan, PodBatch
from joiner.scheduling.nodes import DraftNode, DraftNodeClaim, times
from joiner.scheduling.partners import Place
from joiner.scheduling.problem import ExistingNode, identity
from joiner.scheduling.topology import Constraints, Domains

# How many planned nodes are asked what it would cost them to take a pod.
_BIDDERS = 8


class Assignment:
    """When `direct`, a pod gets its new node at once. Otherwise it is left in one of `batches`, to be packed."""

    def __init__(self, draft: DraftPlan, constraints: Constraints, waiting: deque[Pod], *, direct: bool) -> None:
        self.constraints, self.waiting, self.direct = constraints, waiting, direct
        self.batches: dict[int, PodBatch] = {}
        self._draft, self._topology = draft, draft.topology
        self._unseen = self._nodes_with_room()
        # Existing nodes that have room, but that a rule has turned down so far, by domains.
        self._passed: dict[tuple[str | None, ...], deque[DraftNode]] = {}
        self._bidders: dict[int, tuple[deque[DraftNodeClaim], int]] = {}

    def advance(self, most: int) -> bool:
        """Places up to so many pods. Returns whether it placed any."""
        before = len(self.waiting)
        goal = max(before - most, 0)
        while wanted := len(self.waiting) - goal:
            check(self._draft.cutoff)
            if not (self._onto_existing(wanted) or self._onto_new(wanted)):
                break
        return len(self.waiting) < before

    def onto(self, pod: Pod, node: ExistingNode) -> bool:
        """Places this pod on this node, if it may go there."""
        self.waiting.appendleft(pod)
        if self.constraints.admits(node) and self._try(self._draft.draft_node_of(node), 1):
            return True
        self.waiting.popleft()
        return False

    def _take(self, count: int) -> list[Pod]:
        return [self.waiting.popleft() for _ in range(count)]

    def _nodes_with_room(self) -> Iterator[DraftNode]:
        draft, constraints = self._draft, self.constraints
        cpu, memory = constraints.requests.get(CPU), constraints.requests.get(MEMORY)
        seats, reserved = draft.prepared.problem.seats, draft.prepared.problem.reserved
        closed = reserved and reserved.difference(seats.get(identity(pod)) for pod in self.waiting)
        for node in checked(draft.prepared.open_nodes, draft.cutoff):
            free = draft.existing[node.name].free if node.name in draft.existing else node.free
            if (cpu and free.get(CPU, 0) < cpu) or (memory and free.get(MEMORY, 0) < memory):
                continue
            if node.name not in closed and constraints.admits(node):
                yield draft.draft_node_of(node)

    def _onto_existing(self, wanted: int) -> bool:
        for draft_nodes in self._passed.values():
            while draft_nodes and not self._draft.room_on(draft_nodes[0], self.constraints, 1):
                draft_nodes.popleft()
            allowed = draft_nodes and self._topology.allows(self.constraints, self._domains_of(draft_nodes[0]))
            if allowed and any(self._try(draft_node, wanted) for draft_node in draft_nodes):
                return True
        for draft_node in self._unseen:
            domains = tuple(map(draft_node.node.view.get, self.constraints.keys))
            self._passed.setdefault(domains, deque()).append(draft_node)
            if self._try(draft_node, wanted):
                return True
        return False

    def _domains_of(self, draft_node: DraftNode) -> Domains:
        return Domains({key: draft_node.node.view.get(key) for key in self.constraints.keys}, node=draft_node.node)

    def _try(self, draft_node: DraftNode, wanted: int) -> bool:
        constraints, domains = self.constraints, self._domains_of(draft_node)
        count = self._draft.room_on(draft_node, constraints, 1 if constraints.keys else wanted)
        if not (
            count
            and self._topology.allows(constraints, domains)
            and self._topology.meets_affinity_on(constraints, draft_node.name)
        ):
            return False
        if (everyone := self._everyone()) and not draft_node.room_for(everyone, 1, {}):
            return False
        self._draft.put(draft_node, constraints, self._take(count))
        self._topology.record(constraints, domains)
        return True

    def _everyone(self) -> Resources:
        """What the first of the pods that share a volume for one node must find room for, since the rest follow it."""
        return self._sharing if self.constraints.group.mounts.ties and self._topology.is_first(self.constraints) else {}

    @cached_property
    def _sharing(self) -> Resources:
        """Nothing if no node could hold them all. As many as fit are then better than none."""
        groups = {
            group for each, _ in self.constraints.hostname_affinities for group in each.members if group.mounts.ties
        }
        requests = total(times(group.needs.requests, len(group.pods)) for group in groups)
        requests = {name: amount for name, amount in requests.items() if not is_attachment(name)}
        roomy = self._draft.templates.where(lambda template: template.fitting(requests))
        return requests if self._draft.launchable(self.constraints.mask & roomy) else {}

    def _awaited(self) -> list[Place]:
        """Where other pods wait for such a pod, and the plan has none yet."""
        places = (place for each in self.constraints.counted for place in self._draft.awaited.get(each, ()))
        return [
            each for each in places if not any(self._topology.holds(each.topology_group, own) for own in each.domains)
        ]

    def _served(self, places: list[Place], claim: DraftNodeClaim, mask: int) -> list[Place]:
        templates = self._draft.templates
        return [each for each in places if templates.within(claim.template, each.options & mask) & claim.suitable]

    @cached_property
    def _domain_choices(self) -> list[tuple[tuple[int, float], Domains]]:
        """Each choice of domains, with the rank of its best option."""
        choices = [Domains({}, self.constraints.mask)]
        for key in self.constraints.keys:
            choices = [
                Domains({**domains.by_key, key: value}, domains.mask & mask)
                for domains in checked(choices, self._draft.cutoff)
                for value, mask in self._draft.templates.domains(key).items()
                if domains.mask & mask
            ]
        for topology_group, _ in self.constraints.affinities:
            choices += [
                each._replace(mask=each.mask & topology_group.daemons)
                for each in choices
                if each.mask & topology_group.daemons
            ]
        ranked = []
        for domains in checked(choices, self._draft.cutoff):
            if launchable := self._draft.launchable(domains.mask):
                best = min((-template.weight, template.cost(options)) for template, options in launchable)
                ranked.append((best, domains))
            elif self.direct:
                # A node that is already planned may still have room.
                ranked.append(((1, 0), domains))
        return ranked

    def _onto_new(self, wanted: int) -> bool:
        constraints, topology = self.constraints, self._topology
        awaited = self._awaited() if self._draft.awaited else []
        zone = self._draft.prepared.problem.zones.get(identity(self.waiting[0]))
        allowed = [
            (
                -_serving(awaited, domains) if awaited else 0,
                bool(zone) and domains.by_key.get(ZONE) != zone,
                rank,
                topology.crowding(constraints, domains),
                index,
            )
            for index, (rank, domains) in enumerate(self._domain_choices)
            if topology.allows(constraints, domains)
        ]
        for *_, index in sorted(allowed):
            domains = self._domain_choices[index][1]
            if not self.direct:
                if index not in self.batches:
                    self.batches[index] = PodBatch(constraints, domains.mask, [])
                self.batches[index].pods += self._take(1 if constraints.keys else wanted)
            elif not self._buy_one(index, domains, awaited):
                continue
            topology.record(constraints, domains)
            return True
        return False

    def _buy_one(self, index: int, domains: Domains, awaited: list[Place]) -> bool:
        draft, everyone = self._draft, self._everyone()
        bids = []
        for claim, batch, required_options in self._quotes(index, domains):
            mask = draft.templates.within(claim.template, batch.mask) if everyone else 0
            if everyone and not claim.quote(mask, everyone, draft.limits)[1]:
                continue
            # Growing a node also makes room for the pods still to come.
            shares = min(len(claim.pods), draft.unplaced) or 1
            extra = (claim.template.cost(required_options) - claim.cost) / shares
            bids.append(((-len(self._served(awaited, claim, batch.mask)), -claim.template.weight, extra), claim, batch))
        if not bids:
            return False
        _, claim, batch = min(bids, key=lambda bid: bid[0])
        batch.pods += self._take(1)
        for place in self._served(awaited, claim, batch.mask):
            draft.awaited[place.topology_group].discard(place)
        return draft.load(claim, [(batch, 1)])

    def _quotes(self, index: int, domains: Domains) -> Iterator[tuple[DraftNodeClaim, PodBatch, int]]:
        draft = self._draft
        claims, seen = self._bidders.get(index, (deque(), 0))
        claims.extend(draft.new[seen:])
        self._bidders[index] = claims, len(draft.new)
        kept: list[DraftNodeClaim] = []
        found: list[tuple[DraftNodeClaim, PodBatch, int]] = []
        while claims and len(found) < _BIDDERS:
            claim = claims.popleft()
            batch = self._batch_for(claim, domains)
            if required_options := draft.quote(claim, batch, 1):
                found.append((claim, batch, required_options))
            # The pods that it must run beside may yet come; any other refusal is final.
            if required_options or batch.mask != domains.mask:
                kept.append(claim)
            # Nothing beats a place that costs nothing.
            if required_options == claim.required_options:
                break
        claims.extendleft(reversed(kept))
        yield from found
        for template, _ in draft.templates.parts(domains.mask):
            claim = draft.blank(template)
            batch = self._batch_for(claim, domains)
            if required_options := draft.quote(claim, batch, 1):
                yield claim, batch, required_options

    def _batch_for(self, claim: DraftNodeClaim, domains: Domains) -> PodBatch:
        mask = self._topology.meeting_affinity_on(self.constraints, claim.name, domains.mask)
        return PodBatch(self.constraints, mask, [])


def _serving(places: list[Place], domains: Domains) -> int:
    return sum(
        bool(each.options & domains.mask) or domains.by_key.get(each.topology_group.key) in each.domains
        for each in places
    )
