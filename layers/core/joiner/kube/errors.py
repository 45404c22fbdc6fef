"""Kubernetes API failures, named for what the caller does next."""


class KubeError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status = status
        self.message = message


class NotFound(KubeError):
    """The object, or its kind, does not exist."""


class Conflict(KubeError):
    """Someone else wrote first: read again."""


class Busy(KubeError):
    """Try again later. For an eviction, a disruption budget may be what refuses."""


class Unreachable(KubeError):
    """No answer came, so a write may or may not have happened."""


class Unreadable(KubeError):
    """An object does not fit Joiner's model of it."""


class OutOfTime(KubeError):
    """The cluster could not be read in the time given. What was parsed is kept, so the next try gets further."""
