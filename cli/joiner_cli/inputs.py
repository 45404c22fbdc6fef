"""The manifests that `-f` names, with the reader's warnings printed."""

from collections.abc import Iterable

from joiner.files.manifests import Manifest, load
from joiner.files.text import BadInput, File, files
from joiner_cli.console import Failure, warn


def read(arguments: Iterable[str]) -> list[Manifest]:
    """Every object, in order, with lists unpacked."""
    try:
        return [manifest for file in files(arguments) for manifest in manifests_in(file)]
    except BadInput as error:
        raise Failure(str(error)) from error


def manifests_in(file: File, text: str | None = None) -> list[Manifest]:
    manifests, warnings = load(file, text)
    for each in warnings:
        warn(each)
    return manifests
