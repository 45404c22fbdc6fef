"""The installed shim as a local process. It stands for a pod on some other node, so it runs bound or not."""

from collections.abc import Mapping
from pathlib import Path

from joiner.api import labels
from joiner.api.base import Json
from joiner.api.installation import NAMESPACE, SHIM_NAME
from joiner_sandbox.api_client import ApiClient
from joiner_sandbox.control_plane import ControlPlane
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.forks import Fork, Forks
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.pod_identity import CREDENTIALS_VARIABLE

# No kubelet renews the token here.
_TOKEN_SECONDS = 365 * 24 * 3600


def _has_identity(api: ApiClient) -> bool:
    """Whether the pod that the process stands for was given one. If there is no pod yet, the next will be."""
    found = api.items(f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={labels.SHIM}")
    pods = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
    variables = (each["name"] for pod in pods for each in pod["spec"]["containers"][0].get("env", ()))
    return not pods or CREDENTIALS_VARIABLE in variables


def mount(pod: Json, data: Mapping[str, str], folder: Path) -> None:
    """Lays out a ConfigMap's data as the pod's volume asks."""
    (volume,) = pod["volumes"]
    for item in volume["configMap"].get("items") or [{"key": key, "path": key} for key in data]:
        path = folder / item["path"]
        path.parent.mkdir(exist_ok=True)
        path.write_text(data[item["key"]])


def spawn_shim(
    plane: ControlPlane,
    api: ApiClient,
    forks: Forks,
    credentials: Mapping[str, str],
    *,
    mounts: Path,
    log: Path,
    port: int,
) -> Fork:
    deployment = api.if_found("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{SHIM_NAME}")
    if deployment is None:
        raise SandboxError("The shim is not installed in this sandbox.")
    pod = deployment["spec"]["template"]["spec"]
    core = f"/api/v1/namespaces/{NAMESPACE}"
    token_request = {"spec": {"expirationSeconds": _TOKEN_SECONDS}}
    token = api.request("POST", f"{core}/serviceaccounts/{pod['serviceAccountName']}/token", token_request)
    mounts.mkdir(exist_ok=True, mode=0o700)
    mount(pod, api.request("GET", f"{core}/configmaps/{SHIM_NAME}")["data"], mounts)
    (mounts / "token").write_text(token["status"]["token"])
    (mounts / "ca.crt").write_text(plane.ca_file.read_text())
    variables = {
        **{variable["name"]: variable["value"] for variable in pod["containers"][0].get("env", [])},
        **(credentials if _has_identity(api) else {}),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(plane.port),
        "JOINER_SERVICE_ACCOUNT_DIR": str(mounts),
        "JOINER_METRICS_HOST": "127.0.0.1",
        "JOINER_METRICS_PORT": str(port),
    }
    return forks.python([str(mounts / "shim.py")], log=log, env=child_environment(variables))
