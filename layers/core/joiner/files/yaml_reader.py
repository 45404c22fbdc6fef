"""From YAML to documents, with a list's items read one by one.

Values are built from the parser's events. `yaml.load_all` would let a key repeat in silence, expand aliases without
limit and forget the lines. `yaml.compose_all` refuses an anchor that is defined again, which kubectl takes. Both hold a
whole document at once, and `kubectl get -o yaml` prints a cluster as one.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import yaml
from yaml import MappingEndEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent
from yaml.reader import ReaderError

from joiner.files import limits
from joiner.files.documents import Document, DuplicateKey, Place, pack, unpack
from joiner.files.scalars import Scalar, meaning
from joiner.files.spool import Spool
from joiner.files.text import BLOCK, Unreadable

_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_CAUSES = {
    "{{": "render the template first",
    "```": "remove the Markdown fence",
    "\xa0": "there is a no-break space here or on the line above, which YAML does not take for a space",
}

# A scalar's line, or a list of a map's or list's own line and then the `_Lines` of each value in it.
_Lines = Any


def read_yaml(spool: Spool) -> Iterator[Document]:
    """Leaves out empty documents."""
    try:
        yield from _Reader(spool).documents()
    except yaml.MarkedYAMLError as error:
        raise _translated(spool, error) from None
    except ReaderError as error:
        raise spool.control_character(error.position, chr(error.character)) from None


def _scalar(event: Any) -> Scalar:
    typed = event.tag in _TYPED_TAGS if event.tag else not event.style
    return meaning(event.value) if typed else str(event.value)


@lru_cache(maxsize=8)
def _packed_place(value: bytes, lines: bytes) -> Place:
    return _place(unpack(value), unpack(lines))


def _place(value: Any, lines: _Lines) -> Place:
    if isinstance(lines, int):
        return Place(lines)
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return Place(lines[0], {key: _place(child, own) for (key, child), own in zip(children, lines[1:], strict=True)})


class _Reader:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._file, self._first_line = spool, spool.file, spool.first_line
        self._offset = self._objects = self._aliased = self._anchored = 0
        self._anchors: dict[str, tuple[Any, _Lines]] = {}
        # Of the object being read.
        self._began, self._bytes, self._values = spool.first_line, 0, 0
        self._holds_items = False
        self._duplicates: list[DuplicateKey] = []
        self._next: Callable[[], Any] = yaml.CBaseLoader(self).get_event

    def read(self, size: int = BLOCK) -> bytes:
        """For the parser, which would gather a scalar of any length before it gave an event."""
        if self._bytes > limits.LARGEST_OBJECT:
            raise self._beyond(limits.TOO_LARGE)
        data = self._spool.read(self._offset, size)
        self._offset += len(data)
        self._bytes += len(data)
        return data

    def documents(self) -> Iterator[Document]:
        while event := self._next():
            line = event.start_mark.line + self._first_line
            if type(event) is yaml.DocumentStartEvent:
                self._began = line
                document = self._document(self._next(), 0)
                self._anchors, self._bytes, self._values, self._holds_items = {}, 0, 0, False
                if document:
                    yield document

    def _document(self, event: Any, depth: int) -> Document | None:
        line = self._began = event.start_mark.line + self._first_line
        self._objects += 1
        if self._objects > limits.MOST_OBJECTS:
            raise Unreadable(self._file, line, limits.TOO_MANY_OBJECTS)
        outer, self._duplicates = self._duplicates, []
        items: list[Document] = []
        value, lines = self._value(event, depth, line, items)
        duplicates, self._duplicates = tuple(self._duplicates), outer
        if value is None and not depth:
            return None
        packed = pack(value)
        return Document(packed, partial(_packed_place, packed, pack(lines)), duplicates, items or ())

    def _value(self, event: Any, depth: int, line: int, items: list[Document] | None = None) -> tuple[Any, _Lines]:
        """Given `items`, those of this list, or of this map's key `items`, go there instead."""
        kind = type(event)
        built: tuple[Any, _Lines]
        if kind is ScalarEvent:
            built = _scalar(event), line
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                message = f"*{event.anchor} names no anchor above it in this document; put it in quotes if it is text"
                raise Unreadable(self._file, event.start_mark.line + self._first_line, message)
            value, lines = self._anchors[event.anchor]
            self._charge(value, depth, event.start_mark.line + self._first_line)
            return value, line if isinstance(lines, int) else [line, *lines[1:]]
        elif depth >= limits.DEEPEST:
            raise Unreadable(self._file, event.start_mark.line + self._first_line, limits.TOO_DEEP)
        elif kind is not SequenceStartEvent:
            built = self._mapping(line, depth + 1, None if event.anchor else items)
        elif items is None or event.anchor:
            built = self._list(line, depth + 1)
        else:
            items += self._items(depth + 1)
            built = [], [line]
        if event.anchor:
            self._anchors[event.anchor] = built
            self._anchored += 1
        return built

    def _items(self, depth: int) -> Iterator[Document]:
        began, spent = self._began, (self._bytes, self._values, self._anchored)
        while type(event := self._next()) is not SequenceEndEvent:
            if item := self._document(event, depth):
                yield item
            # An item with an anchor stays in memory, so it counts towards the size of those that follow.
            if self._anchored == spent[2]:
                self._bytes, self._values, _ = spent
            else:
                self._holds_items = True
            spent = self._bytes, self._values, self._anchored
        self._began = began

    def _list(self, line: int, depth: int) -> tuple[list[Any], _Lines]:
        values, lines = [], [line]
        while type(event := self._next()) is not SequenceEndEvent:
            self._values += 1
            if self._values > limits.MOST_VALUES:
                raise self._beyond(limits.TOO_MANY_VALUES)
            value, own = self._value(event, depth, event.start_mark.line + self._first_line)
            values.append(value)
            lines.append(own)
        return values, lines

    def _mapping(self, line: int, depth: int, items: list[Document] | None) -> tuple[dict[str, Any], _Lines]:
        values: dict[str, Any] = {}
        lines: dict[str, _Lines] = {}
        own: dict[str, int] = {}
        following, first_line = self._next, self._first_line
        while type(event := following()) is not MappingEndEvent:
            self._values += 1
            if self._values > limits.MOST_VALUES:
                raise self._beyond(limits.TOO_MANY_VALUES)
            at = event.start_mark.line + first_line
            # Nearly every event is a scalar with no anchor or tag, and a call for each would be a third of the time.
            if type(event) is ScalarEvent and not (event.anchor or event.tag):
                key = event.value if event.style else meaning(event.value)
            else:
                key = self._value(event, depth, at)[0]
            if type(key) is not str:
                key = self._key(key, at)
            if key in own:
                self._repeated(key, at, own, depth)
            inner = following()
            if items is not None and key == "items":
                items.clear()
                value, where = self._value(inner, depth, at, items if type(inner) is SequenceStartEvent else None)
            elif type(inner) is ScalarEvent and not (inner.anchor or inner.tag):
                value, where = inner.value if inner.style else meaning(inner.value), at
            else:
                value, where = self._value(inner, depth, at)
            if key == "<<" and not getattr(event, "style", None):
                for name, merged, origin in self._merged(value, where, at):
                    if name not in own:
                        values[name], lines[name] = merged, origin
            else:
                values[key], lines[key], own[key] = value, where, at
        return values, [line, *lines.values()]

    def _beyond(self, limit: str) -> Unreadable:
        held = ", counting the items above it that have anchors" if self._holds_items else ""
        return Unreadable(self._file, self._began, limit + held)

    def _repeated(self, key: str, line: int, own: dict[str, int], depth: int) -> None:
        message = f"duplicate key {key}, first used on line {own[key]}"
        # Two objects that have run together, of which the first would be lost.
        if key in ("apiVersion", "kind") and (depth == 1 or "metadata" in own):
            missing = "---" if depth == 1 else "-"
            raise Unreadable(self._file, line, f"{message}; is a {missing} missing between two objects?")
        self._duplicates.append(DuplicateKey(line, message))

    def _key(self, key: Any, line: int) -> str:
        if key is None or isinstance(key, dict | list):
            advice = "; render the template first" if "{{" in self._spool.line(line) else ""
            raise Unreadable(self._file, line, f"a key must be text{advice}")
        return json.dumps(key)

    def _merged(self, value: Any, lines: _Lines, line: int) -> Iterator[tuple[str, Any, _Lines]]:
        """In the order in which to apply them: the first map in a list has the last word."""
        maps = list(zip(value, lines[1:], strict=True)) if isinstance(value, list) else [(value, lines)]
        for each, origins in reversed(maps):
            if not isinstance(each, dict):
                raise Unreadable(self._file, line, "<< needs a map, or a list of maps")
            yield from zip(each, each.values(), origins[1:], strict=True)

    def _charge(self, value: Any, depth: int, line: int) -> None:
        """An alias costs nothing here, but whatever walks the document later pays for all that it stands for."""
        self._aliased += 1 + len(value) // 100 if isinstance(value, str) else 1
        if self._aliased > limits.MOST_ALIASED_VALUES:
            raise Unreadable(self._file, line, limits.TOO_MANY_ALIASED)
        if isinstance(value, (dict, list)):
            if depth >= limits.DEEPEST:
                raise Unreadable(self._file, line, limits.TOO_DEEP)
            for child in (*value, *value.values()) if isinstance(value, dict) else value:
                self._charge(child, depth + 1, line)


def _translated(spool: Spool, error: yaml.MarkedYAMLError) -> Unreadable:
    file, first_line = spool.file, spool.first_line
    line = (error.problem_mark.line if error.problem_mark else 0) + first_line
    began = error.context_mark.line + first_line if error.context_mark else line
    if re.match(r"[ -]*\t", spool.line(line)):
        return Unreadable(file, line, "is indented with a tab; YAML needs spaces")
    if re.match(r"\s*/[/*]", spool.start()):
        return Unreadable(file, None, "starts with a // or /* comment, which neither JSON nor YAML allows")
    if "nesting depth" in (error.problem or ""):
        return Unreadable(file, line, limits.TOO_DEEP)
    message = f"invalid YAML: {error.problem}"
    if began != line:
        message += f" ({error.context} that starts on line {began})"
    near = "".join(spool.line(number) for number in {began, max(line - 1, first_line), line})
    message += next((f"; {advice}" for sign, advice in _CAUSES.items() if sign in near), "")
    return Unreadable(file, min(line, spool.last_line()), message)
