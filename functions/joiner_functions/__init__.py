"""The Lambda handlers. Internal."""

import gc
import os

# Imports make next to no garbage. `wiring` sets the collector's pace once they are done.
gc.set_threshold(1_000_000)
# pydantic would read the metadata of every installed package, to find that none has a plugin.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
