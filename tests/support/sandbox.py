"""Fixtures that run Joiner. Tests that use those which start real servers are marked slow."""

from functools import lru_cache

import pytest

from joiner.api.clock import SYSTEM_CLOCK
from joiner.kube import client
from joiner_sandbox.control_plane import ControlPlane

SHORT_WAITS = {
    "consistency_seconds": 3,
    "discovery_cache_seconds": 1,
    "disruption_delay_seconds": 1,
    "min_drain_seconds": 0,
    "nomination_seconds": 3,
    "settle_seconds": 3,
}
SWEEP_SECONDS = 2
BOOT_SECONDS = 0.3


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """A bare control plane, with no CRDs and no nodes, shared by the tests of one file."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture(scope="session")
def shared_sandbox(tmp_path_factory):
    # Imported here, so that a run without whole-system tests does not wait for moto.
    from joiner_sandbox.sandbox import Sandbox

    directory = tmp_path_factory.mktemp("sandbox")
    with Sandbox(directory, tuning=SHORT_WAITS, sweep_seconds=SWEEP_SECONDS, boot_seconds=BOOT_SECONDS) as sandbox:
        sandbox.freeze()
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    """Joiner, installed and running on a cluster with no pools, pods or nodes."""
    shared_sandbox.reset()
    yield shared_sandbox
    shared_sandbox.freeze()
    # Joiner survives many refused calls, which would hide a missing permission. A test that expects one clears it.
    assert not shared_sandbox.denials, "\n".join(sorted(set(shared_sandbox.denials)))


@pytest.fixture
def memory(monkeypatch):
    """As `sandbox`, in this process and on a clock that jumps."""
    # Imported here, so that pure tests do not wait for the handlers.
    from tests.support.memory.sandbox import MemorySandbox

    # The functions get the same few objects thousands of times, and the models are frozen.
    monkeypatch.setattr(client, "parse", lru_cache(256)(client.parse))
    yield (running := MemorySandbox())
    # Joiner gets over a failed sweep or message, which would hide a gap in a fake. A test that expects one clears it.
    assert not running.errors, "\n".join(dict.fromkeys(running.errors))


@pytest.fixture
def commands_in_memory(memory, monkeypatch):
    """The commands reach the in-memory cluster, and keep its time."""
    from joiner_cli import live

    monkeypatch.setattr(live, "connect_kubeconfig", lambda *_: memory.kube)
    monkeypatch.setattr(type(SYSTEM_CLOCK), "now", lambda _: memory.clock.now())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"sandbox", "control_plane", "_cloud_server"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    fixtures = getattr(item, "funcargs", {})
    if report.failed and (running := fixtures.get("sandbox") or fixtures.get("memory")):
        report.sections.append(("sandbox", running.report()))
    return report
