"""What keeps a pod where it is: the annotations with which people forbid disruption, and disruption budgets."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from joiner.api import labels
from joiner.api.duration import parse_duration
from joiner.api.pod import Pod
from joiner.api.workloads import PodDisruptionBudget

_OLDER_ANNOTATIONS = {"karpenter.sh/do-not-evict": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def protecting_annotation(pod: Pod, now: datetime) -> str | None:
    if not pod.annotations or pod.finished or pod.deleting:
        return None
    if (value := pod.annotations.get(labels.DO_NOT_DISRUPT)) and _holds(value, pod.status.start_time, now):
        return labels.DO_NOT_DISRUPT
    return next((key for key, value in _OLDER_ANNOTATIONS.items() if pod.annotations.get(key) == value), None)


def _holds(value: str, started: datetime | None, now: datetime) -> bool:
    try:
        duration = parse_duration(value)
    except ValueError:
        return value == "true"
    return duration is None or started is None or now < started + duration


class Protections:
    def __init__(self, budgets: Iterable[PodDisruptionBudget], now: datetime) -> None:
        self._now = now
        # Under one of the labels that it requires, so that a pod is compared with few.
        self._budgets: dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            if selector := budget.spec.selector:
                self._budgets[budget.namespace, next(iter(selector.match_labels.items()), None)].append(budget)

    def budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        near = (each for label in (None, *pod.labels.items()) for each in self._budgets.get((pod.namespace, label), ()))
        return [each for each in near if each.spec.selector and each.spec.selector.matches(pod.labels)]

    def blocker(self, pod: Pod) -> str | None:
        """Why the pod cannot be evicted at this moment, if it cannot."""
        if annotation := protecting_annotation(pod, self._now):
            return f"pod {pod.key} is annotated {annotation}"
        # The Eviction API consults no budget for these.
        if not self._budgets or pod.finished or pod.deleting or pod.status.phase == "Pending":
            return None
        match self.budgets_of(pod):
            case [budget] if not _admits(budget, pod):
                return f"PodDisruptionBudget {budget.key} allows no eviction of pod {pod.key}"
            case [first, second, *_]:
                return f"pod {pod.key} cannot be evicted while both {first.key} and {second.key} select it"
        return None


def _admits(budget: PodDisruptionBudget, pod: Pod) -> bool:
    status = budget.status
    if status.disruptions_allowed > 0:
        return True
    healthy = status.current_healthy >= status.desired_healthy > 0
    return not pod.ready and (healthy or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")
