"""What the shim watches, and which changes are news to Joiner."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from joiner_shim.api_server import Json

BUFFERS = "/apis/autoscaling.x-k8s.io/v1beta1/capacitybuffers"
RESERVED, UNREGISTERED = "joiner/reserved", "karpenter.sh/unregistered"


# Each function below sums up what Joiner cares about in an object, or gives None if it does not care.


def pod_state(pod: Json) -> object:
    meta = pod["metadata"]
    if "joiner/shim" in meta.get("labels", {}) or "deletionTimestamp" in meta:
        return None
    if any(owner["kind"] == "DaemonSet" for owner in meta.get("ownerReferences", ())):
        return None
    # A nominated pod is getting room by preemption.
    if _condition(pod, "PodScheduled").get("reason") != "Unschedulable" or pod["status"].get("nominatedNodeName"):
        return None
    # Each toleration that Joiner adds raises the generation, where pods have one, and is no news to Joiner.
    steered = sum(each.get("key") == RESERVED for each in pod.get("spec", {}).get("tolerations") or ())
    return max(meta.get("generation", 0) - steered, 0)


def spec_state(obj: Json) -> object:
    return obj["metadata"]["generation"], "deletionTimestamp" in obj["metadata"]


def pool_state(pool: Json) -> object:
    annotations = pool["metadata"].get("annotations", {})
    return spec_state(pool), annotations.get("joiner/sleep"), annotations.get("joiner/awake")


def claim_state(claim: Json) -> object:
    meta = claim["metadata"]
    # `provision` announces the claims that it makes, but `joiner doctor --launch` cannot.
    return meta.get("deletionTimestamp") or meta.get("annotations", {}).get("joiner/trial")


def node_state(node: Json) -> object:
    meta, spec = node["metadata"], node.get("spec", {})
    taints = {(taint["key"], taint.get("value", ""), taint["effect"]) for taint in spec.get("taints", ())}
    # A drain reserves many nodes at once and opens them again itself, which is no news to their own claims.
    taints -= {each for each in taints if each[0] == RESERVED and each[1].startswith("drain.i-")}
    # Nor is the taint that mirrors a cordon.
    taints -= {each for each in taints if each[0] == "node.kubernetes.io/unschedulable"}
    # A node with custom user data may arrive with the taint but without the label.
    if "karpenter.sh/nodepool" not in meta.get("labels", {}) and not any(each[0] == UNREGISTERED for each in taints):
        return None
    own = {each for each in taints if each[0] in (RESERVED, UNREGISTERED)}
    ready, allocatable = _condition(node, "Ready").get("status"), node.get("status", {}).get("allocatable")
    return own, (ready, taints - own, allocatable, spec.get("providerID"), "deletionTimestamp" in meta)


def is_node_news(before: Any, after: Any) -> bool:
    """Joiner need not be told that it has lifted its own taints."""
    return before[1] != after[1] or not after[0] <= before[0]


def node_is_settled(node: Json) -> bool:
    meta = node["metadata"]
    initialized = meta.get("labels", {}).get("karpenter.sh/initialized") == "true"
    return initialized and _condition(node, "Ready").get("status") == "True" and "deletionTimestamp" not in meta


def _condition(obj: Json, type_: str) -> Json:
    return next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == type_), {})


@dataclass(frozen=True)
class Subject:
    hint: str
    field: str
    path: str
    state: Callable[[Json], object]
    removal_matters: bool = False
    selector: str = ""
    # Objects not worth a message when the shim starts, which it does whenever its node is replaced.
    settled: Callable[[Json], bool] = lambda _: False
    # A cluster may lack its CRD, and that is no reason for an alarm.
    optional: bool = False
    # Given an object's last state and its new one.
    is_news: Callable[[Any, Any], bool] = operator.ne


SUBJECTS = (
    Subject("provision", "pods", "/api/v1/pods", pod_state, selector="spec.nodeName="),
    Subject("provision", "nodePools", "/apis/karpenter.sh/v1/nodepools", pool_state, removal_matters=True),
    Subject("provision", "nodeClasses", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses", spec_state, removal_matters=True),
    Subject("provision", "nodeOverlays", "/apis/karpenter.sh/v1alpha1/nodeoverlays", spec_state, True, optional=True),
    Subject("provision", "capacityBuffers", BUFFERS, spec_state, optional=True),
    Subject("lifecycle", "nodes", "/api/v1/nodes", node_state, True, settled=node_is_settled, is_news=is_node_news),
    Subject("lifecycle", "claims", "/apis/karpenter.sh/v1/nodeclaims", claim_state),
)
