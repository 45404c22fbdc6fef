"""What a kubelet and the cloud controller write to the API server."""

from datetime import UTC, datetime

from joiner.api.base import Json
from joiner_sandbox.aws.ec2.instances import SimInstance
from joiner_sandbox.nodes.bootstrap import Bootstrap
from joiner_sandbox.nodes.capacity import resources


def provider_id(instance: SimInstance) -> str:
    return f"aws:///{instance.zone}/{instance.id}"


def node(instance: SimInstance, boot: Bootstrap, kubernetes_version: str) -> Json:
    name = instance.private_dns_name
    arch = "arm64" if "arm64" in instance.info["ProcessorInfo"]["SupportedArchitectures"] else "amd64"
    capacity, allocatable = resources(instance.info, instance.launch_data, boot)
    labels = {
        "kubernetes.io/arch": arch,
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": boot.os,
        **boot.labels,
        "node.kubernetes.io/instance-type": instance.instance_type,
        "topology.k8s.aws/zone-id": instance.zone_id,
        "topology.kubernetes.io/region": instance.zone[:-1],
        "topology.kubernetes.io/zone": instance.zone,
    }
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": provider_id(instance), "taints": boot.taints},
        "status": {
            "capacity": capacity,
            "allocatable": allocatable,
            "addresses": [{"type": "InternalDNS", "address": name}],
            "conditions": [condition("Ready", "True", "KubeletReady")],
            "nodeInfo": {
                "architecture": arch,
                "operatingSystem": boot.os,
                "kubeletVersion": f"v{kubernetes_version}.0-simulated",
            },
        },
    }


def condition(kind: str, status: str, reason: str) -> Json:
    now = _now()
    return {"type": kind, "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}


def lease(node_name: str, node_uid: str, seconds: int) -> Json:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_uid}
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": node_name, "ownerReferences": [owner]},
        "spec": {"holderIdentity": node_name, "leaseDurationSeconds": seconds, "renewTime": renewed},
    }


def running_pod(images: dict[str, str]) -> Json:
    """The status of a pod whose containers, given by name and image, have all started."""
    now = _now()
    started = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": now}
            for kind in ("Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [{"name": name, "image": image, **started} for name, image in images.items()],
    }


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
