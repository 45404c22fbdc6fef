"""The demo's steps."""

import tempfile
import threading
import time
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

from rich.console import Console

from joiner_sandbox import toolchain
from joiner_sandbox.demo.observer import Observer, Snapshot
from joiner_sandbox.demo.view import View
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.processes import exit_on_signals
from joiner_sandbox.sandbox import Sandbox

BOOT_SECONDS = 3
SWEEP_SECONDS = 4
STEP_SECONDS = 180
TUNING = {"disruption_delay_seconds": 2, "nomination_seconds": 5, "min_drain_seconds": 1}
STEPS = {
    10: "Scale to 10 pods of 1 CPU. The cluster has no nodes, and the functions are cold.",
    40: "Scale to 40 pods. The functions are warm now.",
    0: "Scale to zero. The sweep finds the nodes empty and retires them.",
}
INTRODUCTION = f"""\
[bold]Joiner demo[/]. Everything runs on this machine; nothing touches AWS.
[green]Real[/]       the Kubernetes control plane, Joiner's Lambda handlers and its shim
[yellow]Simulated[/]  EC2, SQS, DynamoDB, the Lambda service, spot prices and the nodes
[yellow]Sped up[/]    nodes boot in {BOOT_SECONDS} s, the sweep runs every {SWEEP_SECONDS} s, waits are short, and a
           cold start skips most imports; times here do not predict times on AWS
"""


def run() -> None:
    exit_on_signals()
    console = Console(highlight=False)
    console.print(INTRODUCTION)
    toolchain.fetch()
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="joiner-demo-")))
        sandbox = Sandbox(directory, tuning=TUNING, sweep_seconds=SWEEP_SECONDS, boot_seconds=BOOT_SECONDS)
        cleanup.callback(sandbox.stop)
        sandbox.start(lambda step: console.print(step, style="dim"))
        stopped = threading.Event()
        cleanup.callback(stopped.set)
        observer = Observer(sandbox, stopped)
        console.print("Applying a NodePool, an EC2NodeClass and a Deployment", style="dim")
        sandbox.apply(files(__package__).joinpath("manifests.yaml").read_text())
        for replicas, title in STEPS.items():
            console.print(f"\n{title}", style="bold", soft_wrap=True)
            _scale(sandbox, observer, console, replicas)
        launched, left = len(sandbox.cloud.instances(all=True)), len(sandbox.cloud.instances())
    console.print(f"\n[bold]Done[/]: {launched} instances launched, {left} left. The sandbox has stopped.")
    console.print("To try your own manifests: joiner sandbox up --dir /tmp/joiner")


def _scale(sandbox: Sandbox, observer: Observer, console: Console, replicas: int) -> None:
    began = time.monotonic()
    sandbox.kubectl("scale", "deployment/web", f"--replicas={replicas}")
    with View(console) as view:
        while True:
            snapshot = observer.snapshot()
            view.show(snapshot)
            if _settled(snapshot, replicas):
                break
            if time.monotonic() > began + STEP_SECONDS:
                raise SandboxError(f"The cluster did not settle within {STEP_SECONDS} s.\n{sandbox.report(lines=5)}")
            time.sleep(0.25)
    if (seconds := observer.seconds_to_launch(began)) is not None:
        console.print(f"From the first unschedulable pod to the first launch: [bold]{seconds:.2f} s[/]")
    if replicas and console.is_interactive:
        time.sleep(2)  # Time to read the table.


def _settled(snapshot: Snapshot, replicas: int) -> bool:
    ready = sum(machine.stage == "Initialized" for machine in snapshot.machines)
    matched = snapshot.claims == snapshot.nodes == len(snapshot.machines) == ready
    return matched and (snapshot.pending, snapshot.running) == (0, replicas) and bool(ready) == bool(replicas)
