import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import left_in, working_in

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(tmp_path):
    command = [Path(sys.executable).with_name("joiner"), "demo"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as process:
        yield process
        process.kill()


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"the demo ended before printing {text!r}"


def test_the_demo_scales_up_and_down_and_reads_well_in_a_pipe(demo, tmp_path):
    output, _ = demo.communicate()
    assert demo.returncode == 0, output
    assert "Simulated" in output
    assert re.search(r"0 pending 40 running .* instances +[1-9]\d* .* \$\d+\.\d+/hour", output)
    assert len(re.findall(r"unschedulable pod to the first launch: \d+\.\d+ s", output)) == 2
    assert ", 0 left" in output
    assert "\x1b" not in output
    assert (left_in(tmp_path), list(tmp_path.iterdir())) == ([], [])


@pytest.mark.parametrize("moment", ["Running the install", "10 running"])
def test_ctrl_c_leaves_no_process_and_no_file(demo, tmp_path, moment):
    read_until(demo, moment)
    assert any("etcd" in command for command in working_in(tmp_path))
    demo.send_signal(signal.SIGINT)
    output, _ = demo.communicate()
    assert (demo.returncode, "Traceback" in output) == (130, False), output
    assert (left_in(tmp_path), list(tmp_path.iterdir())) == ([], [])


def test_even_sigkill_leaves_no_process(demo, tmp_path):
    read_until(demo, "Running the install")
    demo.kill()
    demo.wait()
    assert left_in(tmp_path) == []
