"""Nodes, existing and new, as a plan fills them."""

from collections.abc import Mapping, Sequence

from joiner.api.pod import Pod
from joiner.api.quantity import Resources, subtract, total
from joiner.api.taints import TRANSIENT_KEYS
from joiner.scheduling.groups import Group
from joiner.scheduling.limits import Allowance, Charge
from joiner.scheduling.needs import Daemon, clash
from joiner.scheduling.offer import core_of
from joiner.scheduling.options import lowest
from joiner.scheduling.problem import ExistingNode
from joiner.scheduling.requests import HostPort
from joiner.scheduling.sources import Source


class Host:
    def __init__(self, free: Resources, ports: Sequence[HostPort]) -> None:
        self.free = free
        self.ports = ports
        self.pods: list[Pod] = []

    def port_room(self, group: Group, wanted: int) -> int:
        if group.needs.ports:
            return 0 if clash(group.needs.ports, self.ports) else 1
        return wanted

    def room_for(self, group: Group, wanted: int) -> int:
        """How many of the wanted pods fit as the node stands."""
        for resource, amount in group.needs.requests.items():
            wanted = min(wanted, self.free.get(resource, 0) // amount)
            if wanted <= 0:
                return 0
        return self.port_room(group, wanted)

    def add(self, group: Group, pods: Sequence[Pod]) -> None:
        self.pods += pods
        self.free = subtract(self.free, times(group.needs.requests, len(pods)))
        if group.needs.ports:
            self.ports = [*self.ports, *group.needs.ports]


class ExistingHost(Host):
    def __init__(self, node: ExistingNode, daemons: Sequence[Daemon]) -> None:
        super().__init__(node.free, node.ports)
        self.node = node
        self.taints = node.taints
        if node.booting:
            self.taints = [each for each in node.taints if each.key not in TRANSIENT_KEYS]
            present = {(pod.namespace, owner.name) for pod in node.residents for owner in pod.metadata.owner_references}
            for daemon in daemons:
                if (daemon.pod.namespace, daemon.pod.name) not in present and daemon.needs.admit(
                    node.view, self.taints
                ):
                    self.free = subtract(self.free, daemon.needs.requests)
                    self.ports = [*self.ports, *daemon.needs.ports]

    def room_for(self, group: Group, wanted: int) -> int:
        room = super().room_for(group, wanted)
        return room if room and group.needs.admit(self.node.view, self.taints) else 0


class NewHost(Host):
    """A node to launch. It is whichever suitable option is cheapest, so it grows as pods are added."""

    def __init__(self, source: Source) -> None:
        super().__init__({}, ())
        self.source = source
        self.used: Resources = {}
        self.suitable = source.table.everything
        self.core = 0
        self.charge: Charge | None = None

    @property
    def cost(self) -> float:
        return self.source.table.options[lowest(self.core)].cost if self.core else 0

    def room_for(self, group: Group, wanted: int) -> int:
        return super().room_for(group, wanted) if group.suitable.get(self.source, 0) & self.core == self.core else 0

    def quote(self, group: Group, count: int, allowance: Allowance) -> tuple[int, int]:
        """`suitable` and `core` as they would be with these pods added."""
        suitable = self.suitable & group.suitable.get(self.source, 0)
        if not suitable or self.port_room(group, count) < count:
            return 0, 0
        suitable &= self.source.fitting(total((self.used, times(group.needs.requests, count))))
        return suitable, core_of(self.source, suitable, allowance.affordable(self.source, self.charge))

    def grow(self, group: Group, pods: Sequence[Pod], allowance: Allowance) -> None:
        self.suitable, self.core = self.quote(group, len(pods), allowance)
        if self.charge:
            allowance.take(self.charge, -1)
        self.charge = allowance.charge_for(self.source, self.core)
        allowance.take(self.charge)
        self.add(group, pods)
        self.used = total((self.used, times(group.needs.requests, len(pods))))
        self.free = subtract(self.source.room(lowest(self.core)), self.used)


def times(requests: Mapping[str, int], count: int) -> Resources:
    return {resource: amount * count for resource, amount in requests.items()}
