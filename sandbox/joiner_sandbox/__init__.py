"""A local cluster, AWS, Lambda and nodes, for the demo and the tests. Internal."""
