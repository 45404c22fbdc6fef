"""The objects in a file, each able to say where its fields were written."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ValidationError

from joiner.api.base import Json
from joiner.files import limits
from joiner.files.documents import Document, DuplicateKey, Place, pack, unpack
from joiner.files.spool import Spool
from joiner.files.syntax import documents_of
from joiner.files.text import BadInput, File, Unreadable

M = TypeVar("M", bound=BaseModel)
_recently_unpacked = lru_cache(maxsize=8)(unpack)


@dataclass(frozen=True, eq=False, slots=True)
class Manifest:
    """One object. It is kept packed, since a cluster's pods would take gigabytes as dictionaries."""

    file: str
    api_version: str
    kind: str
    packed: bytes
    place: Callable[[], Place]

    @classmethod
    def of(cls, file: str, data: Json, place: Callable[[], Place], packed: bytes | None = None) -> Self:
        return cls(file, str(data["apiVersion"]), str(data["kind"]), packed or pack(data), place)

    def with_data(self, data: Json) -> Self:
        """Another object, whose faults are reported at this one's lines."""
        return self.of(self.file, data, self.place)

    @property
    def data(self) -> Json:
        """It may be shared, and so may its parts, so copy before changing it."""
        data: Json = _recently_unpacked(self.packed)
        return data

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def name(self) -> str:
        return str(self.get("metadata", "name") or self.get("metadata", "generateName") or "")

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}" if self.name else self.kind

    def get(self, *keys: str) -> Any:
        """The value under `keys`, or None, whatever shape the object has."""
        value: Any = self.data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def line(self, path: str = "") -> int:
        """Of the field at a path such as `spec.taints[0].key`, or of the nearest above it that was written."""
        place = self.place()
        path = f".{path}"
        while place.children:
            # A key may itself hold dots, so the longest that fits is the one meant.
            steps = {f"[{key}]" if isinstance(key, int) else f".{key}": key for key in place.children}
            fitting = [each for each in steps if path.startswith(each) and path[len(each) :][:1] in ("", ".", "[")]
            if not fitting:
                break
            step = max(fitting, key=len)
            place, path = place.children[steps[step]], path.removeprefix(step)
        return place.line

    def about(self, path: str, message: str) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line(path)}", self.title, path, message)))

    def parsed(self, model: type[M], data: Json | None = None) -> M:
        """`data` stands in for the object's own, and must have its layout. Nulls count as absent."""
        try:
            return model.model_validate(_without_nulls(self.data if data is None else data))
        except ValidationError as error:
            raise BadInput("\n".join(self.about(*each) for each in complaints(error))) from None


def complaints(error: ValidationError) -> list[tuple[str, str]]:
    """The path and message of each of pydantic's errors, in a manifest's terms."""
    found = []
    for each in error.errors():
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in each["loc"]).removeprefix(".")
        message = _WORDING.get(each["type"]) or re.sub("^Value error, ", "", each["msg"])
        if each["type"] == "string_type" and isinstance(each["input"], int | float):
            message += "; put it in quotes"
        found.append((path, message.replace("Input should be", "must be")))
    return found


_WORDING = {
    "missing": "is required",
    "string_type": "must be text",
    "tuple_type": "must be a list",
    **dict.fromkeys(("dict_type", "model_type"), "must be a map"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "must be true or false"),
}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    return [_without_nulls(child) for child in value] if isinstance(value, list) else value


class Loaded(NamedTuple):
    manifests: list[Manifest]
    warnings: list[str]


def load(file: File, text: str | None = None) -> Loaded:
    """Every object in the file, in order, with lists unpacked. `text` is the file's, if it has been read."""
    pieces = file.pieces() if text is None else [text]
    spool = Spool(file.name, _while_objects_come(file, pieces) if file.is_stdin else pieces)
    documents = documents_of(spool)
    if documents and not file.named and not any(map(_holds_object, documents)):
        return Loaded([], [f"{file.name}: skipped, since it holds no Kubernetes object"])
    loaded = Loaded([], [])
    for document in documents:
        _add(loaded, file.name, document, {})
    return loaded


