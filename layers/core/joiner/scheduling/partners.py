"""Where pending pods wait for others that they must run beside, so that those get their nodes there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from joiner.api.clock import Deadline
from joiner.api.labels import HOSTNAME
from joiner.api.quantity import fits
from joiner.scheduling.affinity import AffinityRule, AntiAffinityRule, Spread
from joiner.scheduling.attachments import is_attachment
from joiner.scheduling.cutoff import checked
from joiner.scheduling.groups import Group
from joiner.scheduling.problem import ExistingNode
from joiner.scheduling.templates import Templates
from joiner.scheduling.topologygroups import TopologyGroup, TopologyGroups

# Bounds on the work that a web of affinities can cause.
_LONGEST_CHAIN = 4
_MOST_PLACES = 32


class Place(NamedTuple):
    """Some pod can run only if a pod of the topology group is in one of these domains or on one of these options."""

    topology_group: TopologyGroup
    # Empty for the hostname.
    domains: frozenset[str]
    # Zero for any other key.
    options: int


def awaited_places(
    topology_groups: TopologyGroups,
    templates: Templates,
    suitable: Mapping[Group, int],
    nodes: Sequence[ExistingNode],
    cutoff: Deadline | None,
) -> dict[TopologyGroup, set[Place]]:
    follows = [
        (group, topology_group)
        for group in checked(suitable, cutoff)
        for rule in group.required
        if isinstance(rule, AffinityRule) and (topology_group := topology_groups.of_rule[group, rule]).members - {group}
    ]
    if not follows:
        return {}
    available = templates.where(lambda template: template.index.available)
    masks = {
        group: dict.fromkeys(_wanted(group, suitable[group] & available, templates))
        for group, _ in checked(follows, cutoff)
    }
    for _ in range(_LONGEST_CHAIN):
        for group, topology_group in checked(follows, cutoff):
            for partner in (
                each for each in checked(topology_group.members, cutoff) if each in masks and each is not group
            ):
                narrowed = [suitable[partner] & _around(mask, topology_group.key, templates) for mask in masks[group]]
                room = max(_MOST_PLACES - len(masks[partner]), 0)
                masks[partner] |= dict.fromkeys([each for each in narrowed if each][:room])
    found: dict[TopologyGroup, set[Place]] = defaultdict(set)
    for group, topology_group in checked(follows, cutoff):
        if topology_group.key == HOSTNAME:
            found[topology_group] |= {Place(topology_group, frozenset(), mask) for mask in masks[group] if mask}
            continue
        domains = templates.domains(topology_group.key).items()
        for index, mask in enumerate(masks[group]):
            reached = {value for value, own in domains if own & mask}
            if index == 0:
                reached |= {node.view.get(topology_group.key) for node in _with_room(group, nodes)}
            found[topology_group].add(Place(topology_group, frozenset(filter(None, reached)), 0))
    return dict(found)


def _wanted(group: Group, mask: int, templates: Templates) -> Iterator[int]:
    """Anywhere that suits the group, and each domain that it must spread to."""
    yield mask
    for rule in group.required:
        if isinstance(rule, Spread | AntiAffinityRule) and rule.key != HOSTNAME and len(group.pods) > 1:
            yield from (mask & own for own in templates.domains(rule.key).values() if mask & own)


def _around(mask: int, key: str, templates: Templates) -> int:
    return mask if key == HOSTNAME else sum(own for own in templates.domains(key).values() if own & mask)


def _with_room(group: Group, nodes: Sequence[ExistingNode]) -> Iterator[ExistingNode]:
    requests = {name: amount for name, amount in group.needs.requests.items() if not is_attachment(name)}
    return (node for node in nodes if fits(requests, node.free) and group.needs.admit(node.view, node.taints))
