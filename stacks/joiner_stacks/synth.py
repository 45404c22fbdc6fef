"""`python -m joiner_stacks.synth OUT.json --settings JSON` writes a template without bundling, for the sandbox."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from joiner_stacks.names import name_for
from joiner_stacks.settings import JoinerSettings, explain

ACCOUNT = "123456789012"
REGION = "us-east-1"


def synthesize(settings: JoinerSettings) -> dict[str, Any]:
    from aws_cdk import App, Environment

    from joiner_stacks.construct import JoinerStack

    with tempfile.TemporaryDirectory() as outdir:
        app = App(outdir=outdir, context={"aws:cdk:bundling-stacks": []}, analytics_reporting=False)
        where = Environment(account=ACCOUNT, region=REGION)
        stack = JoinerStack(app, name_for(settings.cluster_name), settings=settings, env=where)
        app.synth()
        template: dict[str, Any] = json.loads(Path(outdir, stack.template_file).read_text())
    return template


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m joiner_stacks.synth")
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--settings", required=True, help="JoinerSettings as JSON")
    arguments = parser.parse_args()
    try:
        settings = JoinerSettings.model_validate_json(arguments.settings)
    except ValidationError as error:
        sys.exit(explain(error, "settings"))
    arguments.out.write_text(json.dumps(synthesize(settings), indent=1) + "\n")


if __name__ == "__main__":
    main()
