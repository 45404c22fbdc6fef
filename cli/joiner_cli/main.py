"""The `joiner` command. Command modules import the CDK, moto and the AWS SDK only when they run."""

import typer

from joiner_cli import demo, sandbox

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")


@app.callback()
def joiner() -> None:
    """A node provisioner for EKS that runs on AWS Lambda and reads Karpenter's manifests."""


def main() -> None:
    app()
