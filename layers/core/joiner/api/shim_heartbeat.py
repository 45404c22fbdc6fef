"""The one message that is not a hint: the shim saying that all its watches are open."""

from typing import Literal

from joiner.api.base import Model


class ShimHeartbeat(Model):
    version: Literal[1]
    kind: Literal["heartbeat"]
