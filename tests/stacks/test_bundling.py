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
        print(importlib.import_module(module.name).__file__)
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
def test_every_module_imports_from_the_bundles_alone(tmp_path):
    packages = bundling.CORE + bundling.HANDLERS
    bundling.build_dependencies(tmp_path, f"{platform.machine()}-manylinux_2_28", platform.python_version())
    bundling.copy_packages(packages, tmp_path)
    bundling.write_bytecode(sys.executable, tmp_path / "joiner")
    assert list(tmp_path.glob("joiner/__pycache__/settings.*.pyc"))

    command = [sys.executable, "-I", "-S", "-c", IMPORT_EVERYTHING, tmp_path, *packages]
    imported = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()

    assert str(tmp_path / "joiner_functions/install.py") in imported
    assert all(path.startswith(str(tmp_path)) for path in imported)
