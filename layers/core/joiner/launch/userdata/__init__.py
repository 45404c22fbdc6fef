"""The user data that makes an instance join the cluster. It may hold secrets: keep it out of logs and errors."""

from collections.abc import Callable, Iterable, Mapping

from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.quantity import PODS
from joiner.api.taints import Taint
from joiner.catalog.types import InstanceType
from joiner.launch.userdata import al2023
from joiner.launch.userdata.bootstrap import Bootstrap, UserDataError, bootstrap

__all__ = ["FORMATS", "MAX_BYTES", "UserDataError", "render", "user_data"]

# EC2's limit, which applies before base64.
MAX_BYTES = 16 * 1024

FORMATS: dict[str, Callable[[Bootstrap], str]] = {"AL2023": al2023.render}


def user_data(
    node_class: EC2NodeClass,
    instance_type: InstanceType,
    cluster: ClusterInfo,
    *,
    labels: Mapping[str, str],
    taints: Iterable[Taint] = (),
) -> str:
    """What a node of this type boots with. `taints` includes the startup taints. Raises UserDataError."""
    return render(node_class, instance_type.capacity[PODS], cluster, labels=labels, taints=taints)


def render(
    node_class: EC2NodeClass,
    max_pods: int,
    cluster: ClusterInfo,
    *,
    labels: Mapping[str, str],
    taints: Iterable[Taint] = (),
) -> str:
    if node_class.family not in FORMATS:
        raise UserDataError(f"Joiner cannot yet write user data for the AMI family {node_class.family}")
    text = FORMATS[node_class.family](bootstrap(node_class, max_pods, cluster, labels, taints))
    if (size := len(text.encode())) > MAX_BYTES:
        raise UserDataError(
            f"spec.userData and the generated configuration come to {size} bytes, and EC2 takes {MAX_BYTES}; "
            "shorten it, or have it download the rest"
        )
    return text
