"""The Lambda handlers. Internal."""

import gc

# Imports make next to no garbage. `wiring` sets the collector's pace once they are done.
gc.set_threshold(1_000_000)
