"""Pending pods, gathered into groups whose members are interchangeable."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from joiner.api.clock import Deadline
from joiner.api.k8s.pod import Pod
from joiner.api.requirements import Requirement, Requirements
from joiner.scheduling.affinity import AffinityRule, PodSelector, Rule, peers_in, rules_of
from joiner.scheduling.cutoff import checked
from joiner.scheduling.pods import PodRequirements, Terms, both
from joiner.scheduling.volumes import Mounts, Storage

_IRRELEVANT = {"volumes", "node_name", "termination_grace_period_seconds", "priority_class_name"}


@dataclass(eq=False, slots=True)
class Group:
    sample: Pod
    pods: list[Pod]
    # With what the volumes add.
    needs: PodRequirements
    # From the node selector and affinity alone.
    own_terms: Terms
    mounts: Mounts
    required: list[Rule]
    preferred: list[Rule]

    @property
    def fault(self) -> str:
        """Why no node will do, whatever the cluster has."""
        if self.sample.spec.resource_claims:
            return "Joiner cannot plan for dynamic resource claims"
        if any(each.max_skew < 1 for each in self.sample.spec.topology_spread_constraints):
            return "the maxSkew of a topology spread constraint must be at least 1"
        return self.mounts.fault


def groups_of(pods: Iterable[Pod], storage: Storage, watched: Iterable[str], cutoff: Deadline | None) -> list[Group]:
    """`watched` has the label keys that other pods select by. Labels that nobody selects by make no difference."""
    texts: dict[int, str] = {}
    alike: dict[Hashable, tuple[Mounts, list[Pod]]] = {}
    for pod in checked(sorted(pods, key=_name_order), cutoff):
        spec, meta, mounts = pod.spec, pod.metadata, storage.mounts(pod)
        if id(spec) not in texts:
            texts[id(spec)] = spec.model_dump_json(exclude=_IRRELEVANT)
        alike.setdefault((texts[id(spec)], meta.namespace, mounts), (mounts, []))[1].append(pod)
    keys = set(watched)
    for _, members in checked(alike.values(), cutoff):
        keys |= _selected_by(members[0])
    groups = []
    for mounts, members in checked(alike.values(), cutoff):
        by_labels: dict[Hashable, list[Pod]] = {}
        for pod in members:
            seen = frozenset(each for each in pod.metadata.labels.items() if each[0] in keys) if keys else None
            by_labels.setdefault(seen, []).append(pod)
        groups += [_group(each, mounts) for each in checked(by_labels.values(), cutoff)]
    return groups


def _name_order(pod: Pod) -> tuple[str, int, str]:
    meta = pod.metadata
    return meta.namespace, len(meta.name), meta.name


def _selected_by(pod: Pod) -> set[str]:
    spec = pod.spec
    if not spec.affinity and not spec.topology_spread_constraints:
        return set()
    keys = {each.key for rules in rules_of(pod) for rule in rules for peers in peers_in(rule) for each in peers.labels}
    # A pod that lacks one of these labels has no rule about it, but another with the same spec may have it.
    keys.update(key for each in spec.topology_spread_constraints for key in each.match_label_keys)
    for side in filter(None, (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()):
        for term in (*side.required, *(each.pod_affinity_term for each in side.preferred)):
            keys.update(term.match_label_keys, term.mismatch_label_keys)
    return keys


def _group(pods: list[Pod], mounts: Mounts) -> Group:
    sample, own = pods[0], PodRequirements.of(pods[0].spec)
    required, preferred = rules_of(sample)
    if mounts.ties:
        sample, ties = _tied_by_claims(sample, mounts.ties)
        required += ties
    needs = replace(own, terms=both(own.terms, mounts.terms), requests=own.requests | dict(mounts.attachments))
    return Group(sample, pods, needs, own.terms, mounts, required, preferred)


def _tied_by_claims(pod: Pod, ties: Sequence[tuple[str, str]]) -> tuple[Pod, list[Rule]]:
    """Pods that share a volume may need one zone or one node, which is affinity for a label that only they have."""
    keys = {f"volume claim {claim}": key for claim, key in ties}
    marks = dict.fromkeys(keys, "")
    marked = pod.model_copy(update={"metadata": pod.metadata.model_copy(update={"labels": pod.labels | marks})})
    namespaces = frozenset([pod.namespace])
    return marked, [
        AffinityRule(key, (PodSelector(Requirements([Requirement(mark)]), namespaces),)) for mark, key in keys.items()
    ]
