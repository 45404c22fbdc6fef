"""The programs that the sandbox needs and pip cannot install, fetched once from conda-forge into a user cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from joiner_sandbox import KUBERNETES_VERSION
from joiner_sandbox.errors import SandboxError

OLDEST_NODE = 20


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "joiner"


def kubernetes(version: str = KUBERNETES_VERSION) -> Path:
    """The folder that holds etcd, kube-apiserver, kube-scheduler, kube-controller-manager and kubectl."""
    if not re.fullmatch(r"1\.\d+", version):
        raise SandboxError(f"{version!r} is not a Kubernetes version. Give a minor one, such as {KUBERNETES_VERSION}.")
    packages = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd>=3.4.16,<3.7"]
    return _programs(f"kubernetes-{version}", f"Kubernetes {version}", packages)


def node() -> Path:
    """A Node.js that can run the CDK: the one on PATH if it will do."""
    found = shutil.which("node")
    if found and _node_major(found) >= OLDEST_NODE:
        return Path(found)
    return _programs("node-22", "Node.js 22", ["nodejs=22"]) / "node"


def fetch(kubernetes_version: str = KUBERNETES_VERSION) -> None:
    """Everything that a whole sandbox needs."""
    kubernetes(kubernetes_version)
    node()


@contextmanager
def _cache_lock(name: str) -> Iterator[None]:
    """Lets one process at a time fill an entry of the cache."""
    path = cache_dir() / f"{name}.lock"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("w")
    except OSError as error:
        raise SandboxError(f"Cannot write to {path.parent}: {error.strerror}. XDG_CACHE_HOME moves it.") from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _node_major(program: str) -> int:
    try:
        reply = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return 0
    version = re.match(r"v(\d+)\.", reply.stdout)
    return int(version[1]) if version else 0


def _programs(name: str, title: str, packages: list[str]) -> Path:
    prefix = cache_dir() / name
    # A conda prefix cannot be moved into place, so a marker written last says that it is whole.
    complete = prefix / ".complete"
    if not complete.exists():
        with _cache_lock(name):
            if not complete.exists():
                print(f"Fetching {title} from conda-forge into {prefix}. This happens once.", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(title, packages, prefix))
                complete.touch()
    return prefix / "bin"


async def _install(title: str, packages: list[str], prefix: Path) -> None:
    import rattler
    from rattler import exceptions

    downloads = cache_dir() / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Downloading {len(records)} packages, {megabytes:.0f} MB.", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    except exceptions.SolverError as error:
        raise SandboxError(
            f"conda-forge has no build of {title} for {rattler.Platform.current()}, so the sandbox cannot run it here. "
            "Commands that need no sandbox still work."
        ) from error
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        raise SandboxError(f"Could not fetch {title} from conda-forge: {error}") from error
