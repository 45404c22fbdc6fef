"""Which nodes to retire, and how fast. Pure."""
