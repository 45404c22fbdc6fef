"""How cheap and how fast the scheduler's plans are. Run it as `python -m benchmarks.packing`."""
