"""The template that the sandbox runs. The CDK takes seconds, so the result is cached by what went into it."""

import fcntl
import hashlib
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from joiner.api.base import Json
from joiner.settings import Tuning
from joiner_sandbox import toolchain
from joiner_sandbox.code import INSTALLED, Code, search_path
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.processes import Process, ProcessGroup, tail
from joiner_stacks import bundling
from joiner_stacks.settings import JoinerSettings, explain
from joiner_stacks.synth import ACCOUNT, REGION

CLUSTER_NAME = "demo"
_EVERY_PERMISSION: dict[str, Any] = {
    "surge": True,
    "image_parameters": ["/*"],
    "volume_keys": [f"arn:aws:kms:{REGION}:{ACCOUNT}:key/sandbox"],
}
_KEPT_SECONDS = 7 * 24 * 3600


def stack_settings(*, shim: bool = True, tuning: Mapping[str, Any] | None = None, **others: Any) -> JoinerSettings:
    if unknown := set(tuning or {}) - set(Tuning.model_fields):
        raise SandboxError(f"No setting is called {min(unknown)}. There are: {', '.join(Tuning.model_fields)}.")
    try:
        return JoinerSettings(
            cluster_name=CLUSTER_NAME, shim=shim, tuning=dict(tuning or {}), **_EVERY_PERMISSION | others
        )
    except ValidationError as error:
        raise SandboxError(explain(error, "settings")) from error


def _digest(code: Code) -> str:
    if not code.sources:
        return bundling.source_digest((*bundling.CORE, *bundling.HANDLERS, "joiner_stacks"))
    digest = hashlib.sha256()
    for root in code.sources:
        for file in sorted(root.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(bytes(file.relative_to(root)) + b"\0" + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


class Synthesis:
    """Starts the CDK, if the cache has no answer, and lets the caller do other work until `template()`."""

    def __init__(
        self, settings: JoinerSettings, group: ProcessGroup, scratch: Path, log: Path, code: Code = INSTALLED
    ) -> None:
        inputs = json.dumps([_digest(code), version("aws-cdk-lib"), settings.model_dump()], sort_keys=True)
        self._cached = toolchain.cache_dir() / "templates" / f"{hashlib.sha256(inputs.encode()).hexdigest()}.json"
        self._scratch, self._log = scratch, log
        self._spawn = partial(self._spawn_cdk, settings, group, code)
        self._process: Process | None = None
        self._lock: IO[str] | None = None
        self._text = self._read()
        if not self._text and self._take_turn(wait=False):
            self._process = self._spawn()

    def template(self) -> Json:
        try:
            if not self._text and not self._process:
                # Another sandbox is making the same template.
                self._take_turn(wait=True)
                self._text = self._read()
            if not self._text:
                if (self._process or self._spawn()).wait():
                    raise SandboxError(f"The stack did not synthesize:\n{tail(self._log)}")
                self._text = (self._scratch / "template.json").read_text()
                shutil.rmtree(self._scratch, ignore_errors=True)
                self._store()
        finally:
            self.close()
        template: Json = json.loads(self._text)
        return template

    def close(self) -> None:
        """Lets other sandboxes stop waiting for this one."""
        if self._lock:
            self._lock.close()
        self._lock = None

    def _spawn_cdk(self, settings: JoinerSettings, group: ProcessGroup, code: Code) -> Process:
        self._scratch.mkdir(exist_ok=True)
        # An older release would refuse the settings that have been added since.
        given = settings.model_dump_json(exclude_defaults=True)
        module = ["-m", "joiner_stacks.synth", self._scratch / "template.json", "--settings", given]
        variables = {"JSII_NODE": str(toolchain.node()), "TMPDIR": str(self._scratch), **search_path(code.sources)}
        # Validation only warns, and takes most of the time. The stack's own tests keep it on.
        env = child_environment(variables | {"CDK_VALIDATION": "false"})
        return group.spawn([sys.executable, *map(str, module)], log=self._log, env=env)

    def _read(self) -> str:
        with suppress(FileNotFoundError):
            return self._cached.read_text()
        return ""

    def _take_turn(self, *, wait: bool) -> bool:
        """False if another holds the lock. Where the cache cannot be written, there is nobody to wait for."""
        try:
            self._cached.parent.mkdir(parents=True, exist_ok=True)
            self._lock = self._lock or self._cached.with_suffix(".lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _store(self) -> None:
        # The cache only saves time, so failing to write it is no error.
        with suppress(OSError):
            folder = self._cached.parent
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
                draft.write(self._text)
            Path(draft.name).replace(self._cached)
            for entry in folder.iterdir():
                if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    entry.unlink()
