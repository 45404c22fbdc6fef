"""Objects with the bulk that they have on EKS, most of which Joiner must read past."""

import uuid
from collections.abc import Iterator
from typing import Any

from joiner.api import labels
from joiner.api.base import Json

_DAEMONS = ("aws-node", "kube-proxy", "ebs-csi-node")
DAEMONS_PER_NODE = len(_DAEMONS)
DAEMON_REQUESTS = {"cpu": "50m", "memory": "64Mi"}
_STAGES = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_ACCOUNT_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def uid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def node_status(status: Json, since: str) -> Json:
    pressures = [{"type": f"{each}Pressure", "status": "False"} for each in ("Memory", "Disk", "PID")]
    said = {"reason": "KubeletReports", "message": "as the kubelet last said", "lastTransitionTime": since}
    said["lastHeartbeatTime"] = since
    images = [
        {"names": [f"{_image(n)}@sha256:{uid(str(n)).replace('-', '') * 2}", f"{_image(n)}:v1"], "sizeBytes": 10**8}
        for n in range(30)
    ]
    conditions = [each | said for each in (*pressures, {"type": "Ready", "status": "True"})]
    return status | {"conditions": conditions, "images": images}


def with_managed_fields(obj: Json) -> Json:
    owned = [{"f:metadata": _fields(obj["metadata"]), "f:spec": _fields(obj["spec"])}, _fields(obj["status"])]
    entries = [{"manager": "manager", "operation": "Update", "fieldsType": "FieldsV1", "fieldsV1": f} for f in owned]
    return obj | {"metadata": obj["metadata"] | {"managedFields": entries}}


def daemon_sets() -> Iterator[Json]:
    for name in _DAEMONS:
        metadata = {"name": name, "namespace": "kube-system", "uid": uid(name), "generation": 1}
        yield {"metadata": metadata, "spec": {"template": {"metadata": {}, "spec": _daemon_spec(name)}}}


def daemon_pods(since: str) -> Iterator[Json]:
    for name in _DAEMONS:
        pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["@node@"]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pinned]}}}
        yield _pod(name, "kube-system", "DaemonSet", _daemon_spec(name) | {"affinity": affinity}, since)


def workload_pod(number: int, requests: Json, since: str) -> Json:
    """A third of the workloads are spread over zones, and a sixth over nodes."""
    name = f"app{number}"
    spec, selector = _spec(name, requests), {"matchLabels": {"app": name}}
    if number % 3 == 0:
        spread = {"maxSkew": 30, "topologyKey": labels.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [spread | {"labelSelector": selector}]
    elif number % 6 == 1:
        term = {"topologyKey": labels.HOSTNAME, "labelSelector": selector}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return _pod(name, _namespace(number), "ReplicaSet", spec, since)


def budget(number: int) -> Json:
    name = f"app{number}"
    return {
        "metadata": {"name": name, "namespace": _namespace(number), "uid": uid(f"budget-{name}")},
        "spec": {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": 1},
        "status": {"disruptionsAllowed": 1, "currentHealthy": 60, "desiredHealthy": 59, "expectedPods": 60},
    }


def _namespace(number: int) -> str:
    return f"team{number % 40}"


def _image(name: object) -> str:
    return f"registry.example.com/platform/services/{name}"


def _daemon_spec(name: str) -> Json:
    return _spec(name, DAEMON_REQUESTS) | {"tolerations": [{"operator": "Exists"}], "priority": 2000001000}


def _spec(name: str, requests: Json) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 1}
    container = {
        "name": name,
        "image": f"{_image(name)}:v1",
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_NUMBER_{n}", "value": f"{name}.value-{n}.svc.cluster.local"} for n in range(10)],
        "resources": {"requests": requests, "limits": {"memory": requests["memory"]}},
        "volumeMounts": [{"name": "kube-api-access-@tag@", "readOnly": True, "mountPath": _ACCOUNT_MOUNT}],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "imagePullPolicy": "IfNotPresent",
    }
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    waits = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    return {
        "volumes": [{"name": "kube-api-access-@tag@", "projected": {"sources": sources, "defaultMode": 420}}],
        "containers": [container],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": name,
        "schedulerName": "default-scheduler",
        "tolerations": [{"key": f"node.kubernetes.io/{each}", **waits} for each in ("not-ready", "unreachable")],
        "priority": 0,
    }


def _pod(name: str, namespace: str, kind: str, spec: Json, since: str) -> Json:
    """What differs between replicas is left as @tag@, @uid@, @node@ and @time@."""
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid(name), "controller": True}
    metadata = {
        "name": f"{name}-@tag@",
        "generateName": f"{name}-",
        "namespace": namespace,
        "uid": "@uid@",
        "resourceVersion": "1",
        "generation": 1,
        "creationTimestamp": "@time@",
        "labels": {"app": name, "app.kubernetes.io/part-of": namespace, "pod-template-hash": uid(name)[:8]},
        "annotations": {"prometheus.io/scrape": "true", "kubectl.kubernetes.io/restartedAt": since},
        "ownerReferences": [owner | {"blockOwnerDeletion": True}],
    }
    running = {
        "name": name,
        "state": {"running": {"startedAt": "@time@"}},
        "ready": True,
        "restartCount": 0,
        "image": f"{_image(name)}:v1",
        "imageID": f"{_image(name)}@sha256:{uid(name).replace('-', '') * 2}",
        "containerID": "containerd://@uid@@uid@",
        "resources": spec["containers"][0]["resources"],
    }
    passed = {"status": "True", "lastProbeTime": None, "lastTransitionTime": "@time@"}
    status = {
        "phase": "Running",
        "conditions": [{"type": each, **passed} for each in _STAGES],
        "hostIP": "10.0.0.1",
        "podIP": "10.0.0.2",
        "startTime": "@time@",
        "containerStatuses": [running],
        "qosClass": "Burstable",
    }
    return with_managed_fields({"metadata": metadata, "spec": spec | {"nodeName": "@node@"}, "status": status})


def _fields(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(each) for key, each in value.items()}
    if isinstance(value, list):
        keyed = ((key, each) for each in value for key in ("name", "type") if isinstance(each, dict) and key in each)
        return {f'k:{{"{key}":"{each[key]}"}}': {".": {}, **_fields(each)} for key, each in keyed}
    return {}
