"""Rewriting manifests of older Karpenter APIs as v1."""
