"""The tags on what Joiner creates. Its permissions and its clean-up both go by them."""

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


def _owned(node_class: EC2NodeClass, cluster: ClusterInfo) -> dict[str, str]:
    return {
        **node_class.spec.tags,
        labels.cluster_tag(cluster.name): "owned",
        labels.CLUSTER_NAME_TAG: cluster.name,
        labels.NODE_CLASS: node_class.name,
    }
