"""The tags on what Joiner creates. Its permissions and its clean-up both go by them."""

from collections.abc import Mapping

from joiner.api import labels
from joiner.api.cluster import ClusterInfo
from joiner.api.nodeclass import EC2NodeClass

# Of the 50 that EC2 allows, an instance takes five at launch and two more once registered.
MAX_USER_TAGS = 43


def launch_tags(node_class: EC2NodeClass, cluster: ClusterInfo, pool: str) -> dict[str, str]:
    return _owned(node_class, cluster) | {labels.NODE_POOL: pool}


def profile_tags(node_class: EC2NodeClass, cluster: ClusterInfo) -> dict[str, str]:
    # IAM is global, and two regions may each have a cluster of this name.
    return _owned(node_class, cluster) | {labels.REGION: cluster.region}


def owns_profile(tags: Mapping[str, str], cluster: ClusterInfo) -> bool:
    ours = {labels.cluster_tag(cluster.name): "owned", labels.REGION: cluster.region}
    return ours.items() <= tags.items() and labels.NODE_CLASS in tags


def profile_path(cluster: ClusterInfo, class_uid: str = "") -> str:
    """Karpenter's, so that each finds the other's. Without a class, the prefix of all the cluster's."""
    return f"/karpenter/{cluster.region}/{cluster.name}/" + (f"{class_uid}/" if class_uid else "")


def _owned(node_class: EC2NodeClass, cluster: ClusterInfo) -> dict[str, str]:
    return {
        **node_class.spec.tags,
        labels.cluster_tag(cluster.name): "owned",
        labels.CLUSTER_NAME_TAG: cluster.name,
        labels.NODE_CLASS: node_class.name,
    }
