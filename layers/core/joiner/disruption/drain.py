"""What to do next about the pods of a node that is being drained."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from joiner.api.k8s.pod import Pod
from joiner.api.quantity import CPU, MEMORY
from joiner.api.records import Disruption
from joiner.scheduling.pods import pod_requests
from joiner.state.eviction import Deadlines, wave

# On EC2 a vCPU rents for about as much as 8 GiB.
BYTES_PER_MILLICORE = 8 * 2**30 / 1000


def weight(requests: Mapping[str, int]) -> float:
    return requests.get(CPU, 0) + requests.get(MEMORY, 0) / BYTES_PER_MILLICORE


@dataclass(frozen=True)
class DrainStep:
    # The pods that must be gone before any other is evicted. Empty once the node is drained.
    wave: Sequence[Pod]
    # Those of the wave that have yet to be asked to go, and may refuse.
    evict: Sequence[Pod]
    # Pods of any wave whose time is up, each with the seconds that it has to stop.
    delete: Sequence[tuple[Pod, int]]
    # When the next pod's time, or the node's, is up.
    next_deadline: datetime | None


def next_step(pods: Iterable[Pod], deadlines: Deadlines, now: datetime) -> DrainStep:
    remaining = [pod for pod in pods if pod.is_evictable and (not pod.deleting or pod.is_stopping(now))]
    first = min(map(wave, remaining), default=None)
    current = [pod for pod in remaining if wave(pod) == first]
    delete, upcoming = [], [deadlines.termination] if deadlines.termination else []
    for pod in remaining:
        if (forced := deadlines.forced(pod)) is None:
            continue
        start, end = forced
        # Never zero, which would free the pod's name while its containers still run.
        seconds = max(math.floor((end - now).total_seconds()), 1)
        stops = pod.metadata.deletion_timestamp
        if now < start:
            upcoming.append(start)
        elif stops is None or stops > now + timedelta(seconds=seconds + 1):
            delete.append((pod, seconds))
    deleted = {pod.key for pod, _ in delete}
    evict = [pod for pod in current if not pod.deleting and pod.key not in deleted]
    # kube-scheduler takes their successors in this order, and small pods placed first leave the large ones no room.
    evict.sort(key=lambda pod: weight(pod_requests(pod.spec)), reverse=True)
    return DrainStep(current, evict, delete, min(upcoming, default=None))


def first_unsteered(pods: Sequence[Pod], mark: Disruption) -> list[Pod]:
    """Those to evict ahead of the others, so that kube-scheduler comes near the plan by itself.

    It prefers the emptiest node, so a replacement's own pods go first. Small pods fit any gap, so they go last.
    """
    places = mark.nominated
    planned = [pod for pod in pods if pod.metadata.uid in places]
    if len({places[pod.metadata.uid] for pod in planned}) < 2:
        return list(pods)
    first = [pod for pod in planned if places[pod.metadata.uid] in mark.replacements] or planned
    sizes = [weight(pod_requests(pod.spec)) for pod in first]
    least = max(sizes) / 2
    return [pod for pod, size in zip(first, sizes, strict=True) if size >= least]
