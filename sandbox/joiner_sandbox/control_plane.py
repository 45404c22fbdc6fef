"""A real Kubernetes control plane on loopback: etcd, the API server, the scheduler and the controller manager."""

import json
import os
import secrets
import ssl
import subprocess
import time
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self

from joiner_sandbox import KUBERNETES_VERSION, toolchain
from joiner_sandbox.certificates import write_keys
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.processes import Process, ProcessGroup, free_ports, kill, tail

SERVICE_CIDR = "10.100.0.0/16"
DNS_ADDRESS = "10.100.0.10"
START_SECONDS = 180
# Collecting garbage less often trades some memory for time. A program that may use every core spends much of its time
# waking threads that find nothing to do.
_GO = {"GOGC": "300", "GOMAXPROCS": str(max(1, (os.cpu_count() or 1) // 2))}
# Long, so that a thousand kubelets need not keep renewing their leases. One that dies marks its own node Unknown.
NODE_GRACE_SECONDS = 3600


class ControlPlane:
    """`token_webhook` is the URL to which the API server sends the bearer tokens that it does not know."""

    def __init__(
        self,
        directory: Path,
        kubernetes_version: str = KUBERNETES_VERSION,
        token_webhook: str | None = None,
    ) -> None:
        self.directory = directory.resolve()
        self.bin = toolchain.kubernetes(kubernetes_version)
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.kubeconfig = self.directory / "kubeconfig"
        self.ca_file = self.directory / "ca.crt"
        self.token = secrets.token_urlsafe()
        self._token_webhook = token_webhook
        self._gates: tuple[str, ...] = ()
        self._group: ProcessGroup | None = None
        self._running: dict[str, Process] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_keys(self.directory)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        _write_kubeconfig(self.kubeconfig, cluster, {"token": self.token})
        self._group = ProcessGroup()
        try:
            self._start_etcd()
            self.start_api_server()
            self._start_controllers()
            # No pod is admitted to a namespace before its default account exists.
            self._wait_for("/api/v1/namespaces/default/serviceaccounts/default")
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._group:
            self._group.close()
        self._group = None
        self._running.clear()

    @property
    def api_server_running(self) -> bool:
        return "kube-apiserver" in self._running

    def stop_api_server(self) -> None:
        kill(self._running.pop("kube-apiserver"))

    def start_api_server(self) -> None:
        """Starts it on the same port and data each time, and returns when it is ready."""
        flags = [
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=service-accounts.key",
            "--service-account-signing-key-file=service-accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-cluster-ip-range={SERVICE_CIDR}",
            "--allow-privileged",
            "--profiling=false",
            "--delete-collection-workers=8",
        ]
        if self._token_webhook:
            _write_kubeconfig(self.directory / "webhook.kubeconfig", {"server": self._token_webhook}, {})
            flags += [
                "--authentication-token-webhook-config-file=webhook.kubeconfig",
                "--authentication-token-webhook-version=v1",
            ]
        self._spawn("kube-apiserver", flags)
        self._wait_for("/readyz")

    def use_feature_gates(self, *gates: str) -> None:
        """Turns on these gates and no others. A change restarts all but etcd."""
        if gates != self._gates:
            self._gates = gates
            for program in [each for each in self._running if each != "etcd"]:
                kill(self._running.pop(program))
            self.start_api_server()
            self._start_controllers()

    def kubectl(self, *args: str | Path, input: str | None = None) -> str:
        """Runs kubectl as the administrator and returns what it prints. A failure raises, with kubectl's message."""
        command = [self.bin / "kubectl", "--kubeconfig", self.kubeconfig, *args]
        env = os.environ | _GO | {"KUBECACHEDIR": str(self.directory / "kubectl-cache"), "KUBERC": "off"}
        reply = subprocess.run(command, input=input or "", capture_output=True, text=True, env=env)
        if reply.returncode:
            raise SandboxError(f"kubectl {' '.join(map(str, args))}: {reply.stderr.strip()}")
        return reply.stdout

    def add_dns_service(self) -> None:
        """Every EKS cluster has this Service, whose address goes into user data."""
        flags = ["--namespace=kube-system", "--tcp=53", f"--clusterip={DNS_ADDRESS}"]
        self.kubectl("create", "service", "clusterip", "kube-dns", *flags)

    def _start_etcd(self) -> None:
        client, peer = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        flags = [
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--backend-batch-interval=1s",
            # etcd 3.4 cannot be asked for a watch's progress. Without this, watches of quiet resources fail with 504.
            "--experimental-watch-progress-notify-interval=1s",
        ]
        self._spawn("etcd", flags)

    def _start_controllers(self) -> None:
        flags = [
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        ]
        self._spawn("kube-scheduler", flags)
        self._spawn("kube-controller-manager", [*flags, f"--node-monitor-grace-period={NODE_GRACE_SECONDS}s"])

    def _spawn(self, program: str, flags: list[str]) -> None:
        if not self._group:
            raise SandboxError("The control plane is not running.")
        if self._gates and program != "etcd":
            flags = [*flags, "--feature-gates=" + ",".join(f"{gate}=true" for gate in self._gates)]
        self._running[program] = self._group.spawn([self.bin / program, *flags], log=self._log(program), env=_GO)

    def _log(self, program: str) -> Path:
        return self.directory / f"{program}.log"

    def _wait_for(self, path: str) -> None:
        context = ssl.create_default_context(cafile=self.ca_file)
        deadline = time.monotonic() + START_SECONDS
        while not self._answers(path, context):
            for program, process in self._running.items():
                if process.poll() is not None:
                    raise SandboxError(f"{program} stopped while starting:\n{tail(self._log(program))}")
            if time.monotonic() > deadline:
                log = tail(self._log("kube-apiserver"))
                raise SandboxError(f"The control plane did not serve {path} within {START_SECONDS} s:\n{log}")
            time.sleep(0.1)

    def _answers(self, path: str, context: ssl.SSLContext) -> bool:
        with closing(HTTPSConnection("127.0.0.1", self.port, context=context, timeout=5)) as connection:
            try:
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                return connection.getresponse().status == 200
            except (OSError, HTTPException):
                return False


def _write_kubeconfig(path: Path, cluster: dict[str, str], user: dict[str, str]) -> None:
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        "current-context": "sandbox",
    }
    path.write_text(json.dumps(config, indent=2))
