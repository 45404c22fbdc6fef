"""A burst of workloads that differ in size, in which each pod needs a node of its own."""

from joiner.api import labels
from tests.support.cluster import await_unschedulable, claims, deployment, node_class, pool


def burst(memory, nodes, sizes=("1", "3", "7")):
    """Returns the claims. A small pod that takes a large one's node costs a further node."""
    apart = {"topologyKey": labels.HOSTNAME, "labelSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    counts = [len(range(index, nodes, len(sizes))) for index in range(len(sizes))]
    memory.apply(
        deployment(f"job{cpu}", count, cpu, affinity=affinity) for cpu, count in zip(sizes, counts, strict=True)
    )
    await_unschedulable(memory, nodes)
    memory.apply([node_class(), pool()])
    memory.wait_until(lambda: len(memory.cloud.instances()) == nodes, what="the instances")
    return claims(memory)
