"""The directory of a background sandbox, and the lock that says whether it is running."""

import fcntl
import json
import shutil
from pathlib import Path
from typing import IO

from joiner.api.base import Json
from joiner_sandbox.errors import SandboxError

# All that a sandbox writes, but for its lock. Anything else in the directory is the user's.
_ENTRIES = ("bin", "cdk", "control-plane", "env", "logs", "shim", "template.json")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.log = self.path / "logs" / "sandbox.log"
        # Unlike a process id, a lock cannot outlive its holder and come to mean another process.
        self._lock = self.path / "sandbox.lock"

    def claim(self) -> IO[str]:
        """Takes the directory for a new sandbox, for as long as any process keeps the returned file open."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self._lock.exists() and (clashes := [name for name in _ENTRIES if (self.path / name).exists()]):
                raise SandboxError(f"{self.path} already has {', '.join(clashes)}. Choose another directory.")
            lock = self._lock.open("a")
            if not _try_lock(lock, fcntl.LOCK_EX):
                lock.close()
                raise SandboxError(
                    f"A sandbox is already running in {self.path}. Stop it with: joiner sandbox down --dir {self.path}"
                )
            lock.truncate(0)
            for entry in (self.path / name for name in _ENTRIES):
                if entry.is_dir():
                    shutil.rmtree(entry)
                entry.unlink(missing_ok=True)
            self.log.parent.mkdir()
        except OSError as error:
            raise SandboxError(f"Cannot use {self.path} as a sandbox's directory: {error.strerror}.") from error
        return lock

    def announce(self, **facts: object) -> None:
        self._lock.write_text(json.dumps(facts))

    def running(self) -> Json | None:
        """What the running sandbox has announced so far, or None if it has stopped."""
        if not self._lock.is_file():
            raise SandboxError(
                f"There is no sandbox in {self.path}. Start one with: joiner sandbox up --dir {self.path}"
            )
        with self._lock.open() as lock:
            return None if _try_lock(lock, fcntl.LOCK_SH) else dict(json.loads(lock.read() or "{}"))


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
