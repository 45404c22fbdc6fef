"""Returns a cluster to how it was, which is much quicker than starting another."""

import time
from collections import defaultdict

from joiner.api import prometheus
from joiner.api.base import Json
from joiner.api.installation import NAMESPACE
from joiner.api.pauses import CONFIG_MAP
from joiner_sandbox.api_client import ApiClient, ApiError
from joiner_sandbox.errors import SandboxError

# Owners come before what they own, or it would be made again.
_KINDS = {
    # First, since they can refuse the other deletions.
    "/apis/admissionregistration.k8s.io/v1": [
        "validatingwebhookconfigurations",
        "mutatingwebhookconfigurations",
        "validatingadmissionpolicybindings",
        "validatingadmissionpolicies",
    ],
    "/apis/autoscaling.x-k8s.io/v1beta1": ["capacitybuffers"],
    "/apis/apps/v1": ["deployments", "statefulsets", "daemonsets", "replicasets"],
    "/apis/batch/v1": ["cronjobs", "jobs"],
    "/apis/policy/v1": ["poddisruptionbudgets"],
    "/apis/karpenter.sh/v1": ["nodeclaims", "nodepools"],
    "/apis/karpenter.sh/v1alpha1": ["nodeoverlays"],
    "/apis/karpenter.k8s.aws/v1": ["ec2nodeclasses"],
    "/apis/storage.k8s.io/v1": ["volumeattachments", "csinodes", "csidrivers", "storageclasses"],
    "/apis/resource.k8s.io/v1": ["deviceclasses", "resourceclaims", "resourceslices"],
    "/apis/scheduling.k8s.io/v1": ["priorityclasses"],
    "/apis/node.k8s.io/v1": ["runtimeclasses"],
    "/api/v1": [
        "nodes",
        "pods",
        "podtemplates",
        "persistentvolumeclaims",
        "persistentvolumes",
        "services",
        "limitranges",
        "resourcequotas",
        "namespaces",
    ],
}
# By name, as Kubernetes keeps some of its own beside them.
_CONFIG_MAPS = (CONFIG_MAP, prometheus.INDEX, "aws-auth")
_COORDINATION = "/apis/coordination.k8s.io/v1"
_NOW = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}


def _served(api: ApiClient, root: str, plurals: list[str]) -> list[str]:
    """An older control plane lacks some kinds."""
    names = {each["name"] for each in (api.if_found("GET", root) or {}).get("resources", ())}
    return [plural for plural in plurals if plural in names]


class Baseline:
    """Notes what exists when it is made. It undoes additions, not changes."""

    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._kinds = {root: _served(api, root, plurals) for root, plurals in _KINDS.items()}
        self._kept = {
            item["metadata"]["uid"]
            for root, plurals in self._kinds.items()
            for plural in plurals
            for item in api.items(f"{root}/{plural}")
        }

    def restore(self) -> None:
        deadline = time.monotonic() + 300
        kinds = [(root, plural) for root, plurals in self._kinds.items() for plural in plurals]
        while left := [plural for root, plural in kinds if self._remove(root, plural)]:
            if time.monotonic() > deadline:
                raise SandboxError(f"Could not clear the cluster of {', '.join(left)}.")
        for name in _CONFIG_MAPS:
            self._api.if_found("DELETE", f"/api/v1/namespaces/{NAMESPACE}/configmaps/{name}", _NOW)
        # The API server holds the others, and would only make them again.
        for lease in self._api.items(f"{_COORDINATION}/leases?labelSelector=!apiserver.kubernetes.io/identity"):
            meta = lease["metadata"]
            self._api.if_found("DELETE", f"{_COORDINATION}/namespaces/{meta['namespace']}/leases/{meta['name']}", _NOW)
        for namespace in {event["metadata"]["namespace"] for event in self._api.items("/api/v1/events")}:
            self._empty(f"/api/v1/namespaces/{namespace}/events")

    def _empty(self, collection: str) -> None:
        # With thousands of objects the server can run out of time, and what it has deleted by then stays deleted.
        for attempts_left in reversed(range(10)):
            try:
                self._api.request("DELETE", collection, _NOW)
                return
            except ApiError as error:
                if error.status not in (0, 504) or not attempts_left:
                    raise

    def _remove(self, root: str, plural: str) -> bool:
        """Whether there was anything to remove."""
        by_collection: dict[str, list[Json]] = defaultdict(list)
        for item in self._api.items(f"{root}/{plural}"):
            namespace = item["metadata"].get("namespace")
            by_collection[f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"].append(item)
        found = False
        for collection, items in by_collection.items():
            added = [item["metadata"] for item in items if not self._keeps(item)]
            found = found or bool(added)
            for meta in added:
                if meta.get("finalizers"):
                    released = {"metadata": {"finalizers": None}}
                    self._api.if_found(
                        "PATCH", f"{collection}/{meta['name']}", released, content_type="merge-patch+json"
                    )
            if len(added) == len(items):
                self._empty(collection)
                continue
            for meta in added:
                self._api.if_found("DELETE", f"{collection}/{meta['name']}", _NOW)
                if plural == "namespaces":
                    # Its controller would take five seconds to find it empty.
                    self._api.if_found(
                        "PUT", f"{collection}/{meta['name']}/finalize", {"metadata": {"name": meta["name"]}}
                    )
        return found

    def _keeps(self, item: Json) -> bool:
        meta = item["metadata"]
        if item.get("spec", {}).get("nodeName"):
            return False
        # What a kept object owns, such as the shim's pod, would only be made again.
        if any(owner["uid"] in self._kept for owner in meta.get("ownerReferences", [])):
            self._kept.add(meta["uid"])
        return meta["uid"] in self._kept
