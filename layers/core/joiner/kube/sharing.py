"""Makes listed pods share their equal parts, since pods are most of a function's memory.

The models are frozen, so only the memory shows it.
"""

from joiner.api.base import Model
from joiner.api.k8s.pod import Pod

# Where the replicas of a workload are usually equal.
_ALIKE_IN_METADATA = ("namespace", "labels", "annotations", "owner_references")
_ALIKE_IN_SPEC = (
    "containers",
    "init_containers",
    "tolerations",
    "affinity",
    "topology_spread_constraints",
    "node_selector",
    "overhead",
)
_ALIKE_IN_STATUS = ("container_statuses", "init_container_statuses")


class Replicas:
    """Remembers the last pod of each owner."""

    def __init__(self) -> None:
        self._last: dict[str, Pod] = {}

    def remember(self, pod: Pod) -> None:
        if owners := pod.metadata.owner_references:
            self._last[owners[0].uid] = pod

    def shrink(self, pod: Pod) -> None:
        """For one that has just been parsed, and that nobody else holds yet."""
        spec = pod.spec
        # Only a volume with a claim bears on where a pod runs, and every pod has another, for its token.
        vars(spec)["volumes"] = tuple(each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral)
        if owners := pod.metadata.owner_references:
            if replica := self._last.get(owners[0].uid):
                _share(pod, replica, ())
                _share(pod.metadata, replica.metadata, _ALIKE_IN_METADATA)
                _share(spec, replica.spec, _ALIKE_IN_SPEC)
                _share(pod.status, replica.status, _ALIKE_IN_STATUS)
                for new, old in zip(pod.status.conditions, replica.status.conditions, strict=False):
                    _share(new, old, ())
            self._last[owners[0].uid] = pod


def _share(new: Model, old: Model, fields: tuple[str, ...]) -> None:
    """Swaps parts of `new` for equal ones of `old`, and so the set of the fields that were given."""
    ours, theirs = vars(new), vars(old)
    for field in fields:
        if ours[field] == theirs[field]:
            ours[field] = theirs[field]
    if new.__pydantic_fields_set__ == (given := old.__pydantic_fields_set__):
        object.__setattr__(new, "__pydantic_fields_set__", given)
