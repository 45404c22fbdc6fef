"""Short digests of sets of names."""

import hashlib
from collections.abc import Iterable


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:16]
