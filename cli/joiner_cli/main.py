"""The `joiner` command. Command modules import the CDK, moto and the AWS SDK only when they run."""

import gc
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from joiner.files.text import BadInput
from joiner_cli import convert, crds, demo, gitops, sandbox, userdata, validate
from joiner_cli.console import Failure, say, show
from joiner_cli.cost.command import cost
from joiner_cli.history.command import history
from joiner_cli.operate import commands as operate
from joiner_cli.operate import sleep_commands
from joiner_cli.plan import command


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (Failure, BadInput) as failure:
            say(f"Error: {failure}")
            raise typer.Exit(1) from failure


app = typer.Typer(cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(command.plan)
app.command()(validate.validate)
app.command()(convert.convert)
app.command()(crds.crds)
app.command()(userdata.userdata)
app.command()(gitops.manifests)
app.command()(operate.status)
app.command()(operate.explain)
app.command()(history)
app.command()(cost)
app.command()(operate.doctor)
app.command()(operate.pause)
app.command()(operate.resume)
app.command()(sleep_commands.sleep)
app.command()(sleep_commands.wake)
app.add_typer(sandbox.app, name="sandbox")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"joiner {version('joiner')}")
        raise typer.Exit


@app.callback()
def joiner(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """A node provisioner for EKS that runs on AWS Lambda and reads Karpenter's manifests."""


def main() -> None:
    # At its usual pace the collector takes an eighth of the time, going through the same modules and pods again.
    gc.set_threshold(50_000, 5, 10)
    app()
