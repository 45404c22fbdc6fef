"""Read, decide, act: one module for each job."""
