"""Where new nodes come from: a pool, with a value chosen for each label that the pool leaves open."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, count, islice, product, starmap
from operator import and_

from joiner.api import labels
from joiner.api.k8s.taints import untolerated
from joiner.api.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, total
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.resolve import with_device_labels
from joiner.scheduling.attachments import VolumeLimits
from joiner.scheduling.daemons import Daemon
from joiner.scheduling.options import KNOWN_LABELS, index_of
from joiner.scheduling.packing.masks import lowest
from joiner.scheduling.pods import NODE_NAME, PodRequirements, Terms, clash
from joiner.scheduling.problem import Pool

# No selector can name this, since it is not a valid label value.
_UNNAMED = "(a new node)"
_ONCE_RUNNING = {labels.HOSTNAME: _UNNAMED, NODE_NAME: _UNNAMED, labels.REGISTERED: "true", labels.INITIALIZED: "true"}
# Beyond this many combinations of open labels, only those that some pod asks for are considered.
_MAX_COMBINATIONS = 32
_ON_EVERY_NODE = (CPU, MEMORY, EPHEMERAL_STORAGE, PODS)


@dataclass(frozen=True, slots=True)
class Overhead:
    """Options from which DaemonSets take the same."""

    mask: int
    requests: Resources
    # Those of the options that have room for it.
    roomy: int


class NodeClaimTemplate:
    def __init__(
        self, pool: Pool, custom_labels: dict[str, str], daemons: Sequence[Daemon], volumes: VolumeLimits
    ) -> None:
        spec = pool.node_pool.spec
        self.pool = pool
        self.name = pool.node_pool.name
        self.weight = spec.weight or 0
        self.taints = spec.template.spec.taints
        self.custom_labels = custom_labels
        self.index = index_of(tuple(pool.instance_types), pool.requirements.on(KNOWN_LABELS), volumes)
        self.min_values = pool.min_values
        self.relaxes = pool.relaxes_min_values and bool(pool.min_values)
        self._labels = custom_labels | _ONCE_RUNNING
        self.daemons = {
            each: mask
            for each in daemons
            if not untolerated(self.taints, each.needs.tolerations)
            and (mask := self.matching(with_device_labels(each.needs.terms, custom_labels)))
        }
        self.overheads = self._overheads()

    def values(self, key: str) -> Mapping[str | None, int]:
        return self.index.values(key) if key in KNOWN_LABELS else {self._labels.get(key): self.index.everything}

    def meeting(self, requirement: Requirement) -> int:
        if requirement.key in KNOWN_LABELS:
            return self.index.matching(requirement)
        return self.index.everything if requirement.allows(self._labels.get(requirement.key)) else 0

    def matching(self, terms: Terms) -> int:
        found = 0
        for term in terms:
            mask = self.index.everything
            for requirement in term:
                mask &= self.meeting(requirement)
            found |= mask
        return found

    def fitting(self, requests: Mapping[str, int]) -> int:
        """The options with room for these requests beside their DaemonSets."""
        found = 0
        for overhead in self.overheads:
            mask = overhead.roomy
            for resource, amount in requests.items():
                mask &= self.index.allocating(resource, amount + overhead.requests.get(resource, 0))
            found |= mask
        return found

    def without_port_clash(self, needs: PodRequirements) -> int:
        mask = self.index.everything
        for daemon, runs_on in self.daemons.items() if needs.ports else ():
            if clash(needs.ports, daemon.needs.ports):
                mask &= ~runs_on
        return mask

    def suiting(self, needs: PodRequirements) -> int:
        """The options, available or not, that could run one such pod."""
        if untolerated(self.taints, needs.tolerations) or not (mask := self.matching(needs.terms)):
            return 0
        return mask & self.fitting(needs.requests) & self.without_port_clash(needs)

    def overhead(self, index: int) -> Overhead:
        return next(each for each in self.overheads if each.mask >> index & 1)

    def room(self, index: int, resource: str) -> int:
        """What one option has left for pods once its DaemonSets are running."""
        taken = self.overhead(index).requests.get(resource, 0)
        return self.index.volumes.allocatable(self.index.options[index].instance_type, resource) - taken

    def cost(self, mask: int) -> float:
        """Of the cheapest of these options."""
        return self.index.options[lowest(mask)].cost

    def _overheads(self) -> list[Overhead]:
        parts: list[tuple[int, Resources]] = [(self.index.everything, {})]
        for charged, requests in self._charges():
            halves = (((mask & charged, total((taken, requests))), (mask & ~charged, taken)) for mask, taken in parts)
            parts = [part for part in chain.from_iterable(halves) if part[0]]
        return [
            Overhead(mask, taken, reduce(and_, starmap(self.index.allocating, taken.items()), mask))
            for mask, taken in parts
        ]

    def _charges(self) -> Iterator[tuple[int, Resources]]:
        """Each request of a DaemonSet, with the options that bear it."""
        for daemon, runs_on in self.daemons.items():
            for resource, amount in daemon.needs.requests.items():
                # Where a type lacks a device, a plugin supplies it or the DaemonSet's pod stays pending. Neither is a
                # reason to buy another type, and a claim that asked for the device could not launch.
                having = runs_on if resource in _ON_EVERY_NODE else self.index.allocating(resource, 1)
                yield runs_on & having, {resource: amount}


def templates_of(
    pools: Iterable[Pool],
    daemons: Sequence[Daemon],
    terms: Collection[Requirements],
    topology_keys: Collection[str],
    volumes: Mapping[str, VolumeLimits] | None = None,
) -> list[NodeClaimTemplate]:
    """Heaviest first. `terms` and `topology_keys` are all that the pending pods say about labels.

    `volumes` is by pool.
    """
    ordered = sorted(pools, key=lambda pool: (-(pool.node_pool.spec.weight or 0), pool.node_pool.name))
    return [
        NodeClaimTemplate(pool, chosen, daemons, (volumes or {}).get(pool.node_pool.name) or VolumeLimits())
        for pool in ordered
        for chosen in _labellings(pool.requirements, terms, topology_keys)
    ]


def _labellings(
    pool: Requirements, terms: Collection[Requirements], topology_keys: Collection[str]
) -> Iterator[dict[str, str]]:
    custom = {each.key: each for each in pool if each.key not in KNOWN_LABELS}
    usual = {key: next(_values(each), None) for key, each in custom.items()}
    if not all(custom[key].allows(value) for key, value in usual.items()):
        return
    open_keys = frozenset(key for key, each in custom.items() if each.only is None or len(each.only) > 1)
    spread = {key: sorted(custom[key].only or [usual[key] or "0"]) for key in sorted(open_keys & {*topology_keys})}
    asked: list[dict[str, str | None]] = [{}]
    for term in dict.fromkeys(term.on(open_keys) for term in terms) if open_keys else ():
        asked.append({each.key: next(_values(each & custom[each.key]), usual[each.key]) for each in term})
    choices = {key: dict.fromkeys((usual | each)[key] for each in asked) for key in sorted(open_keys)}
    asked += [dict(zip(choices, each, strict=True)) for each in islice(product(*choices.values()), _MAX_COMBINATIONS)]
    found = (
        usual | each | dict(zip(spread, domains, strict=True))
        for each in asked
        for domains in product(*spread.values())
    )
    for items in dict.fromkeys(tuple(each.items()) for each in found):
        yield {key: value for key, value in items if value is not None}


def _values(requirement: Requirement) -> Iterator[str | None]:
    """Values that meet a requirement, the plainest first."""
    if requirement.may_be_absent:
        yield None
    if requirement.only is not None:
        yield from sorted(requirement.only)
    else:
        numbers = islice(count(requirement.at_least or 0), len(requirement.excluded) + 1)
        yield from filter(requirement.allows, map(str, numbers))


class Templates:
    """All templates, heaviest first. A mask here is their own masks laid end to end."""

    def __init__(self, templates: Sequence[NodeClaimTemplate]) -> None:
        self._templates = templates
        self._offsets: dict[NodeClaimTemplate, int] = {}
        width = 0
        for template in templates:
            self._offsets[template] = width
            width += len(template.index.options)
        self.everything = (1 << width) - 1
        self._domains: dict[str, dict[str | None, int]] = {}

    def __iter__(self) -> Iterator[NodeClaimTemplate]:
        return iter(self._templates)

    def where(self, select: Callable[[NodeClaimTemplate], int]) -> int:
        return sum(select(template) << offset for template, offset in self._offsets.items())

    def within(self, template: NodeClaimTemplate, mask: int) -> int:
        """The part of a mask that is one template's, in terms of its own index."""
        return mask >> self._offsets[template] & template.index.everything

    def parts(self, mask: int) -> Iterator[tuple[NodeClaimTemplate, int]]:
        return ((template, own) for template in self if (own := self.within(template, mask)))

    def matching(self, terms: Terms) -> int:
        return self.where(lambda template: template.matching(terms))

    def running(self, daemon: Daemon) -> int:
        return self.where(lambda template: template.daemons.get(daemon, 0))

    def domains(self, key: str) -> dict[str | None, int]:
        """The options that give a label each of its values."""
        if key not in self._domains:
            found = self._domains[key] = {}
            for template, offset in self._offsets.items():
                for value, mask in template.values(key).items():
                    found[value] = found.get(value, 0) | mask << offset
        return self._domains[key]
