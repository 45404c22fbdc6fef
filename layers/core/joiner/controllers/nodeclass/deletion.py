"""A node class's finalizer, which keeps the class and its instance profile for as long as a claim needs them."""

from contextlib import suppress
from datetime import timedelta

from joiner.api import labels
from joiner.api.nodeclass import ClassOutline, EC2NodeClass
from joiner.aws.errors import AwsError
from joiner.cluster.snapshot import Snapshot
from joiner.controllers import leftovers, reads
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.kube.errors import Conflict

# A `provision` that read the class just before it was deleted may create claims for this long.
_LONGEST_PASS_SECONDS = 30


def hold(ctx: Context, node_class: EC2NodeClass) -> EC2NodeClass:
    """Raises Conflict or NotFound unless `node_class` is current."""
    finalizers = node_class.metadata.finalizers
    if labels.NODE_CLASS_FINALIZER in finalizers or node_class.deleting:
        return node_class
    held = {"finalizers": [*finalizers, labels.NODE_CLASS_FINALIZER]}
    return ctx.kube.patch(node_class, {"metadata": held}, locked=True)


def release_classes(ctx: Context, _: Snapshot) -> None:
    """A duty of the sweep. It lists the classes itself, since the snapshot leaves out any that cannot be read."""
    classes = ctx.kube.list(ClassOutline)
    for each in classes:
        since = each.metadata.deletion_timestamp
        if since is None or labels.NODE_CLASS_FINALIZER not in each.metadata.finalizers:
            continue
        wait = timedelta(seconds=min(_LONGEST_PASS_SECONDS, ctx.settings.consistency_seconds))
        settled = ctx.now() >= since + wait
        if names := sorted(claim.name for claim in reads.claims(ctx) if claim.node_class_name == each.name):
            listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
            tell(ctx, each, "WaitingOnNodeClaimTermination", f"Kept until its NodeClaims are gone: {listed}")
        elif settled:
            _release(ctx, each, [other for other in classes if other is not each])


def _release(ctx: Context, node_class: ClassOutline, others: list[ClassOutline]) -> None:
    try:
        leftovers.remove_those_of(ctx, node_class, others)
    except AwsError as error:
        message = f"Kept until its launch templates and instance profile can be deleted: {error}"
        tell(ctx, node_class, "CleanUpFailed", message, warning=True)
        return
    with suppress(Conflict):
        ctx.kube.remove_finalizer(node_class, labels.NODE_CLASS_FINALIZER)
