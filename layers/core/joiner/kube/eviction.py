"""The Eviction API, which honours disruption budgets."""

from joiner.api.pod import Pod
from joiner.kube.client import Kube, path_of
from joiner.kube.errors import Conflict, KubeError, NotFound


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
        # 429 is a spent budget; 500, budgets that overlap; 400 and 403, an admission webhook.
        if error.status in (400, 403, 429, 500):
            return error.message
        raise
    return None
