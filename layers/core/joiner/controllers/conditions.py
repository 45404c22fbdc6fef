"""Writing a claim's conditions."""

from joiner.api.base import Condition, condition, merge_conditions
from joiner.api.nodeclaim import NodeClaim
from joiner.controllers.context import Context

_STAGES = ("Launched", "Registered", "Initialized")


def set_conditions(ctx: Context, claim: NodeClaim, *changes: Condition, **status: object) -> NodeClaim:
    """Also writes the `status` fields given. Raises Conflict unless `claim` is current."""
    now, generation = ctx.now(), claim.metadata.generation
    merged = merge_conditions(claim.status.conditions, changes, now, generation)
    by_type = {each.type: each for each in merged}
    missing = next((stage for stage in _STAGES if stage not in by_type or by_type[stage].status != "True"), None)
    if missing is None:
        ready = condition("Ready", True)
    else:
        failed = missing in by_type and by_type[missing].status == "False"
        ready = condition("Ready", False if failed else None, f"Not{missing}")
    merged = merge_conditions(merged, [ready], now, generation)
    if merged == claim.status.conditions and not status:
        return claim
    return ctx.kube.patch_status(claim, {**status, "conditions": [each.wire() for each in merged]})
