import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

from joiner_stacks import bundling

IMPORT_EVERYTHING = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
        importlib.import_module(module.name)
for module in list(sys.modules.values()):
    if getattr(module, "__file__", None) and not module.__file__.startswith(sys.base_prefix):
        print(module.__file__, getattr(module, "__cached__", None) or module.__file__)
"""


def test_the_layer_pins_the_versions_that_the_tests_use():
    tested = re.findall(r"^\S+", (Path(__file__).parents[2] / "requirements.lock").read_text(), re.MULTILINE)
    pinned = bundling.LOCK.read_text().splitlines()

    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in pinned)
    assert set(pinned) <= set(tested), "run `make lock`"


def test_the_digest_follows_the_source_but_not_its_bytecode(tmp_path, monkeypatch):
    package = tmp_path / "bundled_example"
    (package / "__pycache__").mkdir(parents=True)
    (package / "__init__.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    before = bundling.source_digest(("bundled_example",))

    (package / "__pycache__" / "stale.pyc").write_text("stale")
    assert bundling.source_digest(("bundled_example",)) == before
    (package / "data.json").write_text("{}")
    assert bundling.source_digest(("bundled_example",)) != before


def test_a_failed_build_says_why(tmp_path):
    with pytest.raises(bundling.BundlingFailed, match=r"(?s)install the layer's dependencies.*abacus"):
        bundling.build_dependencies(tmp_path, platform="abacus")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the layer holds Linux binaries")
def test_every_module_imports_from_the_bundles_alone_and_from_bytecode(tmp_path):
    """As deployed, on Lambda's Python, but for this machine's architecture."""
    packages, python = bundling.CORE + bundling.HANDLERS, bundling.compiler()
    bundling.build_dependencies(tmp_path, f"{platform.machine()}-manylinux_2_28")
    bundling.copy_packages(packages, tmp_path)
    bundling.write_bytecode(python, tmp_path)

    command = [python, "-I", "-S", "-B", "-c", IMPORT_EVERYTHING, tmp_path, *packages]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    loaded = dict(line.split() for line in lines)

    for function in ("install", "interruption", "lifecycle", "provision", "refresh", "sweep"):
        assert loaded[str(tmp_path / f"joiner_functions/{function}.py")].endswith(".cpython-313.pyc")
    assert all(source.startswith(str(tmp_path)) and Path(cached).exists() for source, cached in loaded.items())
