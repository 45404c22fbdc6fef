"""A new sandbox, as `joiner sandbox up --boot-seconds N` starts it, with the real kube-scheduler."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from joiner.api.base import Json
from joiner.api.k8s.pod import Pod
from joiner.catalog.catalog import bundled
from joiner_sandbox.code import INSTALLED
from joiner_sandbox.code import bundled as bundled_code
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.sandbox import Sandbox
from tests.support import admission
from tests.support.releases import FIRST_RELEASE, checkout
from tests.support.shared import SHARED

_GRANTED_EVICTIONS = re.compile(r'^apiserver_request_total\{code="20[01]".*,subresource="eviction".* (\d+)$', re.M)


class OnTheSandbox:
    time, sleep = staticmethod(time.monotonic), staticmethod(time.sleep)

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def apply(self, manifests: Sequence[Json]) -> None:
        if manifests:
            self._sandbox.apply(manifests)

    def evictions(self) -> int:
        """By the API server's own count."""
        return sum(map(int, _GRANTED_EVICTIONS.findall(self._sandbox.kubectl("get", "--raw", "/metrics"))))

    def fleet(self) -> dict[str, float]:
        alive = (each for each in self._sandbox.cloud.instances() if each.state in ("pending", "running"))
        return {each.id: bundled().on_demand[each.instance_type] for each in alive}

    def pods(self) -> dict[str, bool]:
        return {pod.metadata.uid: pod.ready for pod in self._sandbox.kube.list(Pod) if pod.is_workload}

    def evictable(self) -> set[str]:
        return {pod.metadata.uid for pod in self._sandbox.kube.list(Pod) if not (pod.is_daemon or pod.deleting)}

    def reference_tide(self, workload: Path) -> Json:
        """Runs the script that measured Karpenter, which knows the sandbox only by kubectl and EC2's API."""
        plane = self._sandbox.control_plane
        reach = {"KUBECONFIG": str(plane.kubeconfig), "PATH": f"{plane.bin}{os.pathsep}{os.environ['PATH']}"}
        environment = child_environment(self._sandbox.cloud.credentials("admin") | reach)
        command = [sys.executable, str(SHARED / "bench/tide.py"), str(workload)]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def _sandbox(directory: Path, tuning: Json, steering: str, *, release: bool) -> Sandbox:
    code = bundled_code(checkout(FIRST_RELEASE, directory / "release"), directory / "bundle") if release else INSTALLED
    return Sandbox(directory / "sandbox", tuning=tuning, steering=steering != "off", code=code)


@contextmanager
def started(
    boot_seconds: float, tuning: Json, steering: str, log: Path | None, *, release: bool
) -> Iterator[OnTheSandbox]:
    with (
        tempfile.TemporaryDirectory() as directory,
        _sandbox(Path(directory), tuning, steering, release=release) as sandbox,
    ):
        sandbox.kubelets.be_realistic(boot_seconds)
        if steering == "refused":
            sandbox.apply(admission.policy("no-pod-patches", admission.rule("UPDATE", "pods")))
        try:
            yield OnTheSandbox(sandbox)
        finally:
            if log:
                log.write_text("".join(map(sandbox.logs, ("provision", "lifecycle", "sweep"))))
