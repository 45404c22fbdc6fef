"""Fixtures that start real servers. Tests that use them are marked slow."""

import pytest

from joiner_sandbox.control_plane import ControlPlane


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """A bare control plane, with no CRDs and no nodes, shared by the tests of one file."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane
