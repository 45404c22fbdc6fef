"""A file's text as UTF-8, in memory or, if it is long, in a temporary file.

It is copied before it is parsed, so that endless input is refused at the speed of copying, and so that a line of
standard input can be read again for a message.
"""

import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

from joiner.files.text import BLOCK, Unreadable

_MOST_IN_MEMORY = 8 * 2**20
# Neither JSON nor YAML allows any other byte.
_ALLOWED = b"\t\n\r" + bytes(range(0x20, 0x100))


class Spool:
    def __init__(self, file: str, pieces: Iterable[str], first_line: int = 1) -> None:
        self.file, self.first_line, self.size = file, first_line, 0
        self._stored = SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115 - it lasts as long as the manifests do
        weakref.finalize(self, self._stored.close)
        for piece in pieces:
            data = piece.encode()
            try:
                self._stored.write(data)
                self._stored.flush()
            except OSError as error:
                reason = (error.strerror or str(error)).lower()
                raise Unreadable(file, None, f"cannot be copied to a temporary file: {reason}; set TMPDIR") from None
            if others := data.translate(None, _ALLOWED):
                raise self.control_character(self.size + data.index(others[0]), chr(others[0]))
            self.size += len(data)

    def read(self, offset: int, size: int) -> bytes:
        self._stored.seek(offset)
        return self._stored.read(size)

    def blocks(self, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        return (self.read(offset, min(BLOCK, end - offset)) for offset in range(0, end, BLOCK))

    def start(self) -> str:
        """The first block that is not blank."""
        return next((each for each in self.blocks() if each.strip()), b"").decode(errors="ignore")

    def holds(self, wanted: bytes) -> bool:
        return any(wanted in self.read(offset, BLOCK + len(wanted)) for offset in range(0, self.size, BLOCK))

    def line(self, number: int) -> str:
        """No more than a block of it, and nothing beyond the end."""
        offset, above = 0, number - self.first_line
        for block in self.blocks():
            if (ends := block.count(b"\n")) >= above:
                offset += len(block) - len(block.split(b"\n", above)[-1])
                break
            offset, above = offset + len(block), above - ends
        return self.read(offset, BLOCK).partition(b"\n")[0].decode(errors="ignore")

    def last_line(self) -> int:
        """That is not blank."""
        offset = max(self.size - BLOCK, 0)
        return self._line_at(offset + len(self.read(offset, BLOCK).rstrip()))

    def control_character(self, offset: int, character: str) -> Unreadable:
        message = f"holds the control character {character!a}, so it is not a manifest"
        return Unreadable(self.file, self._line_at(offset), message)

    def _line_at(self, offset: int) -> int:
        return self.first_line + sum(each.count(b"\n") for each in self.blocks(offset))
