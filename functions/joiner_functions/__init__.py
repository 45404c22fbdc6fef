"""The Lambda handlers. Internal."""

import gc

# At its usual pace the collector goes through all that is loaded again and again, which slows the imports and doubles
# the time to read a long list.
gc.set_threshold(50_000, 5, 10)
