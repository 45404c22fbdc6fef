"""Starts the cluster, AWS, Lambda and nodes, and deploys Joiner on them as the stack's template says."""

import base64
import json
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from joiner.kube.client import connect_kubeconfig
from joiner_sandbox import KUBERNETES_VERSION
from joiner_sandbox.access import Authenticator
from joiner_sandbox.api_client import ApiClient
from joiner_sandbox.api_proxy import ApiProxy
from joiner_sandbox.aws.cloud import Cloud
from joiner_sandbox.baseline import Baseline
from joiner_sandbox.code import INSTALLED, Code
from joiner_sandbox.control_plane import ControlPlane
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.forks import Fork, Forks
from joiner_sandbox.iam.authorizer import Authorizer
from joiner_sandbox.isolation import isolate_this_process
from joiner_sandbox.lambdas.custom_resource import Installation
from joiner_sandbox.lambdas.pollers import Poller
from joiner_sandbox.lambdas.rules import Schedule, forward
from joiner_sandbox.lambdas.service import Lambdas, functions_of
from joiner_sandbox.loopback import Server
from joiner_sandbox.nodes.kubelets import Kubelets
from joiner_sandbox.nodes.machine import Cluster
from joiner_sandbox.nodes.zonal_shift import cordon_shifted_zones
from joiner_sandbox.pod_identity import PodIdentity
from joiner_sandbox.processes import ProcessGroup, free_ports, tail
from joiner_sandbox.shim import spawn_shim
from joiner_sandbox.stack import ACCESS_ENTRY, FUNCTION, INSTALLATION, MAPPING, POD_IDENTITY, RULE, Stack, name_in
from joiner_sandbox.storage import Storage
from joiner_sandbox.synthesis import CLUSTER_NAME, Synthesis, stack_settings


