"""The in-cluster forwarder. Internal."""
