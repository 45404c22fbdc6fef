"""Node classes, claims and a cluster for the tests of launching."""

import email

import yaml

from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass

ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")

CLUSTER = ClusterInfo(
    name="test-cluster",
    region="us-east-1",
    endpoint="https://test-cluster",
    certificate_authority="Y2EtYnVuZGxlCg==",
    version="1.34",
    service_cidr="10.100.0.0/16",
    dns_ip="10.0.100.10",
)


def class_spec(**changes):
    """A spec that resolves in the sandbox's cloud. A None removes the field."""
    discovered = [{"tags": {"karpenter.sh/discovery": "demo"}}]
    spec = {
        "role": "KarpenterNodeRole-demo",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": discovered,
        "securityGroupSelectorTerms": discovered,
    }
    return {name: value for name, value in (spec | changes).items() if value is not None}


def resolved_class(zones=ZONES, **spec):
    status = {
        "subnets": [{"id": f"subnet-{zone}", "zone": zone, "zoneID": f"id-{zone}"} for zone in zones],
        "securityGroups": [{"id": "sg-2"}, {"id": "sg-1"}],
        "instanceProfile": "profile",
        "amis": [
            {"id": f"ami-{arch}", "requirements": [requirement("kubernetes.io/arch", "In", arch)]}
            for arch in ("amd64", "arm64")
        ],
    }
    return EC2NodeClass.model_validate({"metadata": {"name": "default"}, "spec": class_spec(**spec), "status": status})


def requirement(key, operator, *values, min_values=None):
    return {"key": key, "operator": operator, "values": list(values), "minValues": min_values}


def claim(*requirements, requests=None, labels=None, **spec):
    return NodeClaim.model_validate(
        {
            "metadata": {"name": "general-abcde", "labels": {"karpenter.sh/nodepool": "general", **(labels or {})}},
            "spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
                "requirements": list(requirements),
                "resources": {"requests": requests or {"cpu": "1", "memory": "1Gi", "pods": "3"}},
                **spec,
            },
        }
    )


def parts(user_data):
    """The content type and text of each part."""
    return [
        (each.get_content_type(), each.get_payload()) for each in email.message_from_string(user_data).get_payload()
    ]


def node_config(user_data):
    """The spec of the last part, which is the generated one."""
    content_type, text = parts(user_data)[-1]
    assert content_type == "application/node.eks.aws"
    return yaml.load(text, yaml.CSafeLoader)["spec"]
