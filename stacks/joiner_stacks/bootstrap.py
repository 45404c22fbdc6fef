"""The first pools and classes, checked when the stack is synthesized rather than halfway through its deployment."""

import json
from collections.abc import Sequence

from joiner.api.base import Json
from joiner.api.crds.validation import problems
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.files.manifests import Manifest, load
from joiner.files.text import File, Unreadable
from joiner_stacks.settings import BadSettings

_KINDS = {(kind.API_VERSION, kind.KIND): kind for kind in (EC2NodeClass, NodePool)}


def read(paths: Sequence[str]) -> list[Json]:
    found: dict[tuple[str, str], Json] = {}
    for path in paths:
        for manifest in _manifests(File(path)):
            key = _checked(manifest, f"bootstrap: {path}")
            if key in found:
                raise BadSettings(f"bootstrap: {path}: {' '.join(key)} is given twice")
            found[key] = manifest.data
    return list(found.values())


def as_property(manifests: list[Json]) -> str:
    """As text, because CloudFormation turns a property's numbers and booleans into strings."""
    # It would also expand `{{resolve:...}}` in user data. JSON has `{{` only within strings.
    return json.dumps(manifests).replace("{{", r"{\u007b")


def _manifests(file: File) -> list[Manifest]:
    try:
        # A named file draws warnings only about other kinds, which are refused here.
        manifests = load(file).manifests
    except Unreadable as error:
        raise BadSettings(f"bootstrap: {error}") from error
    if not manifests:
        raise BadSettings(f"bootstrap: {file.name}: expected Kubernetes manifests")
    return manifests


def _checked(manifest: Manifest, where: str) -> tuple[str, str]:
    kind = _KINDS.get((manifest.api_version, manifest.kind))
    if kind is None:
        given = f"{manifest.api_version} {manifest.kind}"
        raise BadSettings(f"{where}: only v1 NodePools and EC2NodeClasses belong here, not {given}")
    name = manifest.get("metadata", "name")
    if not name or not isinstance(name, str):
        raise BadSettings(f"{where}: {manifest.kind}: metadata.name: is required")
    if found := problems(kind, manifest.data):
        raise BadSettings("\n".join(f"{where}: {manifest.kind} {name}: {each}" for each in found))
    return manifest.kind, name
