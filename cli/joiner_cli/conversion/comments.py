"""Lifting comments off a document by their lines, and putting them back on the rewritten one.

A round-tripping parser ties a comment to the value before it, so moving a field would take the next field's along.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from joiner.files import scalars
from joiner.files.documents import Place
from joiner.files.manifests import Manifest
from joiner.files.syntax import parse
from joiner_cli.conversion.draft import Draft, Mark, Steps, path_of, unshared

_HASH = re.compile(r"(?<!\S)#")
_NOT_FOR_BLOCKS = re.compile(r"[^\t\n\x20-\x7e\xa0-\u2027\u202a-\ud7ff\ue000-\ufefe\U00010000-\U0010fffd]|^\s")
# Beyond the end of any document, so that it is printed last.
END: Steps = ("",)


def drafts_of(manifests: Sequence[Manifest], text: str, first_line: int) -> list[Draft]:
    """For the objects of one document. A comment belongs to the field on its line, or else to the next."""
    drafts = []
    by_line: dict[int, Mark] = {}
    for each in manifests:
        draft = Draft(each, unshared(each.data), {})
        for steps, line in _lines(each.place()):
            origin = ": ".join(filter(None, (f"{each.file}:{line}", each.title, path_of(steps))))
            draft.marks[steps] = Mark(origin)
            by_line.setdefault(line, draft.marks[steps])
        drafts.append(draft)
    lines = sorted(by_line)
    for offset, comment, alone in _comments(text):
        line = first_line + offset
        if not alone and line in by_line:
            by_line[line].beside.append(comment)
        elif (index := bisect_left(lines, line)) < len(lines):
            by_line[lines[index]].above.append(comment)
        else:
            drafts[-1].marks.setdefault(END, Mark("")).above.append(comment)
    return drafts


def _lines(place: Place, steps: Steps = ()) -> Iterator[tuple[Steps, int]]:
    yield steps, place.line
    for key, child in (place.children or {}).items():
        yield from _lines(child, (*steps, key))


def _comments(text: str) -> Iterator[tuple[int, str, bool]]:
    """The line from 0, the text, and whether it has the line to itself."""
    if "#" not in text:
        return
    lines = re.split("[\n\x85\u2028\u2029]", text)
    quoted: dict[int, list[range]] = defaultdict(list)
    for token in yaml.scan(text, yaml.CBaseLoader):
        if isinstance(token, yaml.ScalarToken):
            start, end = token.start_mark, token.end_mark
            # The header of a block may have a comment.
            for line in range(start.line + (token.style in ("|", ">")), end.line + 1):
                first, last = start.column if line == start.line else 0, end.column if line == end.line else len(text)
                quoted[line].append(range(first, last))
    for number, written in enumerate(lines):
        for found in _HASH.finditer(written):
            if not any(found.start() in span for span in quoted[number]):
                yield number, written[found.start() :].rstrip(), not written[: found.start()].strip()
                break


class _Flow(list[Any]):
    """A list to write on one line."""


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def choose_scalar_style(self) -> str:
        event: Any = self.event
        # PyYAML would quote a whole script for one tab or trailing space.
        in_block = not self.flow_level and not self.simple_key_context
        if in_block and "\n" in event.value and not _NOT_FOR_BLOCKS.search(event.value):
            return "|"
        reinterpreted = event.tag.endswith(":str") and scalars.meaning(event.value) != event.value
        style: str = super().choose_scalar_style()
        return '"' if reinterpreted or style == "'" else style


_Dumper.add_representer(_Flow, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, True))


def render(draft: Draft) -> str:
    commented = {steps: mark for steps, mark in draft.marks.items() if mark.above or mark.beside}
    data = _styled(draft.data, (), {steps[:-1] for steps in commented})
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    if not commented:
        return text
    lines = text.removesuffix("\n").split("\n")
    numbers = dict(_lines(parse(text, draft.source.file)[0].place()))
    above: dict[int, list[str]] = defaultdict(list)
    for steps, mark in commented.items():
        if steps != END:
            nearest = next(steps[:size] for size in range(len(steps), -1, -1) if steps[:size] in numbers)
            index = numbers[nearest] - 1
            above[index] += mark.above + (mark.beside if nearest != steps else [])
            lines[index] = " ".join([lines[index], *(mark.beside if nearest == steps else ())])
    written = []
    for index, line in enumerate(lines):
        indent = line[: len(line) - len(line.lstrip(" "))]
        written += [*(indent + comment for comment in above[index]), line]
    return "\n".join([*written, *commented.get(END, Mark("")).above, ""])


def _styled(value: Any, steps: Steps, with_comments: set[Steps]) -> Any:
    if isinstance(value, dict):
        return {key: _styled(child, (*steps, key), with_comments) for key, child in value.items()}
    if not isinstance(value, list):
        return value
    if steps not in with_comments and all(isinstance(each, str) and len(each) < 40 for each in value):
        return _Flow(value)
    return [_styled(child, (*steps, index), with_comments) for index, child in enumerate(value)]
