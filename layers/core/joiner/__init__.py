"""Joiner's library. Internal: docs/interface.md lists what stays stable between releases."""
