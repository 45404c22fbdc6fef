"""Takes the pods off a sleeping pool's node. Each step reads the pool afresh, so waking stops it."""

from collections.abc import Sequence

from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from joiner.disruption.drain import DrainStep, next_step
from joiner.disruption.sleep import LONGEST_WAIT, end_of_grace, held_by, sleep_mark, without_agents
from joiner.kube import reads
from joiner.kube.errors import KubeError
from joiner.kube.writes import evict
from joiner.parallel import in_parallel
from joiner.runtime import milestones
from joiner.runtime.cluster import sleep_of_pool
from joiner.runtime.context import Context
from joiner.runtime.recorder import publish
from joiner.state.eviction import Deadlines, wave
from joiner.state.sleep import Sleep
from joiner.state.snapshot import StateNode

_SECONDS_TO_WRAP_UP = 3


def removing(ctx: Context, claim: NodeClaim) -> Sleep | None:
    """The sleep for which the claim's node is to go now, if there is one."""
    sleep = None if ctx.pauses.disruption(claim.pool_name) else sleep_of_pool(ctx, claim)
    return sleep if sleep and sleep.removes else None


def next_wave(ctx: Context, pods: Sequence[Pod]) -> DrainStep:
    return next_step(without_agents(pods), Deadlines(), ctx.now())


def waits_for_others(ctx: Context, claim: NodeClaim, sleep: Sleep, step: DrainStep) -> bool:
    """Critical pods, such as DNS and the volume controller, serve until the other nodes' workloads have stopped."""
    if not _is_critical(step) or ctx.now() >= end_of_grace(claim, sleep) + LONGEST_WAIT:
        return False
    claims = reads.claims(ctx.kube, not_older_than=claim.metadata.resource_version)
    others = (each for each in claims if each.name != claim.name and not each.deleting and sleep_mark(each))
    nodes = filter(None, (reads.node_of(ctx.kube, each) for each in others))
    steps = (next_wave(ctx, reads.pods_on(ctx.kube, node)) for node in nodes)
    return any(each.wave and not _is_critical(each) for each in steps)


def evict_pods(ctx: Context, claim: NodeClaim, pods: Sequence[Pod]) -> list[tuple[Pod, str]]:
    """Returns those that were refused, and why. Whether an annotation holds the node has been settled already."""

    def attempt(pod: Pod) -> str | None:
        if ctx.seconds_left() <= _SECONDS_TO_WRAP_UP:
            return None
        if (refusal := evict(ctx.kube, pod)) is None:
            gone.append(pod)
        return refusal

    with milestones.evicting(ctx, claim, pods) as gone:
        answers = in_parallel(attempt, pods)
    return [(pod, f"Pod {pod.key} cannot be evicted: {why}") for pod, why in zip(pods, answers, strict=True) if why]


def delete_pods(ctx: Context, claim: NodeClaim, pods: Sequence[Pod]) -> list[str]:
    """Each keeps its own time to stop. Returns why those that stay do so."""

    def delete(pod: Pod) -> str | None:
        if ctx.seconds_left() < _SECONDS_TO_WRAP_UP:
            return None
        try:
            ctx.kube.delete(pod)
        except KubeError as error:
            return f"Pod {pod.key} cannot be deleted: {error.message}"
        gone.append(pod)
        message = f"Deleting the pod, whatever protects it: the pool of node {pod.spec.node_name} is asleep"
        publish(ctx, pod, "DrainForced", message, warning=True)
        return None

    with milestones.evicting(ctx, claim, pods) as gone:
        return [refusal for refusal in in_parallel(delete, pods) if refusal]


def end_blocked_drain(ctx: Context, claim: NodeClaim, node: Node) -> bool:
    """For a deleted claim whose pods refuse eviction. Returns whether sleep has overruled them."""
    if (sleep := removing(ctx, claim)) is None or ctx.now() < end_of_grace(claim, sleep):
        return False
    pods = reads.pods_on(ctx.kube, node)
    if held_by(StateNode.at(ctx.now(), claim, node, pods), sleep, ctx.now()):
        return False
    return not delete_pods(ctx, claim, next_step(pods, Deadlines(), ctx.now()).evict)


def _is_critical(step: DrainStep) -> bool:
    return bool(step.wave) and wave(step.wave[0])[0]