def _while_objects_come(file: File, pieces: Iterable[str]) -> Iterator[str]:
    """A stream's size is not known, and all of it is copied before the limit on one object is checked."""
    since, tail = 0, ""
    for piece in pieces:
        text, tail = tail + piece, piece[-len("metadata") :]
        # The items of a typed list have no kind.
        since = 0 if "kind" in text or "metadata" in text else since + len(piece)
        if since > limits.MOST_BETWEEN_OBJECTS:
            raise Unreadable(file.name, None, limits.NO_OBJECT)
        yield piece


def _holds_object(document: Document) -> bool:
    value = document.value
    return _resembles_object(value) or (isinstance(value, list) and any(map(_holds_object, document.items)))


def _resembles_object(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_resembles_object, value))
    return isinstance(value, dict) and ("kind" in value or "spec" in value or "/" in str(value.get("apiVersion")))


def _add(loaded: Loaded, file: str, document: Document, implied: Json) -> None:
    """`implied` has what the API server leaves out of the items of a typed list."""
    value, before = document.value, len(loaded.manifests)
    if isinstance(value, list):
        for item in document.items or _items(value, document.place):
            _add(loaded, file, item, implied)
    elif isinstance(value, dict) and _is_list(value := implied | value):
        if not isinstance(items := value.get("items") or [], list):
            raise Unreadable(file, _child(document.place, "items").line, "items must be a list")
        kind = value["kind"].removesuffix("List")
        implied = {"apiVersion": value.get("apiVersion"), "kind": kind} if kind else {}
        for item in document.items or _items(items, partial(_child, document.place, "items")):
            _add(loaded, file, item, implied)
    elif isinstance(value, dict):
        for field in ("kind", "apiVersion"):
            if not isinstance(value.get(field), str) or not value[field]:
                raise Unreadable(file, _child(document.place, field).line, f"{field} is missing, or is not text")
        if before >= limits.MOST_OBJECTS:
            raise Unreadable(file, document.place().line, limits.TOO_MANY_OBJECTS)
        if document.items:
            if document.size > limits.LARGEST_OBJECT:
                raise Unreadable(file, document.place().line, limits.TOO_LARGE)
            document = document.whole()
            value = implied | document.value
        loaded.manifests.append(Manifest.of(file, value, document.place, None if implied else document.packed))
    elif value is not None:
        raise Unreadable(file, document.place().line, "expected a Kubernetes object, with apiVersion and kind")
    if document.duplicates:
        loaded.warnings.extend(_duplicate_warnings(file, document.duplicates, loaded.manifests[before:]))


def _is_list(value: Json) -> bool:
    kind = value.get("kind")
    return isinstance(kind, str) and kind.endswith("List") and (kind == "List" or "items" in value)


def _items(values: list[Any], place: Callable[[], Place]) -> Iterator[Document]:
    """Of a list that was read in one piece. Its places are worked out once for them all."""
    place = cache(place)
    return (Document(pack(each), partial(_child, place, index)) for index, each in enumerate(values))


def _child(place: Callable[[], Place], key: str | int) -> Place:
    parent = place()
    return (parent.children or {}).get(key, Place(parent.line))


def _duplicate_warnings(file: str, duplicates: Sequence[DuplicateKey], manifests: Sequence[Manifest]) -> Iterator[str]:
    """Other kinds are taken as kubectl takes them. In a pool or a class, the lost value could be a limit."""
    starts = sorted(((each.line(), each) for each in manifests), key=itemgetter(0))
    lines = [line for line, _ in starts]
    ours = {line for line, each in starts if each.group.startswith("karpenter")}
    for line, message in duplicates:
        if not (above := bisect_right(lines, line)) or lines[above - 1] in ours:
            raise Unreadable(file, line, message)
        _, owner = starts[bisect_left(lines, lines[above - 1])]
        yield f"{file}:{line}: {owner.title}: {message}; taking the later, as kubectl does"
