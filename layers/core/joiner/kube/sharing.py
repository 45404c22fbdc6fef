"""Parses what the replicas of a workload have in common once, since pods are most of a function's time and memory.

The models are frozen, so only the memory shows that they share parts.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import compress
from operator import attrgetter, eq
from typing import Any, get_args, get_origin

import msgspec
from pydantic import ValidationError

from joiner.api.base import Model
from joiner.api.k8s.pod import Pod

# Where the replicas of a workload are usually equal.
_ALIKE = {
    "metadata": ("namespace", "labels", "annotations", "owner_references"),
    "spec": (
        "containers",
        "init_containers",
        "tolerations",
        "affinity",
        "topology_spread_constraints",
        "node_selector",
        "overhead",
    ),
    "status": ("container_statuses", "init_container_statuses"),
}
_VALUES = {part: attrgetter(*fields) for part, fields in _ALIKE.items()}
# `PodStatus` drops these once they are true, so they need not be validated first.
_STAGES = [msgspec.Raw(f'"{each}"') for each in ("PodReadyToStartContainers", "Initialized", "ContainersReady")]
_TRUE = msgspec.Raw('"True"')


@cache
def _unparsed(annotation: Any) -> Any:
    """A type for msgspec with a model's fields and no others, whose values stay as the bytes that were sent."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        own: dict[str, Any] = annotation.model_fields
        fields = [(name, _unparsed(each.annotation), msgspec.UNSET) for name, each in own.items()]
        aliases = {name: each.alias or name for name, each in own.items()}
        return msgspec.defstruct(annotation.__name__, fields, rename=aliases, gc=False)
    if (arguments := get_args(annotation)) and (inner := _unparsed(arguments[0])) is not msgspec.Raw:
        if get_origin(annotation) is tuple:
            return list[inner]  # type: ignore[valid-type]
        if arguments[1:] == (type(None),):
            return inner | None
    return msgspec.Raw


def declared(kind: type[Model], data: bytes) -> bytes:
    """The JSON without the fields that the model would drop. msgspec skips them far sooner than pydantic does."""
    try:
        return msgspec.json.encode(msgspec.json.decode(data, type=_unparsed(kind)))
    except (msgspec.DecodeError, RecursionError):
        return data


class Replicas:
    """Remembers the last pod of each owner."""

    def __init__(self) -> None:
        self._last: dict[bytes, tuple[Any, Pod]] = {}
        self._earlier: dict[str, Pod] = {}

    def remember(self, pod: Pod) -> None:
        """One from an earlier list. Without its bytes it saves no time, but its parts are still shared."""
        if owners := pod.metadata.owner_references:
            self._earlier[owners[0].uid] = pod

    def parse(self, data: bytes, whole: Callable[[bytes], Pod]) -> Pod:
        """What `whole` gives, or raises. It is called for an owner's first pod, and for any that is unusual."""
        try:
            sent = msgspec.json.decode(data, type=_unparsed(Pod))
        except (msgspec.DecodeError, RecursionError):
            return _shrunk(whole(data))
        if not (sent.metadata and sent.metadata.owner_references):
            return _shrunk(whole(data))
        owner = bytes(sent.metadata.owner_references[0].uid or b"")
        last = self._last.get(owner)
        pod = _shrunk((last and _beside(sent, *last)) or self._with_earlier_parts(whole(data)))
        self._last[owner] = sent, pod
        return pod

    def _with_earlier_parts(self, pod: Pod) -> Pod:
        if replica := self._earlier.get(pod.metadata.owner_references[0].uid):
            for part, fields in _ALIKE.items():
                new, old = getattr(pod, part), getattr(replica, part)
                _share(new, old, [each for each in fields if getattr(new, each) == getattr(old, each)])
        return pod


def _beside(sent: Any, sent_before: Any, replica: Pod) -> Pod | None:
    """Validates only what differs from the replica."""
    same, rest = {}, {}
    for part, fields in _ALIKE.items():
        ours, theirs = getattr(sent, part), getattr(sent_before, part)
        if ours and theirs:
            values = _VALUES[part]
            same[part] = [*compress(fields, map(eq, values(ours), values(theirs)))]
            rest[part] = msgspec.structs.replace(ours, **dict.fromkeys(same[part], msgspec.UNSET))
    if (status := rest.get("status")) and status.conditions:
        status.conditions = [each for each in status.conditions if each.type not in _STAGES or each.status != _TRUE]
    if (spec := rest.get("spec")) and spec.volumes:
        spec.volumes = [each for each in spec.volumes if _may_have_claim(each)]
    try:
        pod = Pod.model_validate_json(msgspec.json.encode(msgspec.structs.replace(sent, **rest)))
    except ValidationError:
        return None
    if "tolerations" in same.get("spec", ()):
        # It is taken out of them.
        vars(pod.spec)["steered_to"] = replica.spec.steered_to
    for part, shared in same.items():
        _share(getattr(pod, part), getattr(replica, part), shared)
    for new, old in zip((pod, *pod.status.conditions), (replica, *replica.status.conditions), strict=False):
        _share_given(new, old)
    return pod


def _may_have_claim(sent: Any) -> bool:
    return sent.persistent_volume_claim is not msgspec.UNSET or sent.ephemeral is not msgspec.UNSET


def _share(new: Model, old: Model, fields: list[str]) -> None:
    """Gives `new` these fields of `old`, and its set of the fields that were given too, if that is equal."""
    ours, theirs = new.__dict__, old.__dict__
    for field in fields:
        ours[field] = theirs[field]
    new.__pydantic_fields_set__.update(old.__pydantic_fields_set__.intersection(fields))
    _share_given(new, old)


def _share_given(new: Model, old: Model) -> None:
    if new.__pydantic_fields_set__ == (given := old.__pydantic_fields_set__):
        object.__setattr__(new, "__pydantic_fields_set__", given)


def _shrunk(pod: Pod) -> Pod:
    # Only a volume with a claim bears on where a pod runs, and every pod has another, for its token.
    if volumes := pod.spec.volumes:
        vars(pod.spec)["volumes"] = tuple(each for each in volumes if each.persistent_volume_claim or each.ephemeral)
    return pod


def share_field_names(model: Model) -> None:
    """Each model has a set of the fields that it was given. Those are two fifths of a node's or a claim's memory."""
    object.__setattr__(model, "__pydantic_fields_set__", _set_of(frozenset(model.__pydantic_fields_set__)))
    for value in vars(model).values():
        for each in value if type(value) is tuple else (value,):
            kind: type = type(each)
            if _is_model(kind):
                share_field_names(each)


@cache
def _is_model(kind: type) -> bool:
    return issubclass(kind, Model)


@lru_cache(maxsize=1024)
def _set_of(names: frozenset[str]) -> set[str]:
    return set(names)
