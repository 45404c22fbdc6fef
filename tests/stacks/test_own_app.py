"""The manual's example of the construct in a CDK app of one's own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from joiner_sandbox import toolchain
from tests.support.templates import Template

pytestmark = pytest.mark.slow


def test_the_example_extends_the_roles_queues_table_and_log_group(tmp_path):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    context = json.dumps({"aws:cdk:bundling-stacks": []})
    env = os.environ | {"CDK_OUTDIR": str(tmp_path), "CDK_CONTEXT_JSON": context, "JSII_NODE": str(toolchain.node())}
    # Validation only warns, and takes much of the time.
    env["CDK_VALIDATION"] = "false"

    subprocess.run([sys.executable, "-c", example], env=env, cwd=tmp_path, check=True)

    template = Template(tmp_path / "Platform.template.json")
    granted = json.dumps(template.one("IAM::Policy", "OnCall"))
    assert all(name in granted for name in ("JoinerTable", "JoinerLogs"))
    assert "parameter/ami" in json.dumps(template.one("IAM::Policy", "JoinerSweepRole"))
    assert "JoinerInterruptionQueue" in json.dumps(template.one("CloudWatch::Alarm", "SlowNotices"))
