"""What the scheduler decides."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from joiner.api.nodepool import NodePool
from joiner.api.pod import Pod
from joiner.api.quantity import Resources
from joiner.api.requirements import Requirements
from joiner.catalog.types import InstanceType, Offering


@dataclass(frozen=True, slots=True)
class PlannedNode:
    """A node to launch. Its pods can run on every available offering that `requirements` allow."""

    pool: NodePool
    instance_type: InstanceType
    offering: Offering
    pods: list[Pod]
    # Of the pods and of the DaemonSets that will run beside them.
    requests: Resources
    labels: dict[str, str]
    # The labels that come from neither the type nor the offering.
    custom_labels: dict[str, str]
    requirements: Requirements
    # Cheapest first, starting with `instance_type`.
    alternatives: list[InstanceType]


class Unschedulable(NamedTuple):
    pod: Pod
    reason: str


@dataclass(frozen=True, slots=True)
class Plan:
    nodes: list[PlannedNode] = field(default_factory=list)
    # Pending pods that go to existing or booting nodes, pinned ones included.
    existing: dict[str, list[Pod]] = field(default_factory=dict)
    unschedulable: list[Unschedulable] = field(default_factory=list)

    @property
    def price(self) -> float:
        """Of the new nodes, in dollars an hour."""
        return math.fsum(node.offering.price for node in self.nodes)
