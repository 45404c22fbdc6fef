"""What a seed stands for: the workload, what happens to it, and where each fault strikes."""

import random
from dataclasses import dataclass

from tests.faults.admission import WRITES

# About how many writes of each service one act makes.
_WRITES = {"ec2": 2, "dynamodb": 12, "kubernetes": 25, "sqs": 10}
_LAUNCH_FAULTS = ("lose-launch-reply", "throttle", "no-capacity", "no-spot", "short-delivery", "die-at-boot")
# Of these, all but the first are writes that an admission policy refuses.
_OUTAGES = ("boot-deaths", "boot-deaths", "new-claims", "claim-statuses", "node-updates", None)
# The price overlay at the start and in the end. Each change leaves running nodes dearer than they need be.
_PRICES = (
    *((name, name) for name in ("discount", "fixed", "surcharge")),
    *((None, name) for name in ("discount", "fixed", "surcharge")),
    ("fixed", "discount"),
    ("discount", "fixed"),
    ("fixed", None),
)
_STATIC_SIZES = ((3, 1, 2), (2, 3, 1), (2, 2, 2), (2, 0, 2))
# Those that cost seconds of CPU come in one seed out of so many.
_RARE = {"restart-shim": 3, "empty-table": 5, "restart-api-server": 8}


@dataclass(frozen=True)
class Fault:
    """It strikes `when` ("before" or "after") the act's `nth` write to `service`, or the first that comes later."""

    kind: str
    service: str
    nth: int
    when: str
    seconds: float = 0
    # The writes that are refused.
    subject: str = ""


@dataclass(frozen=True)
class Act:
    kind: str
    faults: tuple[Fault, ...]
    # The seconds until the next act begins, or None to wait until the cluster has settled.
    overlap: float | None


@dataclass(frozen=True)
class OverlayScript:
    # Names in `overlays.PRICES`, or None for list prices.
    first: str | None = None
    last: str | None = None
    # If they differ: the act that arms the change, and the write at which it comes.
    act: int | None = None
    change: Fault | None = None
    # Another overlay adds a resource that `web` needs.
    capacity: bool = False


@dataclass(frozen=True)
class Script:
    seed: int
    acts: tuple[Act, ...]
    budget: int
    batch: int
    protected: bool
    hidden_seconds: float
    # The share of messages that are dropped; as many again are repeated, and as many delayed.
    tampering: float
    real_deadlines: bool
    # Why one more pool can get no node from the start, and the act before which that ends; 3 is during the last.
    outage: str | None
    outage_ends: int
    odd_objects: bool
    empty_replays: bool
    # The mean; each boot takes from a quarter of it to nearly twice as long. Realistic nodes are NotReady at first.
    boot_seconds: float
    realistic_nodes: bool
    unsteered: bool
    # The acts that begin with patches of pods being refused.
    refused_patches: tuple[int, ...]
    # A CapacityBuffer wants room for one more pod of `batch`.
    buffered: bool
    # One zone is shifted away from throughout.
    shifted: bool
    # The size of a static pool during each act, if there is one.
    static_sizes: tuple[int, ...]
    # After the others: "sleep" to no nodes and "wake", or a "doze" that is woken within its grace.
    night: tuple[Act, ...]
    overlays: OverlayScript


def script_for(seed):
    rng = random.Random(seed)
    kinds = ["scale-up", *rng.sample(("interrupt", "drift", "scale-down"), 2)]
    extra = [(rng.randrange(len(kinds)), kind) for kind, period in _RARE.items() if seed % period == 1]
    acts = []
    for index, kind in enumerate(kinds):
        faults = [_fault(rng, "kill"), _fault(rng, rng.choice(("kill", "kill-later", "lose-reply")))]
        faults.append(Fault(rng.choice(_LAUNCH_FAULTS), "ec2", 1, "before", round(rng.uniform(1, 3), 1)))
        if rng.random() < 0.4:
            early = rng.randint(1, _WRITES["kubernetes"] // 4)
            seconds = round(rng.uniform(2, 5), 1)
            faults.append(Fault("refuse", "kubernetes", early, "before", seconds, rng.choice(sorted(WRITES))))
        faults += [_fault(rng, rare) for at, rare in extra if at == index]
        acts.append(Act(kind, tuple(faults), round(rng.uniform(0, 3), 1) if index == 1 else None))
    boot_seconds = rng.choice((0.3, 0.3, 2, 4))
    return Script(
        seed,
        tuple(acts),
        budget=rng.choice((1, 2, 2)),
        batch=rng.choice((1, 2, 2)),
        protected=rng.random() < 0.3,
        hidden_seconds=rng.choice((0, 1, 3)),
        tampering=rng.choice((0.05, 0.1, 0.2)),
        real_deadlines=seed % 20 == 0,
        outage=rng.choice(_OUTAGES),
        outage_ends=rng.choice((1, 1, 3)),
        odd_objects=rng.random() < 0.5,
        empty_replays=rng.random() < 0.5,
        boot_seconds=boot_seconds,
        realistic_nodes=boot_seconds > 1 and rng.random() < 0.5,
        unsteered=seed % 5 == 2,
        static_sizes=_STATIC_SIZES[seed // 4 % len(_STATIC_SIZES)] if seed % 4 == 2 else (),
        refused_patches=(seed // 3 % 3,) if seed % 3 == 0 and seed % 5 != 2 else (),
        night=_night(seed),
        buffered=seed % 4 == 2,
        shifted=seed % 8 == 6,
        overlays=_overlays(seed),
    )


def _night(seed):
    rng = random.Random(f"night {seed}")
    kinds = {2: ("sleep", "wake"), 4: ("doze", "wake"), 6: ("sleep", "wake")}.get(seed % 8, ())
    faults = ([_fault(rng, "kill"), _fault(rng, rng.choice(("kill", "kill-later", "lose-reply")))] for _ in kinds)
    return tuple(Act(kind, tuple(each), None) for kind, each in zip(kinds, faults, strict=True))


def _overlays(seed):
    rng = random.Random(f"overlay {seed}")
    if rng.random() >= 1 / 3:
        return OverlayScript()
    (first, last), capacity = rng.choice(_PRICES), rng.random() < 1 / 3
    if first == last:
        return OverlayScript(first, last, capacity=capacity)
    # Every act has a fault at its first write to EC2, so a launch may be tried again under other prices.
    service, nth = rng.choice((("ec2", 1), ("kubernetes", rng.randint(1, _WRITES["kubernetes"] // 4))))
    change = Fault("change-overlay", service, nth, rng.choice(("before", "after")))
    return OverlayScript(first, last, rng.choice((0, 1, 1, 2)), change, capacity)


def _fault(rng, kind):
    service = rng.choices(list(_WRITES), (3, 3, 4, 1))[0]
    nth, when = rng.randint(1, _WRITES[service]), rng.choice(("before", "after"))
    return Fault(kind, service, nth, when, round(rng.uniform(0, 2), 2))
