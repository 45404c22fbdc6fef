"""`joiner manifests`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from joiner_cli.console import Failure


def manifests(
    cluster: Annotated[str | None, typer.Option(help="Which cluster, if the file lists several.")] = None,
    account: Annotated[str | None, typer.Option(help="Which account, for clusters that share a name.")] = None,
    region: Annotated[str | None, typer.Option(help="Which region, for clusters that share a name.")] = None,
    settings: Annotated[Path, typer.Option(help="The file with the stack's settings.")] = Path("cdk.json"),
) -> None:
    """Print the CRDs, RBAC and shim, for a stack deployed with install set to false."""
    import yaml

    from joiner_stacks.gitops import manifests_for
    from joiner_stacks.settings import BadSettings, read_clusters

    try:
        listed = read_clusters(_context(settings))
        chosen = [
            each
            for each in listed
            if cluster in (None, each.cluster_name)
            and account in (None, each.account)
            and region in (None, each.region)
        ]
        if len(chosen) != 1:
            names = ", ".join("/".join(filter(None, (each.account, each.region, each.cluster_name))) for each in listed)
            raise BadSettings(f"choose one of {names} with --cluster, --account or --region")
        # Through JSON, so that no YAML anchor stands for a value that is used twice.
        objects = json.loads(json.dumps(manifests_for(chosen[0])))
    except BadSettings as error:
        raise Failure(f"{settings}: {error}") from error
    typer.echo(yaml.safe_dump_all(objects, sort_keys=False, width=120), nl=False)


def _context(settings: Path) -> object:
    try:
        return json.loads(settings.read_text(encoding="utf-8")).get("context", {}).get("joiner")
    except OSError as error:
        raise Failure(f"{settings}: {error.strerror}") from error
    except (ValueError, AttributeError) as error:
        raise Failure(f"{settings}: not JSON in the form of cdk.json: {error}") from error
