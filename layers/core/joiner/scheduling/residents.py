"""Pods by node. What is worked out for a node's pods is kept for as long as none of them changes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, Self, TypeVar

from joiner.api.k8s.pod import Pod

T = TypeVar("T")
_KEY = attrgetter("key")


class Residents(list[Pod]):
    """The pods of one node. Treat it as immutable."""

    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        super().__init__(pods)
        self._derived: dict[object, Any] = {}

    @classmethod
    def of(cls, pods: Iterable[Pod]) -> Self:
        return pods if isinstance(pods, cls) else cls(pods)

    def derived(self, function: Callable[["Residents"], T]) -> T:
        """`function` is a module's own, and depends on nothing but the pods. Its result is shared."""
        if function not in self._derived:
            self._derived[function] = function(self)
        found: T = self._derived[function]
        return found


class ClusterPods(list[Pod]):
    """All the pods, each of which is also in `by_node` or in `nodeless`. Treat it as immutable."""

    def __init__(self, pods: Iterable[Pod], by_node: Mapping[str, Residents], nodeless: Residents) -> None:
        super().__init__(pods)
        self.by_node = by_node
        # Those that are not bound, or have finished.
        self.nodeless = nodeless

    @classmethod
    def of(cls, pods: Iterable[Pod]) -> Self:
        if isinstance(pods, cls):
            return pods
        pods, found = list(pods), defaultdict[str, Residents](Residents)
        for pod in pods:
            found[_node_of(pod)].append(pod)
        nodeless = found.pop("", Residents())
        return cls(pods, dict(found), nodeless)

    @classmethod
    def by_key(cls, pods: Iterable[Pod]) -> Self:
        """In the order that `find` and `after` need."""
        return cls.of(sorted(pods, key=_KEY))

    def each(self, function: Callable[[Residents], T]) -> Iterator[T]:
        """What is derived from each node's pods, and from the rest. The order means nothing."""
        return (pods.derived(function) for pods in (self.nodeless, *self.by_node.values()))

    def find(self, key: str) -> Pod | None:
        index = bisect_left(self, key, key=_KEY)
        return self[index] if index < len(self) and self[index].key == key else None

    def after(self, changes: Mapping[str, Pod | None]) -> Self:
        """A copy with these pods, by key, added, replaced or, for None, removed."""
        pods, arrivals = type(self)(self, {}, self.nodeless), defaultdict[str, list[Pod]](list)
        for key, new in changes.items():
            index, old = bisect_left(pods, key, key=_KEY), self.find(key)
            pods[index : index + (old is not None)] = [new] if new else []
            if old:
                arrivals.setdefault(_node_of(old), [])
            if new:
                arrivals[_node_of(new)].append(new)
        found = {**self.by_node, "": self.nodeless}
        for name, arrived in arrivals.items():
            stayed = (pod for pod in found.pop(name, ()) if pod.key not in changes)
            if now := sorted((*stayed, *arrived), key=_KEY):
                found[name] = Residents(now)
        pods.nodeless = found.pop("", Residents())
        pods.by_node = found
        return pods


def _node_of(pod: Pod) -> str:
    return "" if pod.finished else pod.spec.node_name
