"""Which Joiner a sandbox deploys: the installed one, or a checkout that is bundled as it would be for Lambda."""

import platform
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from os import environ, pathsep
from pathlib import Path

import uv

from joiner_sandbox import toolchain
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.isolation import child_environment

_SOURCE_ROOTS = ("layers/core", "functions", "shim", "stacks")
# What Lambda's own image adds to the standard library. It also has a botocore, which the layer's hides.
_RUNTIME = ("awslambdaric", "simplejson", "snapshot-restore-py")
# A checkout bundles itself, so that an old release gets the lock and the Python that it had.
_BUNDLE = """
import sys
from pathlib import Path
from joiner_stacks import bundling
bundling.build_dependencies(Path(sys.argv[1]), sys.argv[2])
bundling.copy_packages(bundling.CORE + bundling.HANDLERS, Path(sys.argv[1]))
print(bundling.PYTHON)
"""


@dataclass(frozen=True)
class Code:
    # The command that starts the functions' interpreter.
    python: tuple[str, ...] = (sys.executable,)
    # Where the functions import from, and where the stack's app does. Both come before what is installed.
    bundle: tuple[Path, ...] = ()
    sources: tuple[Path, ...] = ()


INSTALLED = Code()


def bundled(checkout: Path, target: Path) -> Code:
    """Fills `target`. The functions can import only what is in it, and the standard library."""
    sources = tuple(checkout / root for root in _SOURCE_ROOTS)
    wheels = f"{platform.machine()}-unknown-linux-gnu"
    release = _run([sys.executable, "-c", _BUNDLE, str(target / "layer"), wheels], search_path(sources))
    python = str(toolchain.python(release.strip()))
    install = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", python]
    _run([*install, "--target", str(target / "runtime"), *(f"{name}=={version(name)}" for name in _RUNTIME)], {})
    return Code((python, "-S"), (target / "layer", target / "runtime"), sources)


def search_path(folders: tuple[Path, ...]) -> dict[str, str]:
    return {"PYTHONPATH": pathsep.join(map(str, folders))} if folders else {}


def _run(command: list[str], variables: dict[str, str]) -> str:
    # uv needs the user's settings for the package index, which the sandbox's other children do not get.
    inherited = {name: value for name, value in environ.items() if not name.startswith("AWS_")}
    done = subprocess.run(command, capture_output=True, text=True, env=inherited | child_environment(variables))
    if done.returncode:
        raise SandboxError(f"Could not bundle the functions:\n{done.stdout}{done.stderr}")
    return done.stdout
