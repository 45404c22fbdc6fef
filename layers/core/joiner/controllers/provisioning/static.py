"""Scales static pools down, and says why one is not at its size. Like their growth, this needs the writer's lease."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from joiner.api.nodeclaim import NodeClaim
from joiner.controllers.nodepool.status import publish_usage, with_instance_types
from joiner.kube import reads
from joiner.kube.errors import Refused
from joiner.runtime.context import Context
from joiner.runtime.recorder import publish
from joiner.state.static import static_pools
from joiner.state.supply import Supply


def scale_down(ctx: Context, supply: Supply, claims: Sequence[NodeClaim]) -> Sequence[NodeClaim]:
    """Returns the claims as they then are."""
    if not any(each.surplus for each in static_pools(supply, claims).values()):
        return claims
    # Imported here, so that a cold start for a waiting pod does not load draining.
    from joiner.controllers.provisioning.surplus import remove_surplus

    supply = with_instance_types(ctx, supply)
    if not remove_surplus(ctx, supply, claims):
        return claims
    claims = reads.claims(ctx.kube)
    publish_sizes(ctx, supply, claims, {})
    return claims


def publish_sizes(ctx: Context, supply: Supply, claims: Sequence[NodeClaim], short: Mapping[str, str]) -> None:
    """`status.nodes` is what `kubectl scale` and autoscalers read, so it does not wait for the sweep."""
    pools = {name: each.pool for name, each in static_pools(supply, claims).items()}
    for name, why in short.items():
        publish(ctx, pools[name], "ScaleUpBlocked", f"The pool has fewer nodes than its replicas: {why}", warning=True)
    try:
        publish_usage(ctx, replace(supply, pools=pools), claims)
    except Refused as error:
        ctx.log.warning("Could not write a static pool's status", cause=str(error))
