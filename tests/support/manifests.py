"""Manifests for the tests of the API: Karpenter's own, and ours that set every field."""

from copy import deepcopy
from pathlib import Path

import yaml

from joiner.api.capacitybuffer import CapacityBuffer
from joiner.api.crds.definitions import KINDS
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodeoverlay import NodeOverlay
from joiner.api.nodepool import NodePool
from tests.support.launch import class_spec, requirement
from tests.support.shared import SHARED

_KARPENTER = SHARED / "karpenter"
KARPENTERS_VALID_FILES = sorted(
    path for each in ("v1", "blueprints") for path in (_KARPENTER / "manifests" / each).glob("*.yaml")
)
KARPENTERS_INVALID_FILES = sorted((_KARPENTER / "invalid").glob("*.yaml"))
# The project's own come first, so that a checkout without the reference material still has cases.
EXAMPLE_FILES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
VALID_FILES = [*EXAMPLE_FILES, *KARPENTERS_VALID_FILES]
INVALID_FILES = [Path(__file__).with_name("invalid-pool.yaml"), *KARPENTERS_INVALID_FILES]


def documents(path):
    return [each for each in yaml.load_all(path.read_text(), yaml.CSafeLoader) if each and each["kind"] in KINDS]


def field_to_blame(path):
    return path.read_text().splitlines()[0].removeprefix("# field: ")


def karpenter_crd(kind):
    """As v1.14.1 has it. The schemas come from a later commit, where `kubelet` is an open map."""
    group = kind.API_VERSION.partition("/")[0]
    crd = yaml.load((_KARPENTER / "schemas" / f"{group}_{kind.PLURAL}.yaml").read_text(), yaml.CSafeLoader)
    if kind is EC2NodeClass:
        kubelet = yaml.safe_load((_KARPENTER / "kubelet-schema-v1.14.1.yaml").read_text())
        schema_of(crd)["properties"]["spec"]["properties"]["kubelet"] = kubelet
    return crd


def schema_of(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def manifest(kind, spec, name="example"):
    return {"apiVersion": kind.API_VERSION, "kind": kind.KIND, "metadata": {"name": name}, "spec": deepcopy(spec)}


CLASS_REF = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
BARE_NODE = {"nodeClassRef": CLASS_REF, "requirements": []}
BARE_POOL = {"template": {"spec": BARE_NODE}}

_NODE = {
    "nodeClassRef": CLASS_REF,
    "requirements": [
        requirement("karpenter.k8s.aws/instance-family", "In", "m5", "c5") | {"minValues": 2},
        requirement("karpenter.k8s.aws/instance-cpu", "Gte", "4"),
    ],
    "taints": [{"key": "example.com/team", "value": "blue", "effect": "NoSchedule"}],
    "startupTaints": [{"key": "starting", "effect": "NoExecute"}],
    "expireAfter": "1h30m",
    "terminationGracePeriod": "90s",
}
_BUDGET = {"nodes": "20%", "reasons": ["Empty", "Drifted"], "schedule": "0 9 * * mon-fri", "duration": "8h"}
_POOL = {
    "template": {"metadata": {"labels": {"team": "blue"}, "annotations": {"note": "any text"}}, "spec": _NODE},
    "disruption": {"consolidateAfter": "Never", "consolidationPolicy": "WhenEmpty", "budgets": [_BUDGET]},
    "limits": {"cpu": "100", "memory": "1Ti"},
    "weight": 10,
}
_KUBELET = {
    "clusterDNS": ["10.0.0.10"],
    "maxPods": 20,
    "podsPerCore": 2,
    "kubeReserved": {"cpu": "200m"},
    "systemReserved": {"memory": "100Mi"},
    "evictionHard": {"memory.available": "5%"},
    "evictionSoft": {"memory.available": "500Mi"},
    "evictionSoftGracePeriod": {"memory.available": "1m"},
    "evictionMaxPodGracePeriod": 60,
    "imageGCHighThresholdPercent": 85,
    "imageGCLowThresholdPercent": 80,
    "cpuCFSQuota": True,
}
_EBS = {"volumeSize": "100Gi", "volumeType": "gp3", "iops": 3000, "throughput": 125, "encrypted": True, "kmsKeyID": "k"}
_SNAPSHOT = {"snapshotID": "snap-1", "volumeInitializationRate": 100, "deleteOnTermination": True}
_CLASS = class_spec(
    amiFamily="AL2023",
    kubelet=_KUBELET,
    userData="#!/bin/sh",
    tags={"team": "blue"},
    blockDeviceMappings=[{"deviceName": "/dev/xvda", "rootVolume": True, "ebs": _EBS}, {"ebs": _SNAPSHOT}],
    instanceStorePolicy="RAID0",
    metadataOptions={"httpEndpoint": "enabled", "httpProtocolIPv6": "enabled", "httpPutResponseHopLimit": 2},
    detailedMonitoring=True,
    cpuOptions={"nestedVirtualization": "enabled"},
    context="context",
    associatePublicIPAddress=False,
    ipPrefixCount=1,
    connectionTracking={"tcpEstablishedTimeout": 60, "udpStreamTimeout": 60, "udpTimeout": 30},
    networkInterfaces=[
        {"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"},
        {"networkCardIndex": 0, "deviceIndex": 1, "interfaceType": "efa-only"},
    ],
    capacityReservationSelectorTerms=[{"id": "cr-1"}, {"ownerID": "123456789012", "instanceMatchCriteria": "open"}],
    placementGroupSelector={"name": "close"},
)
_CLASS_BY_ID = {
    "instanceProfile": "mine",
    "amiFamily": "Custom",
    "amiSelectorTerms": [{"id": "ami-1"}, {"name": "mine-*", "owner": "self"}, {"ssmParameter": "/image"}],
    "subnetSelectorTerms": [{"id": "subnet-1"}],
    "securityGroupSelectorTerms": [{"id": "sg-1"}, {"name": "web"}],
}
_CLASS_ON_HOSTS = class_spec(
    networkInterfaces=[{"description": "node", "associatePublicIPAddress": False}, {"ipv6AddressCount": 1}],
    licenseSelectorTerms=[{"name": "windows"}, {"arn": "arn:aws:license-manager:us-east-1:1:license-configuration:l"}],
    hostResourceGroup={"name": "hosts"},
)
_OVERLAY = {
    "requirements": [{"key": "kubernetes.io/arch", "operator": "NotIn", "values": ["arm64"]}],
    "priceAdjustment": "-20%",
    "capacity": {"example.com/slot": "4"},
    "weight": 10,
}
_SCALED_BUFFER = {"scalableRef": {"kind": "Deployment", "name": "web"}, "percentage": 10, "limits": {"cpu": "8"}}

SAMPLES = {
    "pool": manifest(NodePool, _POOL),
    "static-pool": manifest(NodePool, BARE_POOL | {"replicas": 2, "limits": {"nodes": "3"}}),
    "claim": manifest(NodeClaim, _NODE | {"resources": {"requests": {"cpu": "1500m"}}}),
    "class": manifest(EC2NodeClass, _CLASS),
    "class-by-id": manifest(EC2NodeClass, _CLASS_BY_ID),
    "class-on-hosts": manifest(EC2NodeClass, _CLASS_ON_HOSTS),
    "overlay": manifest(NodeOverlay, _OVERLAY),
    "priced-overlay": manifest(NodeOverlay, {"requirements": [], "price": "0.25"}),
    "buffer": manifest(CapacityBuffer, {"podTemplateRef": {"name": "spare"}, "replicas": 2}),
    "scaled-buffer": manifest(CapacityBuffer, _SCALED_BUFFER),
}
