"""The options of every source side by side, so that one integer can say where a pod may go."""

from collections.abc import Callable, Iterator, Sequence

from joiner.scheduling.needs import Daemon, Terms
from joiner.scheduling.sources import Source


class Market:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self._offsets: dict[Source, int] = {}
        width = 0
        for source in sources:
            self._offsets[source] = width
            width += len(source.table.options)
        self.everything = (1 << width) - 1
        self._domains: dict[str, dict[str | None, int]] = {}

    def where(self, select: Callable[[Source], int]) -> int:
        return sum(select(source) << offset for source, offset in self._offsets.items())

    def within(self, source: Source, mask: int) -> int:
        """The part of a mask that is one source's, in terms of its own table."""
        return mask >> self._offsets[source] & source.table.everything

    def parts(self, mask: int) -> Iterator[tuple[Source, int]]:
        return ((source, own) for source in self.sources if (own := self.within(source, mask)))

    def matching(self, terms: Terms) -> int:
        return self.where(lambda source: source.matching(terms))

    def running(self, daemon: Daemon) -> int:
        return self.where(lambda source: source.daemons.get(daemon, 0))

    def domains(self, key: str) -> dict[str | None, int]:
        """The options that give a label each of its values."""
        if key not in self._domains:
            found = self._domains[key] = {}
            for source, offset in self._offsets.items():
                for value, mask in source.values(key).items():
                    found[value] = found.get(value, 0) | mask << offset
        return self._domains[key]
