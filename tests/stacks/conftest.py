"""One synthesis of `app.py`'s stacks, with bundling and under cdk-nag, serves every test of a template."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from joiner_sandbox import toolchain
from joiner_stacks.names import name_for
from tests.support import cluster
from tests.support.templates import Template

IAM = "arn:aws:iam::123456789012"
CLUSTERS = {
    "demo": {"cluster_name": "demo", "tuning": {"max_claims_per_pass": 7}},
    "bare": {
        "cluster_name": "bare",
        "shim": False,
        "dashboard": False,
        "node_roles": ["team/Node", f"{IAM}:role/Other"],
        "alarm_topic_arn": "arn:aws:sns:us-east-1:123456789012:pager",
    },
    # The longest name that EKS allows, since names and policies have limits.
    "full": {
        "cluster_name": "f" * 100,
        "account": "123456789012",
        "region": "ap-southeast-2",
        "surge": True,
        "vpc": {"vpc_id": "vpc-0123abcd", "subnet_ids": ["subnet-0123abcd"], "security_group_ids": ["sg-0123abcd"]},
        "create_node_role": "NewNodes",
        "image_parameters": ["/golden/*"],
        "volume_keys": ["arn:aws:kms:ap-southeast-2:123456789012:key/0123abcd"],
        "permissions_boundary_arn": f"{IAM}:policy/Boundary",
        "bootstrap": ["first.yaml"],
        "shim_image": "mirror.example/python:3",
        "shim_oidc_provider_arn": f"{IAM}:oidc-provider/issuer.example/id/1",
    },
    "observer": {"cluster_name": "observer", "mode": "observe", "bootstrap": ["first.yaml"]},
    "gitops": {"cluster_name": "gitops", "install": False},
}


@pytest.fixture(scope="session")
def assembly(tmp_path_factory):
    out, project = tmp_path_factory.mktemp("cdk.out"), tmp_path_factory.mktemp("project")
    (project / "first.yaml").write_text(yaml.safe_dump_all([cluster.node_class(), cluster.pool()]))
    context = json.dumps({"joiner": {"clusters": list(CLUSTERS.values())}})
    env = os.environ | {"CDK_OUTDIR": str(out), "CDK_CONTEXT_JSON": context, "JSII_NODE": str(toolchain.node())}
    subprocess.run([sys.executable, Path(__file__).with_name("synthesize.py")], env=env, cwd=project, check=True)
    return out


def _template(key):
    @pytest.fixture(scope="session", name=key)
    def template(assembly):
        return Template(assembly / f"{name_for(CLUSTERS[key]['cluster_name'])}.template.json")

    return template


demo, bare, full, observer, gitops = map(_template, CLUSTERS)
