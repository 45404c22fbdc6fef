"""Keeps each claim's Drifted condition true, and the records that it rests on complete."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pydantic import ValidationError

from joiner.api.base import Condition, KubeObject, condition, merge_conditions
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Origin
from joiner.aws.instances import Instance
from joiner.cluster import origin
from joiner.cluster.snapshot import Snapshot
from joiner.controllers.context import Context
from joiner.controllers.decisions import tell
from joiner.controllers.parallel import in_parallel
from joiner.disruption.drift import Network, Standard
from joiner.kube.errors import Conflict, NotFound
from joiner.launch.validation import launchable

T = TypeVar("T", bound=KubeObject)


def judge(
    ctx: Context, snapshot: Snapshot, instances: Iterable[Instance], *, only: Collection[str] | None = None
) -> Snapshot:
    """The snapshot with today's verdict on each claim. Writes nothing."""
    standards = _standards(snapshot)
    networks = {each.id: Network(each.subnet_id, each.security_group_ids) for each in instances}

    def judged(claim: NodeClaim) -> NodeClaim:
        standard = standards.get(claim.pool_name or "")
        if standard is None or claim.deleting or not claim.instance_id or (only is not None and claim.name not in only):
            return claim
        try:
            drift = standard.drift(claim, networks.get(claim.instance_id))
        except ValidationError:
            ctx.log.warning("A later release recorded this claim's settings; not judging drift", object=claim.name)
            drift = None
        return _with_verdict(claim, condition("Drifted", True, *drift) if drift else None, snapshot)

    return replace(snapshot, claims=[judged(claim) for claim in snapshot.claims])


def record(ctx: Context, before: Snapshot, judged: Snapshot) -> None:
    """Writes the verdicts that `judge` changed, and stamps the claims and their parents."""
    standards = _standards(before)

    def write(pair: tuple[NodeClaim, NodeClaim]) -> bool:
        """Whether the claim now has its record."""
        claim, verdict = pair
        standard = standards.get(claim.pool_name or "")
        if standard is None or claim.deleting or ctx.seconds_left() <= 0:
            return claim.deleting or claim.pool_name is None or Origin.ANNOTATION in claim.annotations
        with suppress(Conflict, NotFound, ValidationError):
            claim = _annotate(ctx, claim, origin.annotations_of(standard.origin_for(claim)))
            if verdict is not pair[0]:
                claim = ctx.kube.patch_status(claim, {"conditions": [c.wire() for c in verdict.status.conditions]})
                if said := claim.status.condition("Drifted"):
                    tell(ctx, claim, "Drifted", f"The node has drifted: {said.message}", why=said.reason)
        return Origin.ANNOTATION in claim.annotations

    done = in_parallel(write, list(zip(before.claims, judged.claims, strict=True)))
    # Karpenter's hash on a parent is what tells whether its claims had drifted, so it stays until they all say so.
    behind = [claim for claim, stamped in zip(before.claims, done, strict=True) if not stamped]
    with suppress(Conflict, NotFound):
        _stamp_parents(ctx, before, behind)


def _standards(snapshot: Snapshot) -> Mapping[str, Standard]:
    """For the pools whose class is ready. A class that is not may have found nothing, which is no ground for drift."""
    supply, authority = snapshot.supply, snapshot.supply.certificate_authority
    types = {name: {each.name: each for each in listed} for name, listed in supply.types.items()}
    return {
        name: Standard(pool, supply.classes[pool.node_class_name], known, snapshot.now, authority)
        for name, pool in supply.pools.items()
        if (known := types.get(pool.node_class_name)) is not None and launchable(supply.classes[pool.node_class_name])
    }


def _with_verdict(claim: NodeClaim, verdict: Condition | None, snapshot: Snapshot) -> NodeClaim:
    known = claim.status.conditions
    if verdict:
        conditions = merge_conditions(known, [verdict], snapshot.now, claim.metadata.generation)
    else:
        conditions = tuple(each for each in known if each.type != "Drifted")
    if conditions == known:
        return claim
    return claim.model_copy(update={"status": claim.status.model_copy(update={"conditions": conditions})})


def _stamp_parents(ctx: Context, snapshot: Snapshot, behind: Collection[NodeClaim]) -> None:
    supply, authority = snapshot.supply, snapshot.supply.certificate_authority
    for name, pool in supply.pools.items():
        if all(claim.pool_name != name for claim in behind):
            _annotate(ctx, pool, origin.hash_annotations(origin.POOL_HASH, origin.pool_digests(pool)))
    for name, node_class in supply.classes.items():
        if node_class.ready and all(claim.node_class_name != name for claim in behind):
            digests = origin.class_digests(node_class, authority)
            _annotate(ctx, node_class, origin.hash_annotations(origin.CLASS_HASH, digests))


def _annotate(ctx: Context, obj: T, annotations: dict[str, str]) -> T:
    if annotations.items() <= obj.annotations.items():
        return obj
    return ctx.kube.patch(obj, {"metadata": {"annotations": annotations}}, locked=True)
