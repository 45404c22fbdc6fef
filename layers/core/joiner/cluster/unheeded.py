"""Which pools count on the features of Karpenter that Joiner lacks."""

from collections.abc import Sequence

from joiner.api import labels
from joiner.api.gated import CapacityBuffer, NodeOverlay
from joiner.api.nodepool import NodePool
from joiner.cluster.snapshot import Supply


def unheeded(supply: Supply, overlays: Sequence[NodeOverlay], buffers: Sequence[CapacityBuffer]) -> dict[str, str]:
    found = {}
    for name, pool in supply.pools.items():
        if overlay := next((each for each in overlays if _applies(each, pool, supply)), None):
            found[name] = f"NodeOverlay {overlay.name} applies to it, and overlays are not supported"
        elif buffers:
            # Any pool's spare room may be what the buffer is keeping.
            found[name] = f"CapacityBuffer {buffers[0].key} may use it, and buffers are not supported"
    return found


def _applies(overlay: NodeOverlay, pool: NodePool, supply: Supply) -> bool:
    both = overlay.requirements & pool.requirements
    if any(each.only == frozenset() and not each.may_be_absent for each in both):
        return False
    types, of_type = supply.types.get(pool.node_class_name), both.on(labels.INSTANCE_TYPE_LABELS)
    return types is None or any(of_type.matches(each.labels) for each in types)
