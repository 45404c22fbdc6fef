"""Keeps each node class's status true, and cleans up after a deleted one."""
