"""The clock of `consolidateAfter`. Nothing watches pods, so a change shows as a different digest at the next sweep."""

from joiner.api.digest import digest
from joiner.cluster.snapshot import Member


def pods_digest(member: Member) -> str:
    return digest(pod.metadata.uid for pod in member.workloads)
