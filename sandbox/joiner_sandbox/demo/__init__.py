"""The demo: a workload scaling up and down in a sandbox."""
