"""What `kubectl apply` does for an object that does not exist yet, without the cost of starting kubectl."""

import json

from joiner.api.base import Json
from joiner_sandbox.api_client import ApiClient, ApiError

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_OPTIONS = "fieldManager=kubectl-client-side-apply&fieldValidation=Strict"


def create(api: ApiClient, manifest: Json) -> bool:
    """False leaves the object to kubectl, which merges it into the one that exists, or says what is wrong with it."""
    version, meta = manifest.get("apiVersion", ""), dict(manifest.get("metadata") or {})
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    try:
        resources = api.request("GET", root).get("resources", ())
        kind = next((each for each in resources if each["kind"] == manifest.get("kind")), None)
        if kind is None or "/" in kind["name"] or not meta.get("name"):
            return False
        if kind["namespaced"]:
            root += f"/namespaces/{meta.setdefault('namespace', 'default')}"
        if api.if_found("GET", f"{root}/{kind['name']}/{meta['name']}"):
            return False
        meta["annotations"] = meta.get("annotations") or {}
        applied = json.dumps(manifest | {"metadata": meta}, sort_keys=True, separators=(",", ":"))
        meta["annotations"] = meta["annotations"] | {_LAST_APPLIED: applied + "\n"}
        api.request("POST", f"{root}/{kind['name']}?{_OPTIONS}", manifest | {"metadata": meta})
    except ApiError:
        return False
    return True
