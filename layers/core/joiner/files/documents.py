"""What the readers of YAML and JSON give: packed values, and the line of each."""

import pickle
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple


class Place(NamedTuple):
    """The line on which a value starts, or its key, and the places of what it holds, by key or index."""

    line: int
    children: "dict[str | int, Place] | None" = None


class DuplicateKey(NamedTuple):
    """A key that was given twice. Its later value counts, as it does for kubectl."""

    line: int
    message: str


def pack(value: Any) -> bytes:
    """A fifth of the value's memory. The bytes never leave this process."""
    return pickle.dumps(value)


def unpack(packed: bytes) -> Any:
    return pickle.loads(packed)


class Document(NamedTuple):
    """A value at the top of a file, or an item of a list there."""

    packed: bytes
    place: Callable[[], Place]
    duplicates: Sequence[DuplicateKey] = ()
    # Of the value, if it is a list, or of its key `items`, when they were read one by one. That list is left empty.
    items: "Sequence[Document]" = ()

    @property
    def value(self) -> Any:
        return unpack(self.packed)

    @property
    def size(self) -> int:
        return len(self.packed) + sum(each.size for each in self.items)

    def whole(self) -> "Document":
        """With its items put back."""
        if not self.items:
            return self
        items, bare = [each.whole() for each in self.items], isinstance(self.value, list)

        @cache
        def place() -> Place:
            own = self.place()
            inner: dict[str | int, Place] = {index: each.place() for index, each in enumerate(items)}
            if bare or not own.children:
                return Place(own.line, inner)
            return Place(own.line, own.children | {"items": Place(own.children["items"].line, inner)})

        values = [each.value for each in items]
        duplicates = sorted([*self.duplicates, *(found for each in items for found in each.duplicates)])
        return Document(pack(values if bare else self.value | {"items": values}), place, duplicates)