class Deployment:
    """One at a time in a process, whose AWS variables it replaces with dummies."""

    def __init__(
        self,
        directory: Path,
        shim: bool = True,
        tuning: Mapping[str, Any] | None = None,
        sweep_seconds: float | None = 60,
        *,
        steering: bool = True,
        zonal_shift: bool = False,
        boot_seconds: float = 2,
        kubernetes_version: str = KUBERNETES_VERSION,
        eks_version: str | None = None,
        code: Code = INSTALLED,
    ) -> None:
        self.directory = directory.resolve()
        self._settings = stack_settings(shim=shim, steering=steering, tuning=tuning)
        self._code = code
        self._zonal_shift = zonal_shift
        self._version = kubernetes_version
        self._eks_version = eks_version or kubernetes_version
        self._boot_seconds = boot_seconds
        self._usual_sweep_seconds = sweep_seconds
        self._logs = self.directory / "logs"
        self._tuned: dict[str, Any] = {}
        self._redeployed = False
        # Why IAM refused each call that it refused since the last `reset`.
        self.denials: list[str] = []
        self._shim: Fork | None = None
        (self._metrics_port,) = free_ports(1)
        self._proxy: ApiProxy | None = None
        self._stopped = threading.Event()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, progress: Callable[[str], object] = lambda step: None) -> None:
        isolate_this_process()
        try:
            self._open_logs()
            self._group = ProcessGroup()
            self._cleanup.callback(self._group.close)
            synthesis = self._load_code()
            progress("Starting Kubernetes and the AWS stand-in")
            self._start_cluster()
            progress("Synthesizing the stack")
            self.template = synthesis.template()
            (self.directory / "template.json").write_text(json.dumps(self.template, indent=1))
            self._deploy()
            progress("Running the install and refresh functions")
            self._install()
            self.invoke("refresh")
            self.storage.remember()
            self._start_triggers()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self._stopped.set()
        self.stop_shim()
        self._cleanup.close()

    def invoke(self, function: str, event: Any = None) -> Any:
        """What the handler returns; a failure raises. The default event is the schedule's, or an empty batch."""
        if event is None:
            event = self._schedules[function].event() if function in self._schedules else {"Records": []}
        invocation = self.lambdas.invoke(function, event)
        if invocation.error:
            raise SandboxError(f"{function} failed: {invocation.error}\n{tail(self.lambdas.log_file(function))}")
        return invocation.result

    @property
    def metrics_url(self) -> str | None:
        """The shim serves it."""
        return f"http://127.0.0.1:{self._metrics_port}/metrics" if self._settings.shim else None

    def start_shim(self) -> None:
        self.stop_shim()
        identities = list(self.stack.all(POD_IDENTITY).values())
        if not identities:
            raise SandboxError("This sandbox's stack has no shim.")
        credentials = self.cloud.credentials(name_in(identities[0]["RoleArn"]))
        mounts, log = self.directory / "shim", self._logs / "shim.log"
        self._shim = spawn_shim(
            self.control_plane, self.api, self._forks, credentials, mounts=mounts, log=log, port=self._metrics_port
        )

    def stop_shim(self) -> None:
        if self._shim:
            self._shim.kill()
        self._shim = None

    def redeploy(self, **changes: Any) -> None:
        """Changes stack settings, such as `mode`, until `reset`: the policies, environments and installed objects."""
        settings = stack_settings(**self._settings.model_dump(exclude={"cluster_name"}) | changes)
        template = Synthesis(
            settings, self._group, self.directory / "cdk", self._logs / "cdk.log", self._code
        ).template()
        self._redeployed = True
        self._use(Stack(template, self.cloud.url))
        (properties,) = self.stack.all(INSTALLATION).values()
        self.installation.send("Update", **properties)

    def upgrade(self, code: Code, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Deploys other code for good. As in CloudFormation, its functions are live before the cluster is updated."""
        self._code = code
        self.template = self._load_code().template()
        self.stack = stack = Stack(self.template, self.cloud.url)
        self._authenticator.admit(stack.all(ACCESS_ENTRY).values())
        self._rules[:] = [rule for rule in stack.all(RULE).values() if rule.get("State") != "DISABLED"]
        self._enforce_policies()
        self.lambdas.deploy(functions_of(stack), self._forks)
        meanwhile()
        (properties,) = stack.all(INSTALLATION).values()
        self.installation.send("Update", **properties)
        if self._settings.shim:
            self.start_shim()

    @property
    def sweep_seconds(self) -> float | None:
        return self._schedules["sweep"].seconds

    @sweep_seconds.setter
    def sweep_seconds(self, seconds: float | None) -> None:
        self._schedules["sweep"].restart()
        self._schedules["sweep"].seconds = seconds

    def _open_logs(self) -> None:
        self._logs.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(self._logs / "sandbox.log")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("joiner_sandbox")
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        self._cleanup.callback(handler.close)
        self._cleanup.callback(logger.removeHandler, handler)

    def _load_code(self) -> Synthesis:
        self._forks = Forks(self._group, self._logs / "forks.log", self._code)
        self._cleanup.callback(self._forks.close)
        synthesis = Synthesis(self._settings, self._group, self.directory / "cdk", self._logs / "cdk.log", self._code)
        self._cleanup.callback(synthesis.close)
        return synthesis

    def _start_cluster(self) -> None:
        self.cloud = Cloud(cluster_name=CLUSTER_NAME, kubernetes_version=self._eks_version)
        self.cloud.cluster.zonal_shift = self._zonal_shift
        self._authenticator = Authenticator(lambda token: self.cloud.identify(token, CLUSTER_NAME))
        webhook = self._cleanup.enter_context(Server(self._authenticator.review))
        webhook.start()
        self.control_plane = plane = ControlPlane(self.directory / "control-plane", self._version, webhook.url)
        self._cleanup.enter_context(plane)
        plane.add_dns_service()
        self.cloud.start()
        self._cleanup.callback(self.cloud.stop)
        self.api = ApiClient(plane)
        self.pod_identity = PodIdentity(plane, self.api)
        self._cleanup.callback(self.pod_identity.close)
        self.kube = connect_kubeconfig(plane.kubeconfig)
        authority = base64.b64encode(plane.ca_file.read_bytes()).decode()
        cluster = Cluster(CLUSTER_NAME, plane.url, authority, self._version)
        self.kubelets = Kubelets(self.api, cluster, self.cloud.admits_as_node, self._boot_seconds)
        self.kubelets.start()
        self._cleanup.callback(self.kubelets.stop)
        eks = (self.api, lambda: self.cloud.zonal_shifts.away_from, self._stopped)
        threading.Thread(target=cordon_shifted_zones, args=eks, name="zonal-shift", daemon=True).start()

    def _deploy(self) -> None:
        self.stack = stack = Stack(self.template, self.cloud.url)
        self.storage = Storage(stack, self.cloud)
        self._authenticator.admit(stack.all(ACCESS_ENTRY).values())
        self.lambdas = Lambdas(functions_of(stack), self.cloud.credentials, self._forks, self._logs)
        self._cleanup.callback(self.lambdas.halt)
        rules = {key: rule for key, rule in stack.all(RULE).items() if rule.get("State") != "DISABLED"}
        timed = [
            Schedule(stack.arn(key), rule, self.lambdas) for key, rule in rules.items() if "ScheduleExpression" in rule
        ]
        self._schedules = {schedule.function: schedule for schedule in timed}
        self.sweep_seconds = self._usual_sweep_seconds
        self._rules = list(rules.values())
        self._connect_cloud()

    def _use(self, stack: Stack) -> None:
        self.stack = stack
        self.lambdas.functions = {function.name: function for function in functions_of(stack)}
        # An invocation that began under the old settings would be refused under the new policies.
        self.lambdas.kill()
        self._enforce_policies()

    def _enforce_policies(self) -> None:
        self.cloud.authorize_with(Authorizer(self.stack, self.cloud.inventory, self.denials))
        described = (self.stack.all(kind).values() for kind in (FUNCTION, ACCESS_ENTRY))
        self.cloud.inspection.describe_stack(*described, node_role=self.cloud.node_role)

    def _connect_cloud(self) -> None:
        self.storage.create()
        self._enforce_policies()
        self.cloud.set_cluster(self.control_plane.url, self.control_plane.ca_file.read_text())
        self.cloud.on_instance_change(self.kubelets.instance_changed)
        self.cloud.on_event(partial(forward, self._rules, self.cloud.queues.send))
        self.cloud.on_invoke(self.lambdas.invoke_later)

    def _install(self) -> None:
        self.installation = Installation(self.stack, self.lambdas)
        self.installation.send("Create")
        self._baseline = Baseline(self.api)

    def _start_triggers(self) -> None:
        pollers = [Poller(mapping, self.cloud.queues, self.lambdas) for mapping in self.stack.all(MAPPING).values()]
        triggers: list[Poller | Schedule] = [*pollers, *self._schedules.values()]
        for trigger in triggers:
            threading.Thread(target=trigger.run, args=[self._stopped], name=trigger.function, daemon=True).start()
        if self._settings.shim:
            self.start_shim()
