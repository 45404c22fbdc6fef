"""The admission policy that limits Joiner's patches of pods. RBAC can only allow every field or none."""

import json

from joiner.api.base import Json
from joiner.api.installation import CONTROLLERS_GROUP, NAMESPACE
from joiner.api.labels import RESERVED_TAINT, SHIM, WATCH_BARRIER
from joiner.api.surge import TEMPLATE_HASH, Detached

API_VERSION = "admissionregistration.k8s.io/v1"
POLICY = "joiner-pod-patches"
POLICIES = f"/apis/{API_VERSION}/validatingadmissionpolicies"
BINDINGS = f"/apis/{API_VERSION}/validatingadmissionpolicybindings"
# The API server changes these with any patch.
_BOOKKEEPING = ("generation", "managedFields")
_LABELS, _ANNOTATIONS = (f"{{}}.metadata.?{each}.orValue({{{{}}}})" for each in ("labels", "annotations"))


def policy_spec(*, steering: bool, surge: bool) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    in_spec = ["tolerations"] if steering else []
    in_metadata = [*_BOOKKEEPING, "annotations", *(("labels", "ownerReferences") if surge else ())]
    checks = {
        "Joiner may not change this part of a pod's spec": _same("{}.spec", *in_spec),
        "Joiner may not change this part of a pod's metadata": _same("{}.metadata", *in_metadata),
        **_annotation_checks(WATCH_BARRIER, *([Detached.ANNOTATION] if surge else [])),
        **(_steering_checks() if steering else {}),
        **(_surge_checks() if surge else {}),
    }
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "by-joiner", "expression": f"'{CONTROLLERS_GROUP}' in request.userInfo.groups"}],
        "validations": [{"message": message, "expression": expression} for message, expression in checks.items()],
    }


def binding_spec() -> Json:
    return {"policyName": POLICY, "validationActions": ["Deny"]}


def grants_pod_patches(role: Json) -> bool:
    needed = {"apiGroups": "", "resources": "pods", "verbs": "patch"}
    rules = role.get("rules") or ()
    return any(all({each, "*"} & set(rule.get(key, ())) for key, each in needed.items()) for rule in rules)


def _annotation_checks(*allowed: str) -> dict[str, str]:
    is_shim = f"request.namespace == '{NAMESPACE}' && '{SHIM}' in {_before(_LABELS)}"
    untouched = _equal(f"{_ANNOTATIONS}[?'{WATCH_BARRIER}']")
    return {
        f"Joiner may change no annotation but {' and '.join(allowed)}": _same(_ANNOTATIONS, *allowed),
        f"Joiner may change {WATCH_BARRIER} only on the shim's pod": f"({is_shim}) || {untouched}",
    }


def _steering_checks() -> dict[str, str]:
    ours = (
        f"t.?key == optional.of('{RESERVED_TAINT}') && t.?operator.orValue('Equal') == 'Equal' && "
        "t.?value.orValue('') != '' && t.?effect == optional.of('NoSchedule')"
    )
    # The API server itself refuses the removal of a toleration.
    others = _equal(f"{{}}.spec.?tolerations.orValue([]).filter(t, !({ours}))")
    return {f"Joiner may only add a toleration of {RESERVED_TAINT} for one node": others}


def _surge_checks() -> dict[str, str]:
    owners = "{}.metadata.?ownerReferences.orValue([])"
    other_owners = f"{owners}.filter(o, o.apiVersion != 'apps/v1' || !(o.kind in ['Deployment', 'ReplicaSet']))"
    hashed, detached = f"('{TEMPLATE_HASH}' in {_LABELS})", f"('{Detached.ANNOTATION}' in {_ANNOTATIONS})"
    detaches = f"{_before(hashed)} && !{_after(hashed)} && {_after(detached)} && has(oldObject.spec.nodeName)"
    gives_back = f"{_before(detached)} && !{_after(detached)}"
    untouched = " && ".join((_equal(_LABELS), _same(_ANNOTATIONS, WATCH_BARRIER), _equal(owners)))
    return {
        f"Joiner may change no label but {TEMPLATE_HASH}": _same(_LABELS, TEMPLATE_HASH),
        "Joiner may change no owner but a Deployment or a ReplicaSet": _equal(other_owners),
        "Joiner may only detach a bound pod from its ReplicaSet, or give it back": (
            f"({untouched}) || ({detaches}) || ({gives_back})"
        ),
    }


def _same(part: str, *but: str) -> str:
    """It goes by the keys that the pod has, so that a field which Kubernetes adds later is covered too."""
    old, new, free = f"dyn({_before(part)})", f"dyn({_after(part)})", json.dumps(but)
    return (
        f"{old}.all(k, k in {free} || k in {new}) && {new}.all(k, k in {free} || (k in {old} && {old}[k] == {new}[k]))"
    )


def _equal(part: str) -> str:
    return f"{_before(part)} == {_after(part)}"


def _before(part: str) -> str:
    """`part` is an expression with `{}` for the pod."""
    return part.format("oldObject")


def _after(part: str) -> str:
    return part.format("object")
