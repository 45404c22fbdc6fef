"""Joiner at size: its speed, memory, calls and monthly cost."""
