"""Where a cluster's private endpoint is."""

from typing import NamedTuple

from joiner.aws.client import Aws
from joiner.aws.errors import translated


class ClusterNetwork(NamedTuple):
    vpc_id: str
    security_group_id: str


@translated()
def cluster_network(aws: Aws, name: str) -> ClusterNetwork:
    config = aws.eks.describe_cluster(name=name)["cluster"]["resourcesVpcConfig"]
    return ClusterNetwork(config["vpcId"], config["clusterSecurityGroupId"])
