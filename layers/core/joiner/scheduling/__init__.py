"""Which nodes a set of pods needs. Pure."""
