"""Parses a list item by item, so that a large one takes little memory and an unchanged item no second parse."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, TypeVar, cast
from weakref import WeakValueDictionary

import msgspec
from pydantic import ValidationError

from joiner.api.base import Json, KubeObject
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.api.surge import Detached
from joiner.kube.errors import KubeError, Unreadable
from joiner.kube.partial import shallow, without_faults
from joiner.kube.replicas import Replicas
from joiner.kube.sharing import copy_with, share_field_names, unparsed

T = TypeVar("T", bound=KubeObject)
OnUnreadable = Callable[[Json, ValidationError], None]

_MOST_CAUSES = 10
_LONGEST_CAUSE = 200
_VERSION = re.compile(rb'"(\d+)"')
# The nodes that are in memory anyway, by a digest of all that the model reads but their resource version.
_nodes: WeakValueDictionary[bytes, Node] = WeakValueDictionary()


class _Position(msgspec.Struct):
    token: str | None = msgspec.field(default=None, name="continue")


class _Page(msgspec.Struct):
    metadata: _Position
    items: list[msgspec.Raw]


class Listing(Generic[T]):
    """One list, as its pages arrive. `earlier` is the `by_content` of another of the same kind."""

    def __init__(self, kind: type[T], earlier: Mapping[bytes, T], on_unreadable: OnUnreadable | None) -> None:
        self._kind, self._earlier, self._on_unreadable = kind, earlier, on_unreadable
        self.replicas = Replicas()
        self.items: list[T] = []
        # By a digest of the bytes that the server sent, so nothing in it can be stale.
        self.by_content: dict[bytes, T] = {}

    def add(self, data: bytes) -> str | None:
        """Returns the token for the next page, if there is one."""
        try:
            page = _decode(data)
        except msgspec.DecodeError as error:
            raise KubeError(0, f"the reply is not a list of {self._kind.PLURAL}: {error}") from error
        for raw in page.items:
            content = hashlib.sha256(raw).digest()
            if item := self._earlier.get(content) or self.read(bytes(raw)):
                self.items.append(item)
                self.by_content[content] = item
        return page.metadata.token

    def read(self, data: bytes) -> T | None:
        try:
            item = _with_record_checked(self._parse(data))
        except ValidationError as error:
            if self._on_unreadable is None:
                return _set_aside(self._kind, data, error)
            self._on_unreadable(json.loads(shallow(data)), error)
            return None
        return item

    def _parse(self, data: bytes) -> T:
        if self._kind is Pod:
            return cast(T, self.replicas.parse(data, partial(_parse_whole, Pod)))
        if self._kind is Node:
            return cast(T, _parse_node(data))
        return (_parse_compactly if self._kind is NodeClaim else _parse_whole)(self._kind, data)


def _decode(data: bytes) -> _Page:
    try:
        return msgspec.json.decode(data, type=_Page)
    except RecursionError:
        return msgspec.json.decode(shallow(data), type=_Page)


def parse(kind: type[T], data: bytes) -> T:
    try:
        return _with_record_checked(_parse_whole(kind, data))
    except ValidationError as error:
        return _set_aside(kind, data, error)


def causes(error: ValidationError) -> str:
    """The fields at fault without their values, which may be user data."""
    said = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}".lstrip(": ") for each in error.errors()[:_MOST_CAUSES])
    return "; ".join(each[:_LONGEST_CAUSE] for each in said)


def outline(kind: type[KubeObject], raw: Json, error: ValidationError) -> KubeObject:
    """Only the metadata of an object that a list has left out, to name it by."""

    class Outline(KubeObject):
        API_VERSION, KIND, PLURAL = kind.API_VERSION, kind.KIND, kind.PLURAL

    return _marked(Outline.model_validate(raw), causes(error))


def _marked(obj: T, why: str) -> T:
    return obj.model_copy(update={"metadata": obj.metadata.model_copy(update={"unreadable": why})})


def _with_record_checked(obj: T) -> T:
    """Whoever can make a pod can give it Joiner's annotation."""
    if Detached.ANNOTATION in obj.annotations and isinstance(obj, Pod) and not Detached.if_readable(obj):
        return _marked(obj, f"metadata.annotations.{Detached.ANNOTATION}: not a record that this release knows")
    return obj


def _parse_whole(kind: type[T], data: bytes) -> T:
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    return kind.model_validate_json(shallow(data))


def _parse_compactly(kind: type[T], data: bytes) -> T:
    share_field_names(item := _parse_whole(kind, data))
    return item


def _parse_node(data: bytes) -> Node:
    """Of the fields that Joiner reads, a heartbeat changes only the resource version."""
    try:
        sent = msgspec.json.decode(data, type=unparsed(Node))
    except (msgspec.DecodeError, RecursionError):
        return _parse_compactly(Node, data)
    # Most of a node is the list of its images, which msgspec skips far sooner than pydantic does.
    declared = msgspec.json.encode(sent)
    version = _VERSION.fullmatch(sent.metadata.resource_version or b"") if sent.metadata else None
    if version is None:
        return _parse_compactly(Node, declared)
    sent.metadata.resource_version = msgspec.UNSET
    digest = hashlib.sha256(msgspec.json.encode(sent)).digest()
    if known := _nodes.get(digest):
        node = copy_with(known, {"metadata": copy_with(known.metadata, {"resource_version": version[1].decode()})})
    else:
        node = _parse_compactly(Node, declared)
    _nodes[digest] = node
    return node


def _set_aside(kind: type[T], data: bytes, error: ValidationError) -> T:
    """Marked rather than left out, since a node or a pod that went missing would look like a lost or empty node."""
    if rest := without_faults(kind, data, error):
        return _marked(rest, causes(error))
    name = json.loads(shallow(data)).get("metadata", {}).get("name")
    raise Unreadable(0, f"{kind.KIND} {name}: {causes(error)}") from None
