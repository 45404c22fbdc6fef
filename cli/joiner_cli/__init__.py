"""The `joiner` command. Its modules are internal."""
