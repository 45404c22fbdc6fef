"""What holds for every command that needs no cluster."""

import random
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest

from tests.support.builders import pod_spec
from tests.support.commands import a_class, a_pool, joiner, thing, workload

QUICKSTART = Path(__file__).parents[2] / "examples" / "quickstart.yaml"
RUN_ALL = f"""
import sys
from joiner_cli.main import app
for command in ("plan", "validate", "convert"):
    assert not app([command, "-f", {str(QUICKSTART)!r}], standalone_mode=False)
app(["crds"], standalone_mode=False)
loaded = sys.modules.keys() & {{"boto3", "botocore", "aws_cdk", "jsii", "moto", "kubernetes"}}
assert not loaded, loaded
"""


def test_no_sdk_is_imported():
    done = subprocess.run([sys.executable, "-c", RUN_ALL], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_name_cannot_send_escape_codes_to_the_terminal():
    stuck = thing("Pod", "a\x1b[2Jb", spec=pod_spec())
    assert "default/a\\x1b[2Jb" in joiner("plan", given=[stuck]).stdout


_SPREAD = [{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": "a"}}}]
_SELECTORS = {"subnetSelector": {"a": "b"}, "securityGroupSelector": {"aws-ids": "sg-1"}, "amiFamily": "AL2"}
_PROVISIONER = {
    "provider": _SELECTORS | {"blockDeviceMappings": [{"deviceName": "a", "ebs": {"volumeSize": "1Gi"}}]},
    "requirements": [{"key": "a", "operator": "Exists"}],
    "labels": {"a": "b"},
    "limits": {"resources": {"cpu": 1}},
    "consolidation": {"enabled": True},
    "kubeletConfiguration": {"kubeReserved": {"cpu": 1}},
}
_MARKED = {"labels": {"a": "b"}, "annotations": {"karpenter.sh/do-not-evict": "true"}}
INPUTS = {
    "validate": [a_class(), a_pool() | {"metadata": {"name": "a", **_MARKED}}],
    "plan": [
        a_pool(),
        thing("Node", "old", {"labels": {"karpenter.sh/nodepool": "default"}}, status={"capacity": {"cpu": 1}}),
        workload("StatefulSet", "a", pod_spec(topologySpreadConstraints=_SPREAD), volumeClaimTemplates=[{"spec": {}}]),
        thing("PodDisruptionBudget", "a", spec={"selector": {}, "minAvailable": "50%"}),
    ],
    "convert": [
        thing("Provisioner", "a", _MARKED, spec=_PROVISIONER) | {"apiVersion": "karpenter.sh/v1alpha5"},
        a_pool(disruption={"expireAfter": "1h"}) | {"apiVersion": "karpenter.sh/v1beta1"},
        a_class(amiFamily="AL2023") | {"apiVersion": "karpenter.k8s.aws/v1beta1"},
    ],
}
_ODD = [None, "", "text", -1, 10**30, 0.5, True, [], ["a"], [None], {}, {"a": 1}, [{"a": []}]]


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


@pytest.mark.parametrize("command", INPUTS)
def test_a_value_of_the_wrong_shape_gets_a_message_and_no_traceback(command):
    chance, statuses = random.Random(1), set()
    for _ in range(100):
        given = deepcopy(INPUTS[command])
        owner, key = chance.choice(list(_slots(given)))
        owner[key] = deepcopy(chance.choice(_ODD))
        result = joiner(command, *(["--role", "a"] if command == "convert" else []), given=given)
        assert result.exit_code == 0 or "Error: <stdin>:" in result.stderr, given
        statuses.add(result.exit_code)
    assert statuses == {0, 1}
