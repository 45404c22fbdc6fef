"""Builds what Lambda runs, without Docker, from wherever Joiner is installed."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import uv

PYTHON = "3.13"
PLATFORM = "aarch64-manylinux_2_34"
CORE = ("joiner",)
# `install` reads the shim's source to put it in a ConfigMap.
HANDLERS = ("joiner_functions", "joiner_shim")

LOCK = Path(__file__).with_name("layer.lock")
_UNUSED = ("bin",)


class BundlingFailed(Exception):
    """The message holds the tool's own output."""


def build_dependencies(target: Path, platform: str = PLATFORM, python: str = PYTHON) -> None:
    _run(
        "install the layer's dependencies",
        *(uv.find_uv_bin(), "pip", "install", "--quiet", "--target", str(target), "--requirement", str(LOCK)),
        *("--python", sys.executable, "--python-version", python, "--python-platform", platform),
        *("--no-deps", "--only-binary", ":all:", "--link-mode", "copy"),
    )
    for unused in _UNUSED:
        shutil.rmtree(target / unused, ignore_errors=True)


def copy_packages(packages: tuple[str, ...], target: Path) -> None:
    for relative, source in _sources(packages):
        (target / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target / relative)


def compiler() -> str | None:
    """An interpreter whose bytecode Lambda can use: this machine's, or else conda-forge's."""
    if f"{sys.version_info.major}.{sys.version_info.minor}" == PYTHON:
        return sys.executable
    search = [uv.find_uv_bin(), "python", "find", "--no-project", "--no-python-downloads", f"cpython@{PYTHON}"]
    found = subprocess.run(search, capture_output=True, text=True, check=False)
    if found.returncode == 0:
        return found.stdout.strip()
    try:
        # Imported here, because it needs fcntl, which Windows lacks.
        from joiner_stacks import conda
    except ImportError:
        return None
    try:
        return str(conda.programs(f"python-{PYTHON}", f"Python {PYTHON}", [f"python={PYTHON}"]) / f"python{PYTHON}")
    except conda.FetchFailed as error:
        print(error, file=sys.stderr)
        return None


def write_bytecode(interpreter: str, target: Path) -> None:
    # Lambda's disk is read-only and the zip resets times, so only unchecked bytecode spares a cold start the work.
    options = ("-q", "-j", "0", "--invalidation-mode", "unchecked-hash", "-s", str(target))
    _run("compile bytecode", interpreter, "-I", "-m", "compileall", *options, str(target))


def dependencies_digest() -> str:
    return hashlib.sha256(repr((LOCK.read_text(), PYTHON, PLATFORM, _UNUSED)).encode()).hexdigest()


def source_digest(packages: tuple[str, ...] = CORE + HANDLERS) -> str:
    """The same for a checkout and for a wheel built from it."""
    digest = hashlib.sha256()
    for relative, source in _sources(packages):
        digest.update(relative.encode() + b"\0" + hashlib.sha256(source.read_bytes()).digest())
    return digest.hexdigest()


def _sources(packages: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    for package in packages:
        root = Path(str(files(package)))
        for source in sorted(root.rglob("*")):
            relative = source.relative_to(root.parent)
            if source.is_file() and not any(part == "__pycache__" or part[0] == "." for part in relative.parts):
                yield relative.as_posix(), source


def _run(purpose: str, *command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BundlingFailed(f"could not {purpose}:\n{done.stdout}{done.stderr}")
