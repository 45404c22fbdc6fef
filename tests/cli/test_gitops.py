import json

import pytest
import yaml
from typer.testing import CliRunner

from joiner_cli.main import app

PLACED = {"cluster_name": "a", "account": "123456789012", "region": "cn-north-1", "install": False}


def run(tmp_path, clusters, *options):
    settings = tmp_path / "cdk.json"
    settings.write_text(
        clusters if isinstance(clusters, str) else json.dumps({"context": {"joiner": {"clusters": clusters}}})
    )
    return CliRunner().invoke(app, ["manifests", "--settings", str(settings), *options])


def printed_by(result):
    return list(yaml.load_all(result.stdout, yaml.CSafeLoader))


def test_it_prints_what_install_would_apply_for_the_chosen_cluster(tmp_path):
    provider = "arn:aws-cn:iam::123456789012:oidc-provider/issuer.example"
    chosen = PLACED | {"mode": "observe", "shim_image": "mirror.example/python", "shim_oidc_provider_arn": provider}

    result = run(tmp_path, [{"cluster_name": "b"}, chosen], "--cluster", "a")

    found = {(each["kind"], each["metadata"]["name"]): each for each in printed_by(result)}
    (container,) = found["Deployment", "joiner-shim"]["spec"]["template"]["spec"]["containers"]
    role = found["ServiceAccount", "joiner-shim"]["metadata"]["annotations"]["eks.amazonaws.com/role-arn"]
    assert ("CustomResourceDefinition", "nodepools.karpenter.sh") in found
    assert {verb for rule in found["ClusterRole", "joiner"]["rules"] for verb in rule["verbs"]} == {"get", "list"}
    assert container["image"] == "mirror.example/python"
    assert container["env"][-1]["value"].endswith(".cn-north-1.amazonaws.com.cn/123456789012/joiner-a-lifecycle")
    assert role == "arn:aws-cn:iam::123456789012:role/joiner-shim-a-ca978112-cn-north-1"


@pytest.mark.parametrize(
    ("settings", "granted"),
    [
        ({}, True),
        ({"steering": False}, False),
        ({"steering": False, "surge": True}, True),
        ({"mode": "observe", "surge": True}, False),
    ],
)
def test_pods_may_be_patched_only_to_steer_or_surge(tmp_path, settings, granted):
    printed = printed_by(run(tmp_path, [PLACED | settings]))

    (role,) = (each for each in printed if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "joiner"))
    assert any("pods" in rule["resources"] and "patch" in rule["verbs"] for rule in role["rules"]) == granted


@pytest.mark.parametrize(
    ("clusters", "complaint"),
    [
        ([{"cluster_name": "a"}], "give cluster a its account and region"),
        ([PLACED, {"cluster_name": "b"}], "choose one of 123456789012/cn-north-1/a, b"),
        ([PLACED | {"region": "zz-top-1"}], "zz-top-1 is not an AWS region"),
        ("[]", "not JSON in the form of cdk.json"),
    ],
)
def test_it_says_what_it_lacks(tmp_path, clusters, complaint):
    result = run(tmp_path, clusters)

    assert (result.exit_code, result.stdout) == (1, "")
    assert complaint in result.stderr
