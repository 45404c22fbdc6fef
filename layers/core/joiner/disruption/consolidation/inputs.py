"""A digest of what the search depends on, so that a cluster that has not changed is not searched again."""

import math
from collections.abc import Iterator, Sequence

from joiner.api.digest import digest
from joiner.cluster.snapshot import Member, Snapshot
from joiner.disruption.budgets import Budgets
from joiner.settings import Tuning


def inputs_digest(snapshot: Snapshot, tuning: Tuning, eligible: Sequence[Member]) -> str:
    return digest([tuning.model_dump_json(), *(each.name for each in eligible), *_supply(snapshot), *_state(snapshot)])


def _supply(snapshot: Snapshot) -> Iterator[str]:
    supply, budgets = snapshot.supply, Budgets(snapshot)
    for name, pool in supply.pools.items():
        left = budgets.left(name, "Underutilized")
        yield f"{name} {pool.metadata.generation} {pool.switches.min_saving} {name in supply.idle} {left}"
    for name, types in supply.types.items():
        prices = math.fsum(offering.price for each in types for offering in each.offerings if offering.available)
        yield f"{name} {supply.classes[name].metadata.generation} {prices}"


def _state(snapshot: Snapshot) -> Iterator[str]:
    # Whatever is too rare to be worth a place here, such as a relabelled pod, is seen within the hour.
    yield f"{snapshot.now:%F %H}"
    yield from (f"{name} {each.leaving} {each.initialized_at}" for name, each in snapshot.members.items())
    for node in snapshot.nodes:
        yield f"{node.name} {node.ready} {node.spec.unschedulable} {node.spec.taints} {node.labels}"
    for pod in snapshot.pods:
        meta = pod.metadata
        yield f"{meta.uid} {meta.generation} {pod.spec.node_name} {meta.deletion_timestamp is None}"
    yield from (f"{each.key} {each.metadata.generation}" for each in snapshot.daemon_sets)
