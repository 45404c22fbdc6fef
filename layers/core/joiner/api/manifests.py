"""Everything that Joiner installs in a cluster, in the order in which it is applied."""

import hashlib
import json
from dataclasses import dataclass

from joiner.api import admission, labels, prometheus
from joiner.api.base import Json
from joiner.api.crds.definitions import crds
from joiner.api.installation import CONTROLLERS_GROUP, MANAGED_BY, NAMESPACE, SHIM_NAME
from joiner.api.leases import CATALOG_CONFIG_MAP, HEARTBEAT_LEASE
from joiner.api.pauses import CONFIG_MAP

# Lambda's base image, for its Python and boto3: AWS publishes it for both architectures and keeps it patched.
SHIM_IMAGE = "public.ecr.aws/lambda/python:3.13"

_RBAC = "rbac.authorization.k8s.io"
CLUSTER_ROLE = f"/apis/{_RBAC}/v1/clusterroles/joiner"
_READ = "get list"
_SHIM_PROGRAM = "shim.py"
_METRICS_PORT = "http-metrics"
_METRICS = f"configmaps:{' '.join((prometheus.INDEX, *prometheus.PARTS))}"
# API group, resources, verbs. `resource:names` is those objects only.
_CONTROLLER_RULES = (
    ("", "limitranges namespaces nodes persistentvolumeclaims persistentvolumes pods services", _READ),
    ("apps", "daemonsets deployments", _READ),
    ("coordination.k8s.io", "leases", _READ),
    ("node.k8s.io", "runtimeclasses", _READ),
    ("policy", "poddisruptionbudgets", _READ),
    ("storage.k8s.io", "csinodes storageclasses volumeattachments", _READ),
    ("resource.k8s.io", "deviceclasses resourceslices", "list"),
    # What a CapacityBuffer can refer to.
    ("", "podtemplates", "get"),
    ("apps", "replicasets statefulsets", "get"),
    ("karpenter.sh", "nodeclaims", f"{_READ} create patch delete"),
    ("karpenter.sh", "nodeoverlays", _READ),
    ("autoscaling.x-k8s.io", "capacitybuffers", _READ),
    ("autoscaling.x-k8s.io", "capacitybuffers/status", "patch"),
    ("karpenter.sh", "nodepools", f"{_READ} patch"),
    ("karpenter.sh", "nodeclaims/status nodeoverlays/status nodepools/status", "patch"),
    # Some clusters demand this of whoever sets an owner reference that blocks deletion.
    ("karpenter.sh", "nodeclaims/finalizers nodepools/finalizers", "update"),
    ("karpenter.k8s.aws", "ec2nodeclasses", f"{_READ} patch"),
    ("karpenter.k8s.aws", "ec2nodeclasses/status", "patch"),
    ("apiextensions.k8s.io", "customresourcedefinitions:ec2nodeclasses.karpenter.k8s.aws", "get"),
    ("", "nodes", "patch delete"),
    ("", "pods", "delete"),
    ("", "pods/eviction", "create"),
    ("", "events", "create patch"),
    ("", f"configmaps:{CONFIG_MAP}", "get"),
    ("", f"configmaps:{CATALOG_CONFIG_MAP}", "create patch"),
    ("", _METRICS, "get create patch"),
    ("coordination.k8s.io", f"leases:{HEARTBEAT_LEASE}", "create patch"),
)
# Added by the stack's `steering` and `surge` settings. A watch is of no use without the patch of its barrier.
_PATCH_PODS = ("", "pods", "patch watch")
_SHIM_RULES = (
    ("", "nodes pods", "list watch"),
    ("karpenter.sh", "nodeclaims nodeoverlays nodepools", "list watch"),
    ("karpenter.k8s.aws", "ec2nodeclasses", "list watch"),
    ("", _METRICS, "get"),
    ("autoscaling.x-k8s.io", "capacitybuffers", "list watch"),
)


@dataclass(frozen=True)
class Shim:
    # By file name.
    sources: dict[str, str]
    region: str
    provisioning_queue_url: str
    lifecycle_queue_url: str
    image: str = SHIM_IMAGE
    # For IRSA. Pod Identity needs nothing in the cluster.
    role_arn: str | None = None


@dataclass(frozen=True)
class Rights:
    """What the functions may do in the cluster."""

    observe: bool = False
    surge: bool = False
    steering: bool = False

    @property
    def patch_pods(self) -> bool:
        return (self.steering or self.surge) and not self.observe

    def rules(self) -> tuple[tuple[str, str, str], ...]:
        rules = (*_CONTROLLER_RULES, *([_PATCH_PODS] if self.patch_pods else []))
        if not self.observe:
            return rules
        reads = ((group, on, [each for each in verbs.split() if each in _READ.split()]) for group, on, verbs in rules)
        return tuple((group, on, " ".join(verbs)) for group, on, verbs in reads if verbs)


def manifests(rights: Rights, shim: Shim | None, manager: str) -> list[Json]:
    """`manager` is the label by which the stack tells its own objects from those that GitOps has taken over."""
    objects = [*controller_manifests(rights), *(shim_manifests(shim) if shim else ())]
    for each in objects:
        each["metadata"]["labels"][MANAGED_BY] = manager
    return [*crds(), *objects]


