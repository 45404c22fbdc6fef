import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from joiner_cli.main import app
from joiner_cli.operate.doctor import target

_CLUSTER = "arn:aws:eks:us-east-1:123456789012:cluster/sandbox"


class Joiner:
    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig

    def __call__(self, *args, status=0):
        result = CliRunner().invoke(app, [*args, "--kubeconfig", str(self._kubeconfig)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *args, status=0):
        return json.loads(self(*args, "-o", "json", status=status).stdout)


@pytest.fixture
def joiner(sandbox):
    """The command, with a kubeconfig and no AWS account."""
    return Joiner(sandbox.control_plane.kubeconfig)


@pytest.fixture
def history_in_memory(memory, commands_in_memory, monkeypatch):
    """The commands reach its table too."""
    account = SimpleNamespace(region="us-east-1", dynamodb=memory.cloud.dynamodb)
    monkeypatch.setattr(target, "Aws", lambda _: account)
    monkeypatch.setattr(target, "list_kube_config_contexts", lambda _: ([], {"context": {"cluster": _CLUSTER}}))
