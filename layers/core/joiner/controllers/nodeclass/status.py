"""Keeping a node class's status true to its spec and to AWS.

A look-up that fails changes its condition and leaves the last good answer in the status, where running nodes are
compared with it. Under another tool's CRD, the fields that the spec has lost are noted, and the status's are kept.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from joiner.api.base import Condition, Json, condition, merge_conditions
from joiner.api.nodeclass.model import EC2NodeClass, EC2NodeClassStatus, StatusCopy
from joiner.aws.errors import AwsError, OutcomeUnknown, Throttled
from joiner.controllers.nodeclass.resolution import Lookup, Unresolved, deadline_for_a_class, look_up
from joiner.kube.errors import Conflict, NotFound
from joiner.kube.reads import class_spec_schema
from joiner.launch.extensions import Extensions, missing, record_for
from joiner.launch.userdata import ignored_settings
from joiner.launch.validation import launchable, problem
from joiner.runtime.context import Context

_READY = "Ready"
_VALID = "ValidationSucceeded"
_WRITE_ATTEMPTS = 3


def note_extensions(ctx: Context, node_class: EC2NodeClass) -> EC2NodeClass:
    """Makes no call for a class that uses no extension. Raises Conflict if the class has changed since it was read."""
    record = record_for(node_class, class_spec_schema(ctx.kube) if missing(node_class) else None)
    if record == Extensions.on(node_class):
        return node_class
    if not ctx.read_only:
        change = record.annotation() if record else {Extensions.ANNOTATION: None}
        return ctx.kube.patch(node_class, {"metadata": {"annotations": change}}, locked=True)
    kept = {key: value for key, value in node_class.annotations.items() if key != Extensions.ANNOTATION}
    metadata = node_class.metadata.model_copy(update={"annotations": kept | (record.annotation() if record else {})})
    return node_class.model_copy(update={"metadata": metadata})


def keep_status_whole(ctx: Context, written: EC2NodeClass, meant: EC2NodeClassStatus) -> EC2NodeClass:
    """`written` is what the API server made of `meant`. A copy that is there already is kept current."""
    copy = StatusCopy.of(meant, written.metadata.generation)
    whole = StatusCopy.of(written.status, copy.generation) == copy
    if whole and (StatusCopy.ANNOTATION not in written.annotations or StatusCopy.if_readable(written) == copy):
        return written
    return ctx.kube.patch(written, {"metadata": {"annotations": copy.annotation()}}, locked=True)


def ensure_resolved(ctx: Context, node_class: EC2NodeClass) -> EC2NodeClass:
    """For the launch path: no call at all while the class is Ready for its generation."""
    return node_class if launchable(node_class) else resolve(ctx, node_class)


def resolve(ctx: Context, node_class: EC2NodeClass) -> EC2NodeClass:
    """The class with its status up to date, here and in the cluster. `.ready` says whether it can launch."""
    # Imported here and below, as a launch from a class that is Ready needs none of it.
    from joiner.controllers.nodeclass.termination import hold

    if ctx.read_only:
        return _resolved(ctx, note_extensions(ctx, node_class))
    for _ in range(_WRITE_ATTEMPTS):
        if node_class.deleting:
            # It launches nothing more, and its profile must not be made again.
            return node_class
        try:
            # Before any look-up, since one of them creates the profile that the finalizer is there to delete.
            node_class = note_extensions(ctx, hold(ctx, node_class))
            resolved = _resolved(ctx, node_class)
            if resolved.status == node_class.status:
                return node_class
            written = ctx.kube.patch_status(node_class, _replacing(node_class.status.wire(), resolved.status.wire()))
            written = keep_status_whole(ctx, written, resolved.status)
        except (Conflict, NotFound):
            current = ctx.kube.get(EC2NodeClass, node_class.name)
            if current is None:
                return _with(ctx, node_class, {}, [condition(_READY, False, "Deleted", "the class no longer exists")])
            node_class = current
        else:
            ready = written.status.condition(_READY)
            ctx.log.info(
                "resolved node class", node_class=written.name, ready=written.ready, why=ready and ready.message
            )
            return written
    # Others keep writing. The answer is still right for the spec last read, and the next sweep stores it.
    return _resolved(ctx, note_extensions(replace(ctx, read_only=True), node_class))


def _replacing(old: Json, new: Json) -> Json:
    """A merge patch keeps whatever it does not mention, such as the group of a selector that has been removed."""
    changed = {
        name: _replacing(old[name], value) if isinstance(old.get(name), dict) else value for name, value in new.items()
    }
    return dict.fromkeys(old) | changed


def _resolved(ctx: Context, node_class: EC2NodeClass) -> EC2NodeClass:
    from joiner.controllers.nodeclass.lookups import LOOKUPS

    fault = problem(node_class, ctx.cluster)
    ignored = "; ".join(map(str, ignored_settings(node_class)))
    conditions = [condition(_VALID, False, *fault) if fault else condition(_VALID, True, message=ignored)]
    fields: dict[str, Any] = {}
    deadline = deadline_for_a_class(ctx)
    for lookup in LOOKUPS:
        # A new generation is a new key, and so is looked up at once.
        key = (lookup.condition, node_class.metadata.uid, node_class.metadata.generation, ctx.cluster.version)
        try:
            found = look_up(ctx, key, partial(lookup.find, ctx, node_class), deadline)
        except Unresolved as error:
            conditions.append(condition(lookup.condition, False, error.reason, str(error)))
        except AwsError as error:
            conditions.append(_after_failure(ctx, node_class, lookup, error))
        else:
            fields[lookup.status_field] = found.value
            conditions.append(condition(lookup.condition, True, message=found.note))
    return _with(ctx, node_class, fields, [*conditions, _readiness(conditions)])


def _after_failure(ctx: Context, node_class: EC2NodeClass, lookup: Lookup, error: AwsError) -> Condition:
    ctx.log.warning("look-up failed", node_class=node_class.name, condition=lookup.condition, error=str(error))
    if not isinstance(error, Throttled | OutcomeUnknown):
        return condition(lookup.condition, False, "RefusedByAWS", str(error))
    # A passing failure says nothing against an answer for this same spec, and must not stop launches.
    known = node_class.status.condition(lookup.condition)
    if known and known.observed_generation == node_class.metadata.generation:
        # Karpenter reports its placement group ready without storing it.
        unstored = known.status == "True" and getattr(node_class.status, lookup.status_field) is None
        if not unstored:
            return known
    no_iam = lookup.status_field == "instance_profile" and isinstance(error, OutcomeUnknown)
    advice = ". If the functions cannot reach IAM, give spec.instanceProfile instead of spec.role" if no_iam else ""
    return condition(lookup.condition, None, "LookupFailed", f"{error}{advice}")


def _readiness(conditions: Sequence[Condition]) -> Condition:
    unmet = [each for each in conditions if each.status != "True"]
    if not unmet:
        return condition(_READY, True)
    holds = False if any(each.status == "False" for each in unmet) else None
    return condition(_READY, holds, unmet[0].reason, "; ".join(f"{each.type}: {each.message}" for each in unmet))


def _with(
    ctx: Context, node_class: EC2NodeClass, fields: dict[str, Any], conditions: Sequence[Condition]
) -> EC2NodeClass:
    merged = merge_conditions(node_class.status.conditions, conditions, ctx.now(), node_class.metadata.generation)
    status = node_class.status.model_copy(update={**fields, "conditions": merged})
    return node_class.model_copy(update={"status": status})
