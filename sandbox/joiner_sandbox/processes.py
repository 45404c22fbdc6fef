"""Child processes that cannot outlive their parent, however it ends."""

import random
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from joiner_sandbox.errors import SandboxError

Process = subprocess.Popen[bytes]


class ProcessGroup:
    """Its leader kills the whole group when a pipe from this process closes, which even SIGKILL causes."""

    def __init__(self) -> None:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._members: list[Process] = []
        self._lock = threading.Lock()

    def spawn(
        self, command: Sequence[str | Path], *, log: Path, env: Mapping[str, str], keep: Sequence[int] = ()
    ) -> Process:
        """`keep` lists the file descriptors that the child inherits."""
        with self._lock, log.open("ab") as output:
            if self._leader.poll() is not None:
                raise SandboxError("The sandbox has stopped.")
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                pass_fds=keep,
                cwd=log.parent,
                process_group=self._leader.pid,
            )
            self._members = [member for member in self._members if member.poll() is None] + [process]
        return process

    def close(self) -> None:
        with self._lock:
            if self._leader.returncode is None:
                self._leader.communicate()
            for member in self._members:
                kill(member)


def exit_on_signals() -> None:
    """Lets `finally` blocks run when this process is told to end."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, frame: sys.exit(128 + received))


def kill(process: Process) -> None:
    process.kill()
    process.wait()


def tail(log: Path, lines: int = 15) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:]) if log.exists() else ""


def free_ports(count: int) -> list[int]:
    """Ports below the ephemeral range, so that no outgoing connection takes one while its server restarts."""
    found = []
    for port in random.SystemRandom().sample(range(12000, 32000), 500):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        found.append(port)
        if len(found) == count:
            return found
    raise SandboxError("Found no free port on 127.0.0.1.")
