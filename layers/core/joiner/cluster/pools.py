"""Which pools are Joiner's, and why one of them launches nothing."""

from collections.abc import Callable, Mapping

from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.launch.validation import launchable

Readiness = Callable[[EC2NodeClass], bool]


def is_ready(node_class: EC2NodeClass) -> bool:
    return launchable(node_class)


def is_ours(obj: NodeClaim | NodePool) -> bool:
    reference = obj.spec.node_class_ref if isinstance(obj, NodeClaim) else obj.spec.template.spec.node_class_ref
    return (reference.group, reference.kind) == (EC2NodeClass.API_VERSION.partition("/")[0], EC2NodeClass.KIND)


def class_problem(
    pool: NodePool, classes: Mapping[str, EC2NodeClass], ready: Readiness = is_ready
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


def why_unsupported(pool: NodePool) -> str | None:
    if pool.spec.replicas is not None:
        return "spec.replicas is not supported: Joiner launches no nodes for this pool and retires none voluntarily"
    return None


def why_idle(pool: NodePool, classes: Mapping[str, EC2NodeClass], ready: Readiness = is_ready) -> str | None:
    if pool.deleting:
        return "it is being deleted"
    problem = class_problem(pool, classes, ready)
    return why_unsupported(pool) or (problem[1] if problem else None)
