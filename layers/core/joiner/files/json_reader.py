"""From JSON to documents. `json` decodes each value that is short; a long list is stepped through, item by item."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from joiner.files import limits, scalars
from joiner.files.documents import Document, DuplicateKey, Place, pack
from joiner.files.spool import Spool
from joiner.files.text import BLOCK, Unreadable
from joiner.files.yaml_reader import read_yaml

_SPACE = re.compile(r"\s*")
# A number, a word or an escape that ends this near the end of what has been read may go on beyond it.
_MARGIN = 32


class NotJson(Unreadable):
    """It may yet be YAML."""


class _HasDuplicateKey(ValueError):
    pass


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise _HasDuplicateKey
    return found


_STRICT = json.JSONDecoder(object_pairs_hook=_distinct, parse_float=scalars.number, parse_constant=str)
_LENIENT = json.JSONDecoder(parse_float=scalars.number, parse_constant=str)


def read_json(spool: Spool) -> Iterator[Document]:
    """Each value of a stream, but for nulls."""
    reader = _Reader(spool)
    while reader.peek():
        if (document := reader.document(0)).value is not None:
            yield document


class _Reader:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._file = spool, spool.file
        self._blocks = codecs.iterdecode(spool.blocks(), "utf-8")
        self._window, self._index, self._ended = "", 0, False
        # Of `_index` in the spool.
        self._offset, self._line = 0, spool.first_line
        self._objects = 0

    def peek(self) -> str:
        """Skips white space. Empty at the end."""
        while True:
            self._fill(1)
            space = _SPACE.match(self._window, self._index)
            self._skip_to(space.end() if space else self._index)
            if self._index < len(self._window) or self._ended:
                return self._window[self._index : self._index + 1]

    def document(self, depth: int) -> Document:
        self._objects += 1
        if self._objects > limits.MOST_OBJECTS:
            raise Unreadable(self._file, self._line, limits.TOO_MANY_OBJECTS)
        if depth >= limits.DEEPEST:
            raise Unreadable(self._file, self._line, limits.TOO_DEEP)
        first, line = self.peek(), self._line
        if first not in ("{", "["):
            return self._whole(depth, line)
        if short := self._within(BLOCK, depth):
            return short
        if first == "{":
            return self._object(depth + 1)
        return Document(pack([]), partial(Place, line), items=self._items(depth + 1))

    def _items(self, depth: int) -> list[Document]:
        return [self.document(depth) for _ in self._parts("]")]

    def _object(self, depth: int) -> Document:
        line, size = self._line, 0
        members: dict[str, tuple[int, Document]] = {}
        items: list[Document] = []
        duplicates: list[DuplicateKey] = []
        for count, _ in enumerate(self._parts("}")):
            if self.peek() != '"':
                raise self._invalid("expecting property name enclosed in double quotes")
            at, offset, key = self._line, self._offset, self._whole(depth, line).value
            self._expect(":")
            if key in members:
                duplicates.append(DuplicateKey(at, f"duplicate key {key}, first used on line {members[key][0]}"))
                if key in ("apiVersion", "kind"):
                    raise Unreadable(self._file, *duplicates[-1])
            if self.peek() == "[" and key == "items":
                member, items = Document(pack([]), partial(Place, at)), self._items(depth + 1)
            else:
                member, items = self._whole(depth, line), [] if key == "items" else items
                size += self._offset - offset
            if size > limits.LARGEST_OBJECT:
                raise Unreadable(self._file, line, limits.TOO_LARGE)
            if count >= limits.MOST_VALUES:
                raise Unreadable(self._file, line, limits.TOO_MANY_VALUES)
            members[key] = at, member
            duplicates += member.duplicates
        value = {key: member.value for key, (_, member) in members.items()}
        places = {key: (at, member.place) for key, (at, member) in members.items()}

        def place() -> Place:
            return Place(line, {key: Place(at, own().children) for key, (at, own) in places.items()})

        return Document(pack(value), place, duplicates, items)

    def _parts(self, closing: str) -> Iterator[None]:
        """From an opening bracket, stops at each member or item."""
        self._skip_to(self._index + 1)
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self._expect(",")
                yield
        self._skip_to(self._index + 1)

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._invalid(f"expecting '{mark}' delimiter")
        self._skip_to(self._index + 1)

    def _whole(self, depth: int, began: int) -> Document:
        size = BLOCK
        while not (found := self._within(size, depth)):
            if size >= limits.LARGEST_OBJECT:
                raise Unreadable(self._file, began, limits.TOO_LARGE)
            size *= 2
        return found

    def _within(self, size: int, depth: int) -> Document | None:
        """The next value, if it ends in the window once that has `size` characters ahead."""
        self._fill(size)
        repeats, safe = False, len(self._window) + 1 if self._ended else len(self._window) - _MARGIN
        try:
            try:
                value, end = _STRICT.raw_decode(self._window, self._index)
            except _HasDuplicateKey:
                repeats, (value, end) = True, _LENIENT.raw_decode(self._window, self._index)
        except json.JSONDecodeError as error:
            if not self._ended and (error.pos >= safe or error.msg.startswith("Unterminated")):
                return None
            self._skip_to(error.pos)
            raise self._invalid(error.msg.lower()) from None
        except RecursionError:
            raise Unreadable(self._file, self._line, limits.TOO_DEEP) from None
        except ValueError:
            raise self._invalid("a number has too many digits") from None
        if end >= safe:
            return None
        offset, line = self._offset, self._line
        self._skip_to(end)
        where = self._spool, offset, self._offset - offset, line
        if excess := _excess(value, limits.DEEPEST - depth):
            if excess == limits.TOO_DEEP:
                # It knows on which line.
                _as_yaml(*where)
            raise Unreadable(self._file, line, excess)
        # Most runs report nothing, so lines are found only when one is asked for.
        return Document(pack(value), partial(_place, *where), _as_yaml(*where).duplicates if repeats else ())

    def _fill(self, size: int) -> None:
        if (ahead := len(self._window) - self._index) >= size or self._ended:
            return
        pieces = [self._window[self._index :]]
        while ahead < size and not self._ended:
            pieces.append(next(self._blocks, ""))
            ahead, self._ended = ahead + len(pieces[-1]), not pieces[-1]
        self._window, self._index = "".join(pieces), 0

    def _skip_to(self, index: int) -> None:
        passed, self._index = self._window[self._index : index], index
        self._offset += len(passed.encode())
        self._line += passed.count("\n")

    def _invalid(self, problem: str) -> NotJson:
        return NotJson(self._file, self._line, f"invalid JSON: {problem}")


def _excess(value: Any, depth: int) -> str | None:
    level, values = [value] if isinstance(value, dict | list) else [], 0
    while level and depth > 0:
        if (values := values + sum(map(len, level))) > limits.MOST_VALUES:
            return limits.TOO_MANY_VALUES
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level, depth = [child for children in inner for child in children if isinstance(child, (dict, list))], depth - 1
    return limits.TOO_DEEP if level else None


def _as_yaml(spool: Spool, offset: int, size: int, line: int) -> Document:
    """JSON is YAML but for escaped surrogates and a few characters. Replacing them moves no line."""
    text = re.sub(r"\\u[dD][89a-fA-F]|[\x7f-\x9f\u2028\u2029\ufffe\uffff]", "_", spool.read(offset, size).decode())
    return next(read_yaml(Spool(spool.file, [text], line)), Document(pack(None), partial(Place, line))).whole()


@lru_cache(maxsize=8)
def _place(spool: Spool, offset: int, size: int, line: int) -> Place:
    try:
        return _as_yaml(spool, offset, size, line).place()
    except Unreadable:
        return Place(line)
