import json
import re

import pytest
import yaml

from joiner_stacks import bootstrap
from joiner_stacks.settings import BadSettings
from tests.support.cluster import deployment, node_class, pool


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "first.yaml: No such file"),
        ("a: [", "not YAML"),
        ("", "expected Kubernetes manifests"),
        ("- a", "expected Kubernetes manifests"),
        ([deployment()], "not apps/v1 Deployment"),
        ([pool() | {"metadata": None}], "metadata.name: is required"),
        ([pool(limitz={})], "NodePool default: spec.limitz: unknown field"),
        ([pool(), pool()], "NodePool default is given twice"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, complaint):
    path = tmp_path / "first.yaml"
    if content is not None:
        path.write_text(content if isinstance(content, str) else yaml.safe_dump_all(content))

    with pytest.raises(BadSettings, match=re.escape(complaint)):
        bootstrap.read([str(path)])


def test_user_data_passes_through_cloudformation_unexpanded():
    manifests = [node_class(userData="echo {{resolve:ssm:x}} {{{ é")]

    text = bootstrap.as_property(manifests)

    assert "{{" not in text
    assert json.loads(text) == manifests
