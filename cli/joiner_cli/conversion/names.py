"""Annotations, labels and taints that Karpenter renamed, wherever a manifest of any kind uses them."""

from joiner.api import labels
from joiner_cli.conversion.draft import Draft, Steps, walk

_OLD_ANNOTATIONS = ("karpenter.sh/do-not-evict", "karpenter.sh/do-not-consolidate")
_OLD_LABEL = "karpenter.sh/provisioner-name"
_OLD_TAINT = "karpenter.sh/disruption"

_SET_BY_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_STALE_ANNOTATIONS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "karpenter.sh/provisioner-hash",
    "karpenter.k8s.aws/nodetemplate-hash",
    *(f"{key}-hash{end}" for key in (labels.NODE_POOL, labels.NODE_CLASS) for end in ("", "-version")),
)


def rename(draft: Draft) -> None:
    for steps, value in list(walk(draft.data)):
        if steps and isinstance(value, dict):
            _rename_in(draft, steps, value)


def _rename_in(draft: Draft, steps: Steps, value: dict[str, object]) -> None:
    if steps[-1] == "annotations":
        for old in (each for each in _OLD_ANNOTATIONS if each in value):
            kept = "true" if value.get(labels.DO_NOT_DISRUPT) == "true" else None
            draft.move((*steps, old), (*steps, labels.DO_NOT_DISRUPT), kept)
    elif steps[-1] == "nodeSelector" and _OLD_LABEL in value:
        draft.move((*steps, _OLD_LABEL), (*steps, labels.NODE_POOL))
    elif "tolerations" in steps and value.get("key") == _OLD_TAINT:
        value |= {"key": labels.DISRUPTED_TAINT, "operator": "Exists"}
        value.pop("value", None)
    else:
        value |= {field: labels.NODE_POOL for field in ("key", "topologyKey") if value.get(field) == _OLD_LABEL}


def forget_the_cluster(draft: Draft) -> None:
    """Drops what `kubectl get` adds. It describes the old object, and would make the new one fail to apply."""
    draft.drop("status")
    for field in (*_SET_BY_THE_SERVER, "finalizers", "namespace"):
        draft.drop(f"metadata.{field}")
    for key in _STALE_ANNOTATIONS:
        draft.drop(("metadata", "annotations", key))
    if not draft.get("metadata.annotations"):
        draft.drop("metadata.annotations")
