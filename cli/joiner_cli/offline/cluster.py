"""What user data names in place of a real cluster."""

from joiner.api.cluster import ClusterInfo

STAND_IN_CLUSTER = ClusterInfo(
    name="example",
    region="us-east-1",
    endpoint="https://cluster.example",
    certificate_authority="ZXhhbXBsZQ==",
    # No format depends on the version.
    version="",
    service_cidr="10.100.0.0/16",
    dns_ip="10.100.0.10",
)
