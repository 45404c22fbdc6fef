"""Serves the provisioning queue: takes the lease, writes, lets the lease go, and only then launches."""

from dataclasses import replace

from joiner.api.messages import DisruptionProposal, ProvisionHint
from joiner.controllers.nodepool.status import read_supply
from joiner.controllers.provisioning.provisioner import launch_new, scale_up
from joiner.kube.errors import OutOfTime, Unreachable
from joiner.runtime.context import Context, LeaseLost
from joiner.runtime.queues import send_again, wake_provision
from joiner.store import provisioning

# A write begun later than this before the deadline might land after another holder's reads.
_WRITE_MARGIN_SECONDS = 10


def handle(ctx: Context, message: ProvisionHint | DisruptionProposal) -> None:
    _serve(ctx, message)
    # After the pass, which pods may be waiting for. So are the imports.
    if isinstance(message, ProvisionHint) and message.node_overlays and not message.hops:
        from joiner.controllers.nodeoverlay import publish_overlays

        publish_overlays(ctx, read_supply(ctx))
    if isinstance(message, ProvisionHint) and message.node_pools and not message.hops:
        from joiner.controllers.disruption.sleep import begin_sleep

        begin_sleep(replace(ctx, deadline=ctx.deadline.earlier_by(_WRITE_MARGIN_SECONDS)))


def _serve(ctx: Context, message: ProvisionHint | DisruptionProposal) -> None:
    seen, began = provisioning.current(ctx.table), ctx.clock.time()
    buffers = isinstance(message, ProvisionHint) and message.bears_on_buffers
    served_before = seen.buffers_served_before if buffers else seen.served_before
    if isinstance(message, ProvisionHint) and message.first_sent < served_before:
        return
    writing = replace(ctx, deadline=ctx.deadline.earlier_by(_WRITE_MARGIN_SECONDS))
    has_time = writing.seconds_left() > _WRITE_MARGIN_SECONDS
    held = provisioning.acquire_lease(ctx.table, seen, now=began, until=ctx.deadline.at) if has_time else None
    if held is None:
        send_again(ctx, message)
        return
    writing = replace(writing, is_leader=lambda: provisioning.holds_lease(ctx.table, held))
    try:
        if isinstance(message, ProvisionHint):
            written = scale_up(writing, for_buffers=buffers)
        else:
            # Imported here, so that a cold start for a waiting pod does not load consolidation.
            from joiner.controllers.disruption.controller import commit

            written = commit(writing, message)
    except LeaseLost:
        ctx.log.warning("The writer's lease was lost during a pass; trying again")
        send_again(ctx, message)
        return
    except OutOfTime as error:
        # Running into Lambda's timeout would lose the memory, and a cold function would never get through.
        ctx.log.warning("The cluster is too large to read in one try; trying again", cause=str(error))
        provisioning.release_lease(ctx.table, held)
        send_again(ctx, message)
        return
    except Exception as error:
        # A write whose reply was lost may yet land, so after one the lease is left to run out.
        if not isinstance(error, Unreachable):
            provisioning.release_lease(ctx.table, held)
        raise
    served = isinstance(message, ProvisionHint) and written.complete
    provisioning.release_lease(ctx.table, held, served_before=began if served else 0, buffers=buffers)
    if not written.complete:
        wake_provision(ctx)
    launch_new(ctx, written)
