"""Waits until a registered node can run the pods that it was launched for."""

from joiner.api import labels
from joiner.api.base import condition
from joiner.api.k8s.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.reservation import has_cordon
from joiner.aws.errors import AwsError
from joiner.cloudprovider.instancetypes import learn_allocatable, learn_memory
from joiner.controllers.nodeclaim.cordon import lift_cordon
from joiner.controllers.nodeclaim.kept_taints import await_lifting
from joiner.controllers.nodeclaim.liveness import Liveness
from joiner.controllers.nodeclaim.readiness import blocked_by
from joiner.controllers.nodeclaim.reservation import has_unregistered_taint, open_node
from joiner.controllers.nodepool import registrationhealth
from joiner.kube import reads
from joiner.runtime.context import Context
from joiner.runtime.queues import Outcome, wake_provision, wake_provision_once_settled
from joiner.runtime.recorder import NOT_ADMITTED, WRITE_REFUSED, publish, report_refusal, set_conditions
from joiner.state.health import is_booting
from joiner.state.snapshot import StateNode

_TIMEOUTS = {
    "Registered": ("RegistrationTimedOut", "did not join the cluster"),
    "Initialized": ("InitializationTimedOut", "was not ready for pods"),
}


def initialize(ctx: Context, claim: NodeClaim, node: Node | None) -> Outcome:
    if node is None:
        return held_up(ctx, claim, node, "NodeNotFound", "the node has left the cluster")
    try:
        if has_unregistered_taint(node) and not has_cordon(node):
            # Nothing else would lift it from a node that is registered already.
            open_node(ctx, claim, node)
            return claim
        if not (blocked := blocked_by(ctx, claim, node)):
            if outcome := lift_cordon(ctx, claim, node):
                return outcome
            if taint := await_lifting(ctx, claim, node):
                # Not `held_up`, as a node is never given up for such a taint.
                why = f"taint {taint} from the class's user data may yet be lifted"
                set_conditions(ctx, claim, condition("Initialized", None, "StartupTaintsExist", why))
                return Liveness(ctx, claim).wait(longest=15)
            return _initialized(ctx, claim, node)
    except NOT_ADMITTED as error:
        blocked = WRITE_REFUSED, report_refusal(ctx, claim, error)
    return held_up(ctx, claim, node, *blocked)


def _initialized(ctx: Context, claim: NodeClaim, node: Node) -> NodeClaim:
    ctx.kube.patch(node, {"metadata": {"labels": {labels.INITIALIZED: "true"}}})
    learn_memory(ctx, claim, node)
    learn_allocatable(ctx, claim, node)
    registrationhealth.joined(ctx, claim)
    claim = set_conditions(ctx, claim, condition("Initialized", True))
    # After the locked write, which only one of the invocations that race gets past. CreateTags is throttled.
    _name_instance(ctx, claim, node)
    publish(ctx, claim, "Initialized", f"Node {node.name} is ready for pods")
    # kube-scheduler may yet leave some of its pods without room.
    wake_provision_once_settled(ctx)
    return claim


def held_up(ctx: Context, claim: NodeClaim, node: Node | None, reason: str, why: str) -> Outcome:
    """Waits until the timeout of the claim's stage. Then it gives the node up, unless there is a reason to keep it."""
    stage = "Initialized" if claim.status.is_true("Registered") else "Registered"
    timed_out, failure = _TIMEOUTS[stage]
    liveness = Liveness(ctx, claim)
    if not liveness.overdue:
        set_conditions(ctx, claim, condition(stage, None, reason, why))
        return liveness.wait(longest=15 if reason == WRITE_REFUSED else 120)
    state_node = StateNode(claim, node, reads.pods_on(ctx.kube, node) if node else ())
    in_use = state_node.protected or any(pod.status.phase == "Running" for pod in state_node.workloads)
    # Karpenter sets no limit on initialization, and taking over its nodes must replace none.
    adopted = labels.LAUNCH_ID not in claim.labels
    if not (in_use or adopted or ctx.pauses.disruption(claim.pool_name)):
        return liveness.give_up(timed_out, failure, why)
    was_awaited = is_booting(claim)
    if node and was_awaited:
        learn_allocatable(ctx, claim, node)
    # False, unlike Unknown, tells a plan to count on what the node has and not on what it was promised.
    claim = set_conditions(ctx, claim, condition("Initialized", False, reason, why))
    if was_awaited:
        message = f"Keeping the node, but no longer waiting for it: {why}"
        publish(ctx, claim, timed_out, message, warning=True)
        if not adopted:
            registrationhealth.failed(ctx, claim, why)
        wake_provision(ctx)
    return None


def _name_instance(ctx: Context, claim: NodeClaim, node: Node) -> None:
    """A batch shares its tags at launch, so those that differ are added now."""
    node_class = reads.class_named(ctx.kube, claim.node_class_name)
    named = {} if node_class and "Name" in node_class.spec.tags else {"Name": node.name}
    try:
        ctx.instances.tag(claim.instance_id or "", {labels.NODE_CLAIM: claim.name, **named})
    except AwsError as error:
        # These tags are for people. Ownership rests on the ones given at launch.
        ctx.log.warning("Could not name an instance", object=claim.name, cause=str(error))
