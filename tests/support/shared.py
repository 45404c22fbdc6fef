"""Other people's manifests and benchmark data, which live beside the project and not in it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("JOINER_SHARED_DIR") or Path(__file__).resolve().parents[3] / "shared")

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference material is not beside this checkout")
