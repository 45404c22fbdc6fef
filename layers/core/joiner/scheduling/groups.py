"""Pending pods, gathered into groups whose members are interchangeable."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from joiner.api.pod import Pod
from joiner.scheduling.needs import Needs
from joiner.scheduling.sources import Source

_IRRELEVANT = {"volumes", "node_name", "termination_grace_period_seconds", "priority_class_name"}


@dataclass(eq=False, slots=True)
class Group:
    sample: Pod
    needs: Needs
    # Those still without a place, last first.
    waiting: list[Pod]
    # The options that could run one of the pods.
    suitable: dict[Source, int] = field(default_factory=dict)

    def take(self, count: int) -> list[Pod]:
        return [self.waiting.pop() for _ in range(count)]


def groups_of(pods: Iterable[Pod]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for pod in sorted(pods, key=lambda pod: pod.key, reverse=True):
        key = pod.spec.model_dump_json(exclude=_IRRELEVANT)
        if key not in groups:
            groups[key] = Group(pod, Needs.of(pod.spec), [])
        groups[key].waiting.append(pod)
    return list(groups.values())
