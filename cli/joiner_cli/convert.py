"""`joiner convert`."""

from typing import Annotated

import typer

from joiner_cli.console import Files, warn


def convert(
    files: Files,
    role: Annotated[
        str | None, typer.Option(metavar="NAME", help="The nodes' IAM role, for classes that name no role or profile.")
    ] = None,
) -> None:
    """Print Karpenter's v1alpha5 or v1beta1 manifests as v1, keeping their behaviour and comments."""
    from joiner_cli.conversion import stream

    converted = stream.convert(files, role)
    for note in converted.notes:
        warn(note)
    # As bytes, since a manifest is UTF-8 whatever the terminal's encoding.
    typer.echo(converted.text.encode(), nl=False)
