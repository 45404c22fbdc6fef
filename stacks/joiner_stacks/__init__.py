"""Joiner's CDK construct and stack."""
