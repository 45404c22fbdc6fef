"""What a controller works with during one invocation, and the memory that outlasts it."""

import ipaddress
import json
import threading
from collections.abc import Callable, Hashable, Sized
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from joiner.api.clock import SYSTEM_CLOCK, Clock, Deadline
from joiner.api.cluster import ClusterInfo
from joiner.api.ids import RANDOM_IDS, Ids
from joiner.api.metrics import Metric
from joiner.api.pauses import Pauses
from joiner.aws.client import Aws
from joiner.aws.eks import describe_cluster
from joiner.aws.instance_provider import Ec2Instances, Instances
from joiner.aws.queues import Queues, SqsQueues
from joiner.kube.client import Kube, connect_eks
from joiner.kube.errors import NotFound
from joiner.settings import Settings
from joiner.store.table import Table

T = TypeVar("T")
S = TypeVar("S", bound=Sized)
_CLUSTER_SECONDS = 300
_OBJECTS_A_SECOND = 50
_LONGEST_REUSE_SECONDS = 10


class Cache:
    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._entries: dict[Hashable, tuple[float, Any]] = {}
        self._loading: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable) -> Any:
        until, value = self._entries.get(key, (0.0, None))
        return value if until > self._clock.time() else None

    def put(self, key: Hashable, value: object, seconds: float) -> None:
        self._entries[key] = (self._clock.time() + seconds, value)

    def fetch(self, key: Hashable, seconds: float, load: Callable[[], T]) -> T:
        """The kept value, or else what `load` gives. A None is not kept."""
        return self._fetch(key, load, lambda _: seconds)

    def fetch_list(self, key: Hashable, load: Callable[[], S]) -> S:
        """For a list that each node of a burst asks for. The longer it is, the longer it is kept; a short one never."""
        return self._fetch(key, load, lambda found: min(len(found) // _OBJECTS_A_SECOND, _LONGEST_REUSE_SECONDS))

    def _fetch(self, key: Hashable, load: Callable[[], T], lifetime: Callable[[T], float]) -> T:
        value: T | None = self.get(key)
        if value is None:
            # Steps that run side by side want the same things at the same moment.
            with self._loading.setdefault(key, threading.Lock()):
                if (value := self.get(key)) is None:
                    value = load()
                    self.put(key, value, lifetime(value))
        return value

    def drop(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def drop_expired(self) -> None:
        now = self._clock.time()
        self._loading.clear()
        self._entries = {key: entry for key, entry in self._entries.items() if entry[0] > now}


class LeaseLost(Exception):
    """Another invocation may be writing, so what this one has read no longer holds."""


class Log(Protocol):
    """Keyword arguments become fields of the structured line."""

    def info(self, msg: object, /, *args: Any, **fields: Any) -> None: ...
    def warning(self, msg: object, /, *args: Any, **fields: Any) -> None: ...
    def exception(self, msg: object, /, *args: Any, **fields: Any) -> None: ...


@dataclass(frozen=True)
class Context:
    settings: Settings
    clock: Clock
    ids: Ids
    # For look-ups and prices.
    aws: Aws
    instances: Instances
    queues: Queues
    table: Table
    # Called on first use of `kube`, and again when the cluster's endpoint or certificate changes.
    connect: Callable[[ClusterInfo], Kube]
    cache: Cache
    log: Log
    metric: Callable[[Metric, float], None]
    # When Lambda will stop this invocation.
    deadline: Deadline
    # As the gate found them.
    pauses: Pauses = field(default_factory=Pauses)
    # Set while observing: a controller leaves its writes out, and `kube` refuses any that it does not.
    read_only: bool = False
    # Whether a function that must run singly still holds its lease.
    is_leader: Callable[[], bool] = field(default=lambda: True)

    @property
    def observing(self) -> bool:
        return self.settings.mode == "observe"

    @property
    def kube(self) -> Kube:
        eks = self._eks()
        key = ("kube", eks.endpoint, eks.certificate_authority)
        kube = self.cache.fetch(key, float("inf"), lambda: self.connect(eks))
        return kube.read_only() if self.read_only else kube

    @property
    def cluster(self) -> ClusterInfo:
        return self.cache.fetch(
            "cluster", _CLUSTER_SECONDS, lambda: self._eks().model_copy(update={"dns_ip": self._dns_ip()})
        )

    @property
    def ipv6(self) -> bool:
        """Unlike `cluster`, this asks nothing of the API server."""
        return self._eks().ipv6

    @property
    def zonal_shift_resource(self) -> str | None:
        return self._eks().zonal_shift_resource

    def now(self) -> datetime:
        return self.clock.now()

    def confirm_lease(self) -> None:
        """A lease can end before its time, with a table that is emptied or restored."""
        if not self.is_leader():
            raise LeaseLost

    def seconds_left(self) -> float:
        return self.deadline.seconds_left()

    def within(self, seconds: float) -> Self:
        """The same context with a time budget of its own."""
        return replace(self, deadline=self.deadline.within(seconds))

    def _eks(self) -> ClusterInfo:
        return self.cache.fetch("eks", _CLUSTER_SECONDS, lambda: describe_cluster(self.aws, self.settings.cluster_name))

    def _dns_ip(self) -> str:
        try:
            service = self.kube.request("GET", "/api/v1/namespaces/kube-system/services/kube-dns")
        except NotFound:
            # CoreDNS is not installed yet; EKS will give it the tenth address of the service range.
            return str(ipaddress.ip_network(self._eks().service_cidr)[10])
        return str(json.loads(service)["spec"]["clusterIP"])


def on_aws(settings: Settings, log: Log, metric: Callable[[Metric, float], None], deadline: Deadline) -> Context:
    """With the real clock and clients, and nothing cached yet."""
    aws = Aws(settings.region)
    return Context(
        settings=settings,
        clock=SYSTEM_CLOCK,
        ids=RANDOM_IDS,
        aws=aws,
        instances=Ec2Instances(aws),
        queues=SqsQueues(aws),
        table=Table(aws, settings.table_name),
        connect=partial(connect_eks, aws),
        cache=Cache(SYSTEM_CLOCK),
        log=log,
        metric=metric,
        deadline=deadline,
    )
