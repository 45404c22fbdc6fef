"""Events, which show in `kubectl describe`, evictions, which honour disruption budgets, and tolerations."""

import json
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from joiner.api.base import Json, KubeObject, digest, timestamp
from joiner.api.k8s.pod import Pod
from joiner.api.k8s.taints import Taint
from joiner.kube.client import FIELD_MANAGER, Kube, path_of
from joiner.kube.errors import Busy, Conflict, KubeError, NotFound, Refused
from joiner.kube.pages import parse

_LONGEST_MESSAGE = 2000

T = TypeVar("T", bound=KubeObject)


def publish(
    kube: Kube, obj: KubeObject, reason: str, message: str, *, warning: bool, now: datetime, on_node: str = ""
) -> None:
    """The name follows from the content, so saying the same again adds nothing until the first has expired.

    With `on_node`, the event is that node's instead of the object's.
    """
    namespace = obj.namespace or "default"
    subject = {"apiVersion": obj.API_VERSION, "kind": obj.KIND, "name": obj.name, "uid": obj.metadata.uid}
    said = [obj.metadata.uid, reason, message]
    if on_node:
        # A kubelet too gives the node's name as its UID, so kubectl looks for that.
        subject, said = {"apiVersion": "v1", "kind": "Node", "name": on_node, "uid": on_node}, [*said, on_node]
    name = f"{subject['name'][:200].rstrip('.-')}.{digest([json.dumps(said)])}"
    event = {
        "metadata": {"name": name},
        "involvedObject": subject | ({"namespace": namespace} if obj.namespace else {}),
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "type": "Warning" if warning else "Normal",
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
    with suppress(Conflict):
        kube.request("POST", f"/api/v1/namespaces/{namespace}/events", body=event, wait_if_busy=False)


def annotate_briefly(kube: Kube, obj: T, annotations: dict[str, str], *, locked: bool = True) -> T:
    """For a note that is not worth waiting for a webhook or a busy server. If `locked`, `obj` must be current."""
    guard = {"resourceVersion": obj.metadata.resource_version} if locked else {"uid": obj.metadata.uid}
    body, merge = {"metadata": {"annotations": annotations, **guard}}, "application/merge-patch+json"
    reply = kube.request(
        "PATCH", path_of(obj), query={"timeout": "2s"}, body=body, content_type=merge, wait_if_busy=False
    )
    return parse(type(obj), reply)


def add_toleration(kube: Kube, pod: Pod, taint: Taint, *, locked: bool = False, dry_run: bool = False) -> None:
    """A JSON patch, as a merge patch would replace the list with Joiner's slim copy of it."""
    toleration = {"key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect}
    addition: Json = {"path": "/spec/tolerations/-", "value": toleration}
    if not (pod.spec.tolerations or pod.spec.steered_to):
        addition = {"path": "/spec/tolerations", "value": [toleration]}
    steps = [{"op": "test", "path": "/metadata/uid", "value": pod.metadata.uid}, {"op": "add", **addition}]
    if locked:
        steps.insert(0, {"op": "test", "path": "/metadata/resourceVersion", "value": pod.metadata.resource_version})
    # A webhook may hang for longer than a function lives.
    query = {"timeout": "5s", "dryRun": "All" if dry_run else ""}
    kube.request("PATCH", path_of(pod), query=query, body=steps, content_type="application/json-patch+json")


def evict(kube: Kube, pod: Pod) -> str | None:
    """Returns why the pod may not go yet, or None once it is going."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    }
    try:
        kube.request("POST", f"{path_of(pod)}/eviction", body=eviction, wait_if_busy=False)
    except (NotFound, Conflict):
        return None
    except KubeError as error:
        # Busy is a spent budget, and 500 is budgets that overlap.
        if isinstance(error, Refused | Busy) or error.status == 500:
            return error.message
        raise
    return None
