import ast
import sys

import pytest

import joiner_shim
from joiner.api.manifests import Shim, shim_manifests


def pod_template(sources):
    manifests = shim_manifests(Shim(sources, "us-east-1", "provisioning", "lifecycle"))
    return next(each["spec"]["template"] for each in manifests if each["kind"] == "Deployment")


@pytest.mark.parametrize("name", joiner_shim.sources())
def test_a_change_to_any_file_restarts_the_pod(name):
    sources = joiner_shim.sources()
    assert pod_template(sources | {name: sources[name] + "\n"}) != pod_template(sources)


def test_it_imports_only_what_its_image_and_its_volume_hold():
    sources = joiner_shim.sources()
    nodes = [node for text in sources.values() for node in ast.walk(ast.parse(text))]
    imported = {each.module for each in nodes if isinstance(each, ast.ImportFrom)}
    imported |= {alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names}
    (volume,) = pod_template(sources)["spec"]["volumes"]
    mounted = {each["path"].removesuffix(".py").replace("/", ".") for each in volume["configMap"]["items"]}
    others = {each.partition(".")[0] for each in imported - mounted} - sys.stdlib_module_names
    assert others == {"boto3", "botocore"}
