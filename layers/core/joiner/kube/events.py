"""Kubernetes events, which show in `kubectl describe`."""

import json
from contextlib import suppress
from datetime import datetime

from joiner.api.base import KubeObject, timestamp
from joiner.api.digest import digest
from joiner.kube.client import FIELD_MANAGER, Kube
from joiner.kube.errors import Conflict

_LONGEST_MESSAGE = 2000


def publish(kube: Kube, obj: KubeObject, reason: str, message: str, *, warning: bool, now: datetime) -> None:
    """The name follows from the content, so saying the same again adds nothing until the first has expired."""
    namespace = obj.namespace or "default"
    subject = {"apiVersion": obj.API_VERSION, "kind": obj.KIND, "name": obj.name, "uid": obj.metadata.uid}
    name = f"{obj.name[:200].rstrip('.-')}.{digest([json.dumps([obj.metadata.uid, reason, message])])}"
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
