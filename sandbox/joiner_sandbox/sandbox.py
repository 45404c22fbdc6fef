"""The whole of Joiner on one machine, with the means to drive it, look at it and reset it."""

import json
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, TypeVar

from joiner.api.base import Json
from joiner_sandbox.api_proxy import ApiProxy
from joiner_sandbox.creation import create
from joiner_sandbox.deployment import Deployment
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.report import report
from joiner_sandbox.stack import Stack
from joiner_sandbox.synthesis import CLUSTER_NAME, stack_settings

T = TypeVar("T")


class Sandbox(Deployment):
    def freeze(self) -> None:
        """Stops the functions and the shim until `reset`, so that a sandbox that nobody is using costs little."""
        self.stop_shim()
        self.lambdas.halt()

    def reset(self) -> None:
        """As it was after `start`: Joiner is installed, the catalogue is published, and every function is cold."""
        self.freeze()
        self.lambdas.pause()
        self.cloud.reset()
        self.kubelets.reset()
        self.control_plane.use_feature_gates()
        if not self.control_plane.api_server_running:
            self.control_plane.start_api_server()
        self.pod_identity.associate()
        self._baseline.restore()
        # Only now, by when any call that a killed function had already sent has had its effect.
        self.cloud.wipe()
        self.kubelets.reset()
        if self._redeployed:
            self._redeployed = False
            self._use(Stack(self.template, self.cloud.url))
        self._connect_cloud()
        self.storage.restore()
        self._tuned = {}
        self.tune()
        self.lambdas.restart()
        if self.installation.changed:
            self._install()
        self.cloud.calls.clear()
        self.denials.clear()
        self.lambdas.invocations.clear()
        for log in self._logs.iterdir():
            log.write_text("")
        self.sweep_seconds = self._usual_sweep_seconds
        self.lambdas.resume()
        if self._settings.shim:
            self.start_shim()

    def kubectl(self, *args: str | Path, input: str | None = None) -> str:
        return self.control_plane.kubectl(*args, input=input)

    def apply(self, manifests: str | Path | Json | Iterable[Json]) -> None:
        if isinstance(manifests, Path):
            self.kubectl("apply", "--filename", manifests)
            return
        if not isinstance(manifests, str):
            items = [manifests] if isinstance(manifests, dict) else list(manifests)
            if not (items := list(dropwhile(partial(create, self.api), items))):
                return
            # Given a List, kubectl would fetch and parse the whole OpenAPI document.
            manifests = "\n".join(map(json.dumps, items))
        self.kubectl("apply", "--filename", "-", input=manifests)

    def send(self, queue: str, body: str | Json) -> None:
        self.cloud.queues.send(self.storage.queue_name(queue), body if isinstance(body, str) else json.dumps(body))

    def wait_until(self, predicate: Callable[[], T | None], timeout: float = 90, what: str = "") -> T:
        """Returns the predicate's first true value."""
        asked = time.monotonic()
        deadline = asked + timeout
        while not (value := predicate()):
            if (answered := time.monotonic()) > deadline:
                raise TimeoutError(f"Waited {timeout:g} s for {what or 'a condition'}.")
            # Slow answers mean a busy machine, on which asking again takes the time of what is awaited.
            time.sleep(min(max(0.1, 5 * (answered - asked)), 0.4))
            asked = time.monotonic()
        return value

    def logs(self, name: str) -> str:
        """The output of a function, the `shim` or the `sandbox` itself."""
        log = self._logs / f"{name}.log" if name in ("shim", "sandbox") else self.lambdas.log_file(name)
        return log.read_text(errors="replace") if log.exists() else ""

    def report(self, lines: int = 40) -> str:
        return report(self.control_plane, self.cloud, self._logs, lines)

    def tune(self, **tuning: Any) -> None:
        """Changes fields of `Tuning` until `reset`. As after a deployment, every function is then cold."""
        self._tuned = stack_settings(tuning=self._tuned | tuning).tuning
        self.lambdas.set_variables({f"JOINER_{name.upper()}": str(value) for name, value in self._tuned.items()})

    def intercept_kubernetes(self) -> ApiProxy:
        """Until `reset`, EKS gives the address of this proxy as the cluster's. Call it before any node is launched."""
        if self._proxy is None:
            self._proxy = ApiProxy(self.control_plane, lambda token: self.cloud.identify(token, CLUSTER_NAME))
            self._cleanup.callback(self._proxy.close)
        self._proxy.before.clear()
        self._proxy.after.clear()
        self.cloud.cluster.endpoint = self.kubelets.endpoint = self._proxy.url
        self.lambdas.kill()
        return self._proxy

    def set_eks_version(self, version: str) -> None:
        """What EKS reports until `reset`, and so which images aliases name. The control plane stays as it is."""
        self.cloud.cluster.version = version
        self.lambdas.make_cold()

    def interrupt(self, node: str) -> str:
        """Sends a spot warning for a node's instance, and returns the instance's id."""
        for instance in self.cloud.instances():
            if node in (instance.private_dns_name, instance.id):
                self.cloud.interrupt(instance.id)
                return instance.id
        raise SandboxError(f"No running instance is node {node}. `kubectl get nodes` lists them.")
