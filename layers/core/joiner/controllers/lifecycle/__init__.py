"""Takes one claim through its life: one module for each step."""
