"""What keeps a pod where it is: the annotations with which people forbid disruption, and disruption budgets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from joiner.api import labels
from joiner.api.duration import parse_duration
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.workloads import PodDisruptionBudget

_DO_NOT_EVICT = "karpenter.sh/do-not-evict"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_PROTECTING = frozenset((labels.DO_NOT_DISRUPT, _DO_NOT_EVICT, _SAFE_TO_EVICT))


def protecting_annotation(pod: Pod, now: datetime) -> str | None:
    if _PROTECTING.isdisjoint(pod.metadata.annotations) or pod.finished or pod.deleting:
        return None
    if (value := pod.annotations.get(labels.DO_NOT_DISRUPT)) and _holds(value, pod.status.start_time, now):
        return labels.DO_NOT_DISRUPT
    if pod.annotations.get(_DO_NOT_EVICT) == "true":
        return _DO_NOT_EVICT
    # Cluster Autoscaler, whose annotation this is, does not look at it on a pod that belongs to its node.
    if pod.annotations.get(_SAFE_TO_EVICT) == "false" and not (pod.is_daemon or pod.is_static):
        return _SAFE_TO_EVICT
    return None


def _holds(value: str, started: datetime | None, now: datetime) -> bool:
    try:
        duration = parse_duration(value)
    except ValueError:
        return value == "true"
    return duration is None or started is None or now < started + duration


class Protections:
    def __init__(self, budgets: Iterable[PodDisruptionBudget], now: datetime) -> None:
        self._now = now
        # By the labels' id, as replicas mostly share that object. The pod is kept so that the id is not used again.
        self._selecting: dict[tuple[str, int], tuple[Pod, list[PodDisruptionBudget]]] = {}
        # Under one of the labels that it requires, so that a pod is compared with few.
        self._budgets: dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            if budget.unreadable:
                self._budgets[budget.namespace, None].append(budget)
            elif selector := budget.spec.selector:
                self._budgets[budget.namespace, next(iter(selector.match_labels.items()), None)].append(budget)

    def budgets_of(self, pod: Pod) -> Sequence[PodDisruptionBudget]:
        namespace, own = pod.metadata.namespace, pod.metadata.labels
        if (found := self._selecting.get((namespace, id(own)))) is None:
            near = (each for label in (None, *own.items()) for each in self._budgets.get((namespace, label), ()))
            found = self._selecting[namespace, id(own)] = pod, [each for each in near if _selects(each, pod)]
        return found[1]

    def blocked_by(self, pod: Pod) -> str | None:
        """Why the pod keeps its node at this moment, if it does."""
        if annotation := protecting_annotation(pod, self._now):
            return f"pod {pod.key} is annotated {annotation}"
        why = self._refusal(pod) if self._budgets else None
        # The Eviction API consults no budget for a pod that is stopping or has not started.
        return why if why and not pod.deleting and pod.status.phase != "Pending" and pod.is_evictable else None

    def _refusal(self, pod: Pod) -> str | None:
        match self.budgets_of(pod):
            case [budget] if not _admits(budget, pod):
                return f"PodDisruptionBudget {budget.key} allows no eviction of pod {pod.key}"
            case [first, second, *_]:
                return f"pod {pod.key} cannot be evicted while both {first.key} and {second.key} select it"
        return None


def _selects(budget: PodDisruptionBudget, pod: Pod) -> bool:
    selector = budget.spec.selector
    return bool(budget.unreadable) or (selector is not None and selector.matches(pod.labels))


def _admits(budget: PodDisruptionBudget, pod: Pod) -> bool:
    status = budget.status
    if budget.unreadable:
        return False
    if status.disruptions_allowed > 0:
        return True
    healthy = status.current_healthy >= status.desired_healthy > 0
    return not pod.ready and (healthy or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")
