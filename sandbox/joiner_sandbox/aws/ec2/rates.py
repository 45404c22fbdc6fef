"""EC2's default request and resource token buckets."""

from collections.abc import Callable

from joiner_sandbox.aws.calls import ApiError, Call

# Burst, and refill per second.
_REQUESTS = {"RunInstances": (5, 2), "TerminateInstances": (100, 5), "CreateTags": (100, 10)}
_DESCRIBE = (100, 20)
_DESCRIBE_EVERYTHING = (50, 10)
_MUTATE = (50, 5)
_LAUNCHED = (1000, 2)
_TERMINATED = (1000, 20)


class RateLimits:
    def __init__(self, clock: Callable[[], float], *, spent: bool = False) -> None:
        self._clock = clock
        self._spent_at = clock() if spent else None
        self._levels: dict[str, tuple[float, float]] = {}

    def charge(self, call: Call) -> None:
        now = self._clock()
        after = {}
        for bucket, (burst, refill), cost in _costs(call):
            level, at = self._levels.get(bucket, (burst, now) if self._spent_at is None else (0, self._spent_at))
            level = min(burst, level + (now - at) * refill)
            if level < cost:
                raise ApiError("RequestLimitExceeded", "Request limit exceeded.", 503)
            after[bucket] = (level - cost, now)
        self._levels.update(after)


def _costs(call: Call) -> list[tuple[str, tuple[int, int], int]]:
    action, params = call.action, call.params
    if action.startswith("Describe"):
        narrowed = any(params.values())
        return [(action, _DESCRIBE, 1) if narrowed else (f"{action}/everything", _DESCRIBE_EVERYTHING, 1)]
    costs = [(action, _REQUESTS.get(action, _MUTATE), 1)]
    if action == "RunInstances":
        costs.append(("launched", _LAUNCHED, params.get("MaxCount", 1)))
    elif action == "CreateFleet":
        # AWS documents this bucket for RunInstances only. Assuming that fleets share it is the cautious reading.
        costs.append(
            ("launched", _LAUNCHED, params.get("TargetCapacitySpecification", {}).get("TotalTargetCapacity", 1))
        )
    elif action == "TerminateInstances":
        costs.append(("terminated", _TERMINATED, len(params.get("InstanceIds", ()))))
    return costs
