"""Which pools are Joiner's, what each can launch, and why one launches or disrupts nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Protocol, Self

from joiner.api.base import KubeObject
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodeoverlay import NodeOverlay
from joiner.api.nodepool import NodePool
from joiner.api.pauses import Pauses
from joiner.catalog.offerings import asks_for_dedicated
from joiner.catalog.overlays import Overlays
from joiner.catalog.types import InstanceType
from joiner.launch.validation import launchable
from joiner.state.buffers import Buffer
from joiner.state.sleep import Sleep, sleeps_of
from joiner.state.zonalshift import Shifts

Readiness = Callable[[EC2NodeClass], bool]
_OUR_CLASS = EC2NodeClass.API_VERSION.partition("/")[0], EC2NodeClass.KIND


class TypesOf(Protocol):
    def __call__(self, node_class: EC2NodeClass, /, *, dedicated: bool) -> Sequence[InstanceType]: ...


@dataclass(frozen=True)
class Supply:
    """What can be launched: the pools and classes by name, and the types of each class that is ready.

    `types` are as EC2 sells them. Whatever prices or packs a node takes `types_for` or `types_of`, which have overlays.
    """

    pools: Mapping[str, NodePool]
    classes: Mapping[str, EC2NodeClass]
    types: Mapping[str, Sequence[InstanceType]]
    # Why a pool launches nothing, for each that does not.
    cannot_launch: Mapping[str, str] = field(default_factory=dict)
    pauses: Pauses = field(default_factory=Pauses)
    buffers: Sequence[Buffer] = ()
    certificate_authority: str | None = None
    # The overlays and buffers that could not be read whole; for a command, also the pools and classes.
    set_aside: Sequence[KubeObject] = ()
    # For a command, whose types have only list prices: what the last sweep found the nodes to cost, by `price_key`.
    reported_prices: Mapping[str, float] = field(default_factory=dict)
    overlays: Overlays = field(default_factory=Overlays)
    # The pools that are asleep. Each is in `cannot_launch` too.
    sleeps: Mapping[str, Sleep] = field(default_factory=dict)
    shifts: Shifts = field(default_factory=Shifts)
    # Why `buffers` may not show all the room that is to be kept.
    buffers_unread: str | None = None
    # For the functions, while spot counts at the on-demand price. A command lists such moves, and counts no saving.
    lacks_spot_prices: bool = False

    @classmethod
    def of(
        cls,
        pools: Iterable[NodePool],
        classes: Iterable[EC2NodeClass],
        types_of: TypesOf | None,
        *,
        pauses: Pauses | None = None,
        ready: Readiness = launchable,
    ) -> Self:
        """Keeps the pools that are Joiner's. Without `types_of`, the types are left for `with_types`."""
        by_name, pauses = {each.name: each for each in classes}, pauses or Pauses()
        ours = {pool.name: pool for pool in pools if is_ours(pool)}
        # Hundreds of pools may name one class.
        verdict = cache(lambda name: ready(by_name[name]))
        cannot_launch = {
            name: why
            for name, pool in ours.items()
            if (why := pauses.launches(name) or _why_cannot_launch(pool, by_name, lambda each: verdict(each.name)))
        }
        supply = cls(ours, by_name, {}, cannot_launch, pauses)
        return supply.with_types(types_of, ready) if types_of else supply

    def with_types(self, types_of: TypesOf, ready: Readiness = launchable) -> Self:
        wanted = {pool.node_class_name for pool in self.pools.values()}
        dedicated = {pool.node_class_name for pool in self.pools.values() if asks_for_dedicated(pool.requirements)}
        types = {
            name: types_of(each, dedicated=name in dedicated)
            for name, each in self.classes.items()
            # A class that is Ready and cannot launch still has nodes, which need their sizes and prices.
            if name in wanted and (each.ready or ready(each))
        }
        return replace(self, types=types)

    def with_overlays(self, overlays: Sequence[NodeOverlay]) -> Self:
        """Once the types are there, since it is on them that overlays conflict."""
        pools = ((pool, self.types.get(pool.node_class_name, ())) for pool in self.pools.values())
        set_aside = [*self.set_aside, *(each for each in overlays if each.unreadable)]
        return replace(self, overlays=Overlays.of(overlays, pools), set_aside=set_aside)

    def with_buffers(self, buffers: Sequence[Buffer], unread: str | None = None) -> Self:
        set_aside = [*self.set_aside, *(each.obj for each in buffers if each.obj.unreadable)]
        return replace(self, buffers=buffers, buffers_unread=unread, set_aside=set_aside)

    def with_shifts(self, shifts: Shifts) -> Self:
        return replace(self, shifts=shifts.named_by(self.classes.values()))

    def types_for(self, pool: NodePool) -> Sequence[InstanceType]:
        return self.overlays.applied(pool, self.types.get(pool.node_class_name, ()))

    def types_of(self, claim: NodeClaim) -> Sequence[InstanceType]:
        """Of the claim's own class, which its pool may have left."""
        return self.overlays.applied(self.pools.get(claim.pool_name or ""), self.types.get(claim.node_class_name, ()))

    def with_sleeps(self, now: datetime) -> Self:
        sleeps = sleeps_of(self.pools.values(), self.pauses, now)
        return replace(self.holding_back({name: each.why for name, each in sleeps.items()}), sleeps=sleeps)

    def holding_back(self, pools: Mapping[str, str]) -> Self:
        """These pools launch nothing either, for the reasons given. A reason that a pool has already is kept."""
        return replace(self, cannot_launch={**pools, **self.cannot_launch})

    def replicas(self, name: str) -> int | None:
        """How many nodes the pool is to have. None for one that is not static, which is never the same as zero."""
        return self.pools[name].spec.replicas

    def cannot_disrupt(self, name: str) -> str | None:
        """Why Joiner cannot tell what the pool's owner wants, and so disrupts none of its nodes voluntarily."""
        return "; ".join(self.pools[name].switches.problems) or None


def is_ours(obj: NodeClaim | NodePool) -> bool:
    reference = obj.spec.node_class_ref if isinstance(obj, NodeClaim) else obj.spec.template.spec.node_class_ref
    return (reference.group, reference.kind) == _OUR_CLASS


def class_problem(
    pool: NodePool, classes: Mapping[str, EC2NodeClass], ready: Readiness = launchable
) -> tuple[str, str] | None:
    """A condition's reason and message."""
    name = pool.node_class_name
    if name not in classes:
        return "NodeClassNotFound", f"EC2NodeClass {name} does not exist or cannot be read"
    if classes[name].deleting:
        return "NodeClassTerminating", f"EC2NodeClass {name} is being deleted"
    if not ready(classes[name]):
        found = classes[name].status.condition("Ready")
        detail = f": {found.message}" if found and found.message else ""
        return "NodeClassNotReady", f"EC2NodeClass {name} is not ready{detail}"
    return None


def _why_cannot_launch(pool: NodePool, classes: Mapping[str, EC2NodeClass], ready: Readiness) -> str | None:
    if pool.deleting:
        return "it is being deleted"
    problem = class_problem(pool, classes, ready)
    return problem[1] if problem else None
