"""Bin packing by price. It knows sizes, counts and costs, and nothing of Kubernetes."""
