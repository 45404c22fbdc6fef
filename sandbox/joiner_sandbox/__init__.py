"""A local cluster, AWS, Lambda and nodes, for the demo and the tests. Internal."""

KUBERNETES_VERSION = "1.34"