def controller_manifests(rights: Rights) -> list[Json]:
    group = {"kind": "Group", "apiGroup": _RBAC, "name": CONTROLLERS_GROUP}
    everything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"], "namespaces": ["*"], "clusterScope": True}
    # An overloaded API server would otherwise queue the functions with ordinary users, just when nodes are needed.
    flow = {
        "priorityLevelConfiguration": {"name": "workload-high"},
        "matchingPrecedence": 1000,
        "distinguisherMethod": {"type": "ByUser"},
        "rules": [
            {"subjects": [{"kind": "Group", "group": {"name": CONTROLLERS_GROUP}}], "resourceRules": [everything]}
        ],
    }
    return [
        *(policy_manifests(rights) if rights.patch_pods else ()),
        *_granted("joiner", rights.rules(), group),
        _object("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "joiner", spec=flow),
    ]


def policy_manifests(rights: Rights) -> list[Json]:
    spec = admission.policy_spec(steering=rights.steering, surge=rights.surge)
    return [
        _object(admission.API_VERSION, "ValidatingAdmissionPolicy", admission.POLICY, spec=spec),
        _object(
            admission.API_VERSION, "ValidatingAdmissionPolicyBinding", admission.POLICY, spec=admission.binding_spec()
        ),
    ]


def shim_manifests(shim: Shim) -> list[Json]:
    account = {"kind": "ServiceAccount", "name": SHIM_NAME, "namespace": NAMESPACE}
    selector = {labels.SHIM: "true"}
    service_account = _object("v1", "ServiceAccount", SHIM_NAME, NAMESPACE)
    # These annotations restart the pod when its program or its identity changes.
    annotations = {"joiner/source-hash": hashlib.sha256(json.dumps(shim.sources).encode()).hexdigest()[:16]}
    if shim.role_arn:
        annotations["joiner/role"] = shim.role_arn
        service_account["metadata"]["annotations"] = {
            "eks.amazonaws.com/role-arn": shim.role_arn,
            "eks.amazonaws.com/sts-regional-endpoints": "true",
        }
    deployment = {
        "replicas": 1,
        "revisionHistoryLimit": 2,
        "selector": {"matchLabels": selector},
        "template": {"metadata": {"labels": selector, "annotations": annotations}, "spec": _shim_pod(shim)},
    }
    return [
        service_account,
        *_granted(SHIM_NAME, _SHIM_RULES, account),
        # The shim must never cause a node, so it gives up even its pod slot to any workload that needs it.
        _object("scheduling.k8s.io/v1", "PriorityClass", SHIM_NAME, value=-1000, preemptionPolicy="Never"),
        _object("v1", "ConfigMap", SHIM_NAME, NAMESPACE, data=shim.sources),
        _object("apps/v1", "Deployment", SHIM_NAME, NAMESPACE, spec=deployment),
        _metrics_service(selector),
    ]


def _metrics_service(selector: dict[str, str]) -> Json:
    port = {"name": _METRICS_PORT, "port": prometheus.PORT, "targetPort": _METRICS_PORT}
    service = _object("v1", "Service", prometheus.SERVICE, NAMESPACE, spec={"selector": selector, "ports": [port]})
    # For a ServiceMonitor to select it by.
    service["metadata"]["labels"]["app.kubernetes.io/name"] = "joiner"
    return service


def _shim_pod(shim: Shim) -> Json:
    environment = {
        "AWS_REGION": shim.region,
        # Without an identity of its own, the shim must not borrow the node's.
        "AWS_EC2_METADATA_DISABLED": "true",
        "JOINER_METRICS_HOST": "::",
        "JOINER_METRICS_PORT": str(prometheus.PORT),
        "JOINER_PROVISIONING_QUEUE_URL": shim.provisioning_queue_url,
        "JOINER_LIFECYCLE_QUEUE_URL": shim.lifecycle_queue_url,
    }
    container = {
        "name": "shim",
        "image": shim.image,
        "command": ["python3", f"/etc/joiner/{_SHIM_PROGRAM}"],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "ports": [{"name": _METRICS_PORT, "containerPort": prometheus.PORT}],
        # Plans leave no room for the shim. An absent request would default to the limit.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": "program", "mountPath": "/etc/joiner", "readOnly": True}],
    }
    # Python finds the package because it is beside the program.
    items = [{"key": name, "path": name if name == _SHIM_PROGRAM else f"joiner_shim/{name}"} for name in shim.sources]
    unmanaged = {"matchExpressions": [{"key": labels.NODE_POOL, "operator": "DoesNotExist"}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": unmanaged}]}
    return {
        "serviceAccountName": SHIM_NAME,
        "priorityClassName": SHIM_NAME,
        "terminationGracePeriodSeconds": 5,
        "nodeSelector": {labels.OS: "linux"},
        "affinity": {"nodeAffinity": preferred},
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "runAsGroup": 65534,
            "fsGroup": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "program", "configMap": {"name": SHIM_NAME, "items": items}}],
    }


def _granted(name: str, rules: tuple[tuple[str, str, str], ...], subject: Json) -> list[Json]:
    spelled = [_rule(*each) for each in rules]
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
    return [
        _object(f"{_RBAC}/v1", "ClusterRole", name, rules=spelled),
        _object(f"{_RBAC}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=[subject]),
    ]


def _rule(group: str, on: str, verbs: str) -> Json:
    resources, _, names = on.partition(":")
    rule = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return rule | ({"resourceNames": names.split()} if names else {})


def _object(api_version: str, kind: str, name: str, namespace: str = "", **body: object) -> Json:
    metadata: Json = {"name": name, "labels": {"app.kubernetes.io/part-of": "joiner"}}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
