"""The annotations with which people forbid disruption."""

from datetime import datetime

from joiner.api import labels
from joiner.api.duration import parse_duration
from joiner.api.pod import Pod
from joiner.cluster.snapshot import Member


def is_protected(pod: Pod, now: datetime) -> bool:
    value = pod.annotations.get(labels.DO_NOT_DISRUPT)
    if value is None or pod.finished or pod.deleting:
        return False
    try:
        duration = parse_duration(value)
    except ValueError:
        return value == "true"
    return duration is None or pod.status.start_time is None or now < pod.status.start_time + duration


def protection(member: Member, now: datetime) -> str | None:
    """Why the node may not be disrupted voluntarily, if anything forbids it."""
    if any(each and each.annotations.get(labels.DO_NOT_DISRUPT) == "true" for each in (member.node, member.claim)):
        return f"the node is annotated {labels.DO_NOT_DISRUPT}"
    if pod := next((pod for pod in member.pods if is_protected(pod, now)), None):
        return f"pod {pod.key} is annotated {labels.DO_NOT_DISRUPT}"
    return None
