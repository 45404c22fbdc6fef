"""The annotations with which people forbid disruption."""

from datetime import datetime

from joiner.api import labels
from joiner.cluster.protection import protecting_annotation
from joiner.cluster.snapshot import Member


def protection(member: Member, now: datetime) -> str | None:
    """Why the node may not be disrupted voluntarily, if anything forbids it."""
    if member.protected:
        return f"the node is annotated {labels.DO_NOT_DISRUPT}"
    for pod in member.pods:
        if annotation := protecting_annotation(pod, now):
            return f"pod {pod.key} is annotated {annotation}"
    return None
