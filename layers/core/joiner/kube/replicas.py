"""Parses what the replicas of a workload have in common once."""

from collections.abc import Callable
from functools import cache
from itertools import compress, count
from operator import ne
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple
from pydantic import TypeAdapter, ValidationError

from joiner.api.base import Model
from joiner.api.k8s.pod import Pod, set_steering_apart
from joiner.kube.sharing import copy_with, shared_set, unparsed

M = TypeVar("M", bound=Model)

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
# `PodStatus` drops these once they are true, so they need not be validated first.
_STAGES = [msgspec.Raw(f'"{each}"') for each in ("PodReadyToStartContainers", "Initialized", "ContainersReady")]
_TRUE = msgspec.Raw('"True"')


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
            sent = msgspec.json.decode(data, type=unparsed(Pod))
        except (msgspec.DecodeError, RecursionError):
            return _shrunk(whole(data))
        if not (sent.metadata and sent.metadata.owner_references):
            return _shrunk(whole(data))
        owner = bytes(sent.metadata.owner_references[0].uid or b"")
        _drop_unkept(sent)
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


def _drop_unkept(sent: Any) -> None:
    if (status := sent.status) and status.conditions:
        status.conditions = [each for each in status.conditions if each.type not in _STAGES or each.status != _TRUE]
    if (spec := sent.spec) and spec.volumes:
        spec.volumes = [
            each for each in spec.volumes if each.persistent_volume_claim is not UNSET or each.ephemeral is not UNSET
        ]


def _beside(sent: Any, sent_before: Any, replica: Pod) -> Pod | None:
    """Validates only what differs from the replica."""
    parts = {}
    for name, ours, theirs in zip(sent.__struct_fields__, astuple(sent), astuple(sent_before), strict=True):
        if ours and theirs:
            try:
                parts[name] = _changed(getattr(replica, name), ours, theirs)
            except ValidationError:
                return None
        elif ours or theirs:
            return None
    pod = copy_with(replica, parts)
    if sent.spec and sent.spec.tolerations != sent_before.spec.tolerations:
        vars(pod.spec)["steered_to"] = ()
        set_steering_apart(pod.spec)
    for new, old in zip(pod.status.conditions, replica.status.conditions, strict=False):
        _share_given(new, old)
    return pod


def _changed(known: M, sent: Any, sent_before: Any) -> M:
    """What was parsed from `sent_before`, with the fields in which `sent` differs. No model validator is run."""
    kind, names, ours, theirs = type(known), sent.__struct_fields__, astuple(sent), astuple(sent_before)
    changes, given = {}, known.__pydantic_fields_set__
    for index in compress(count(), map(ne, ours, theirs)):
        name, value = names[index], ours[index]
        if value is UNSET:
            changes[name], given = kind.model_fields[name].get_default(call_default_factory=True), given - {name}
        else:
            changes[name] = _validator(kind, name)(msgspec.json.encode(value))
            given = given if name in given else given | {name}
    return copy_with(known, changes, given if given is known.__pydantic_fields_set__ else shared_set(frozenset(given)))


@cache
def _validator(kind: type[Model], name: str) -> Callable[[bytes], Any]:
    return TypeAdapter(kind.model_fields[name].rebuild_annotation()).validator.validate_json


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
