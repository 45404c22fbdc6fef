"""Tells JSON from YAML, as kubectl does: by trying."""

import re

from joiner.files import limits
from joiner.files.documents import Document
from joiner.files.json_reader import NotJson, read_json
from joiner.files.spool import Spool
from joiner.files.text import Unreadable
from joiner.files.yaml_reader import read_yaml


def documents_of(spool: Spool) -> list[Document]:
    """Each document of a YAML stream, or each value of a JSON stream, that is not empty."""
    start = spool.start()
    if not start.lstrip().startswith(("{", "[")):
        return list(read_yaml(spool))
    try:
        return list(read_json(spool))
    except NotJson as error:
        complaint = Unreadable(error.file, error.line, error.message)
    # It may be YAML in flow style. If it is not, JSON's complaint is the more exact.
    meant_as_json = re.match(r'[\s\[]*\{\s*"', start) and not spool.holds(b"\n---")
    if meant_as_json and spool.size > limits.LARGEST_OBJECT:
        # A program wrote it, so it was cut short, and a second reading would take long to say so.
        raise complaint
    try:
        return list(read_yaml(spool))
    except Unreadable:
        if meant_as_json:
            raise complaint from None
        raise


def parse(text: str, file: str) -> list[Document]:
    """With their items in place."""
    return [each.whole() for each in documents_of(Spool(file, [text]))]


def is_json(text: str) -> bool:
    try:
        return bool(list(read_json(Spool("", [text]))))
    except Unreadable:
        return False
