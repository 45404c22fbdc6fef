"""From the names of files and folders to text."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

# Kubernetes supports 150,000 pods, which kubectl prints as about 2 GB and 50 million lines of JSON.
LARGEST_FILE = 4 * 2**30
MOST_LINES = 100_000_000
LARGEST_TEXT = 64 * 2**20
BLOCK = 2**18
_SPLIT = "split it into several files"
_SUFFIXES = (".yaml", ".yml", ".json")
_STDIN = "<stdin>"


class BadInput(Exception):
    """A fault in what the user gave. The message says where it is, and is fit to show as it stands."""


class Unreadable(BadInput):
    def __init__(self, file: str, line: int | None, message: str) -> None:
        super().__init__(f"{file}:{line}: {message}" if line else f"{file}: {message}")
        self.file, self.line, self.message = file, line, message


@dataclass(frozen=True)
class File:
    name: str
    # False for a file that was found in a folder, and so may be something other than a manifest.
    named: bool = True

    @property
    def is_stdin(self) -> bool:
        return self.name == _STDIN

    def text(self) -> str:
        """For what must be held whole."""
        return "".join(self.pieces(LARGEST_TEXT))

    def pieces(self, largest: int = LARGEST_FILE) -> Iterator[str]:
        """Decoded, with plain line feeds and no byte order marks."""
        blocks = self._blocks(largest)
        first = next(blocks, b"")
        encoding = json.detect_encoding(first).removesuffix("-sig")
        # A line feed is put before the first line, so that its mark goes as those of files joined with `cat` do.
        held, start, line = "\n", 1, 0
        try:
            for decoded in codecs.iterdecode(chain([first], blocks), encoding):
                text = held + decoded
                # The next block may go on with this line's end.
                end = len(text.removesuffix("\n").removesuffix("\r").removesuffix("\r"))
                piece, held = _plain(text[:end]), text[end:]
                if (line := line + piece.count("\n")) > MOST_LINES:
                    raise Unreadable(self.name, None, f"has more than {MOST_LINES:,} lines; {_SPLIT}")
                if piece:
                    yield piece[start:]
                    start = 0
        except UnicodeDecodeError as error:
            line += _plain(held + error.object[: error.start].decode(error.encoding, "replace")).count("\n")
            raise Unreadable(self.name, line, f"is not {encoding.upper()} text; save it as UTF-8") from None
        yield _plain(held)[start:]

    def _blocks(self, largest: int) -> Iterator[bytes]:
        limit = f"{largest >> 30} GiB" if largest >> 30 else f"{largest >> 20} MiB"
        too_large = Unreadable(self.name, None, f"is larger than {limit}; {_SPLIT}")
        try:
            if not self.is_stdin and Path(self.name).stat().st_size > largest:
                raise too_large
            with self._open() as stream:
                while block := stream.read(BLOCK):
                    if (largest := largest - len(block)) < 0:
                        raise too_large
                    yield block
                    if len(block) < BLOCK:
                        # Another read would have a terminal wait for a second Ctrl-D.
                        return
        except OSError as error:
            raise Unreadable(self.name, None, (error.strerror or str(error)).lower()) from None

    def _open(self) -> AbstractContextManager[BinaryIO]:
        if self.is_stdin:
            return nullcontext(sys.stdin.buffer if sys.stdin else io.BytesIO())
        return Path(self.name).open("rb")


def _plain(text: str) -> str:
    if "\r" in text:
        text = re.sub(r"\r\r?\n?", "\n", text)
    return text.replace("\n\ufeff", "\n")


def files(arguments: Iterable[str]) -> list[File]:
    """In the order given, a folder's by name. A file that is reached twice is listed once."""
    found: dict[str, File] = {}
    for argument in arguments:
        if argument == "-":
            listed = [File(_STDIN)]
        elif not argument:
            raise BadInput("-f was given an empty name")
        elif re.match(r"https?://", argument):
            raise Unreadable(argument, None, "is not a file; download it first, or pipe it to -f -")
        elif not os.path.isdir(argument):  # noqa: PTH112 - Path.is_dir raises where the name is too long or forbidden
            listed = [File(argument)]
        elif not (listed := [File(str(path), named=False) for path in _walk(Path(argument))]):
            raise Unreadable(argument, None, "holds no .yaml, .yml or .json file")
        for file in listed:
            key = os.path.realpath(file.name)
            if key not in found or file.named:
                found[key] = file
    return list(found.values())


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    try:
        for path in sorted(each for each in folder.iterdir() if not each.name.startswith(".")):
            if path.is_dir():
                yield from _walk(path, above | {real})
            elif path.suffix.lower() in _SUFFIXES and not path.is_fifo():
                yield path
    except OSError as error:
        raise Unreadable(str(folder), None, (error.strerror or str(error)).lower()) from None
