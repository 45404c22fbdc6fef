"""Models of the Kubernetes objects that Joiner reads and writes."""
