"""Run as a program: app.py's stacks under cdk-nag's AWS Solutions rules. Any unacknowledged finding fails it."""

import os
import runpy
from pathlib import Path

from aws_cdk import App, Validations
from cdk_nag import AwsSolutionsChecks

if __name__ == "__main__":
    app = App(outdir=os.environ["CDK_OUTDIR"])
    runpy.run_path(str(Path(__file__).parents[2] / "app.py"))["add_stacks"](app)
    Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    app.synth()
