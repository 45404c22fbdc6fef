"""The other pods that a spread constraint or an affinity term is about."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from joiner.api.labels import ALIASES
from joiner.api.namespaces import Namespace
from joiner.api.pod import Pod, PodAffinityTerm, SpreadConstraint
from joiner.api.requirements import Requirement, Requirements
from joiner.api.selectors import LabelSelector

Label = tuple[str, str]

_NOBODY = Requirements([Requirement("", only=frozenset())])


class NamespaceLabels:
    def __init__(self, namespaces: Iterable[Namespace]) -> None:
        self._labels = {each.name: each.labels for each in namespaces}

    def __getitem__(self, name: str) -> Mapping[str, str]:
        return {**self._labels.get(name, {}), "kubernetes.io/metadata.name": name}


@dataclass(frozen=True, slots=True)
class Peers:
    labels: Requirements
    namespaces: frozenset[str]
    namespace_labels: Requirements | None = None

    def include(self, pod: Pod, namespaces: NamespaceLabels) -> bool:
        meta = pod.metadata
        return self.labels.matches(meta.labels) and (
            meta.namespace in self.namespaces
            or (self.namespace_labels is not None and self.namespace_labels.matches(namespaces[meta.namespace]))
        )

    @property
    def anchors(self) -> Sequence[Label | None]:
        """Labels of which every peer has exactly one, to look peers up by. None stands for any pod."""
        for each in self.labels:
            if each.only is not None and not each.may_be_absent:
                return [(each.key, value) for value in sorted(each.only)]
        return [None]

    def __str__(self) -> str:
        return "no pods" if self.labels == _NOBODY else f"pods with {', '.join(map(str, self.labels)) or 'any labels'}"


def topology_key(written: str) -> str:
    return ALIASES.get(written, written)


def affinity_peers(term: PodAffinityTerm, owner: Pod) -> Peers:
    own = [*_like(owner, term.match_label_keys, "In"), *_like(owner, term.mismatch_label_keys, "NotIn")]
    labels = _NOBODY if term.label_selector is None else Requirements([*_parse(term.label_selector), *own])
    if term.namespace_selector is None:
        return Peers(labels, frozenset(term.namespaces or [owner.namespace]))
    return Peers(labels, frozenset(term.namespaces), Requirements(_parse(term.namespace_selector)))


def spread_peers(constraint: SpreadConstraint, owner: Pod) -> Peers:
    selector = constraint.label_selector
    labels = [] if selector is None else [*_parse(selector), *_like(owner, constraint.match_label_keys, "In")]
    # Unlike an affinity term, a spread constraint with an empty selector counts nothing.
    return Peers(Requirements(labels) or _NOBODY, frozenset([owner.namespace]))


def required_anti_affinity(pod: Pod) -> list[tuple[str, Peers]]:
    affinity = pod.spec.affinity
    terms = affinity.pod_anti_affinity.required if affinity and affinity.pod_anti_affinity else ()
    return [(topology_key(term.topology_key), affinity_peers(term, pod)) for term in terms]


def _parse(selector: LabelSelector) -> list[Requirement]:
    return [
        *(_requirement(key, "In", (value,)) for key, value in selector.match_labels.items()),
        *(_requirement(each.key, each.operator, each.values) for each in selector.match_expressions),
    ]


def _like(owner: Pod, keys: Iterable[str], operator: str) -> list[Requirement]:
    return [_requirement(key, operator, (owner.labels[key],)) for key in keys if key in owner.labels]


@lru_cache(maxsize=4096)
def _requirement(key: str, operator: str, values: tuple[str, ...] | None) -> Requirement:
    # Old label names stand for new ones on nodes only.
    return replace(Requirement.of(key, operator, values), key=key)
