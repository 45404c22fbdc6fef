"""Checks a set of files, and gathers what is wrong with them. One bad file or object never hides another's faults."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pydantic import ValidationError

from joiner.api.base import Json
from joiner.api.crds.definitions import KINDS
from joiner.api.crds.validation import as_stored
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodeoverlay import NodeOverlay
from joiner.api.nodepool import NodePool
from joiner.api.schema import CustomResource
from joiner.files.manifests import Manifest, complaints
from joiner.files.text import Unreadable, files
from joiner.state.supply import is_ours
from joiner_cli.checks import admission, meaning, overlays
from joiner_cli.checks.meaning import Remark
from joiner_cli.inputs import manifests_in


@dataclass(frozen=True)
class Finding:
    error: bool
    file: str
    line: int | None
    title: str
    path: str
    message: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(filter(None, (where, self.title, self.path, self.message)))

    def json(self) -> Json:
        about = {"object": self.title or None, "field": self.path or None}
        return {"file": self.file, "line": self.line, **about, "message": self.message}


@dataclass
class Result:
    findings: list[Finding] = field(default_factory=list)
    checked: int = 0
    skipped: int = 0


def check_files(arguments: list[str]) -> Result:
    manifests, unreadable = [], []
    for file in files(arguments):
        try:
            manifests += manifests_in(file)
        except Unreadable as error:
            unreadable.append(Finding(True, error.file, error.line, "", "", error.message))
    if not manifests and not unreadable:
        # A generator that failed upstream in a pipe must not pass for valid.
        unreadable.append(Finding(True, ", ".join(arguments), None, "", "", "holds no objects"))
    result = check(manifests)
    result.findings[:0] = unreadable
    return result


def check(manifests: Iterable[Manifest]) -> Result:
    result = Result()
    ours = []
    for each in manifests:
        if admission.concerns_joiner(each):
            ours.append(each)
        else:
            result.skipped += 1
            result.findings += _located(each, meaning.of_workload(each))
    result.checked = len(ours)
    parsed: dict[Manifest, CustomResource] = {}
    remarks = {each: list(_alone(each, parsed)) for each in ours}
    named = {each.name for each in ours if each.kind == EC2NodeClass.KIND}
    classes = {(each.file, obj.name): obj for each, obj in parsed.items() if isinstance(obj, EC2NodeClass)}
    anywhere = {name: obj for (_, name), obj in classes.items()}
    pools = [obj for obj in parsed.values() if isinstance(obj, NodePool) and is_ours(obj)]
    overlaid = {obj.name: obj for obj in parsed.values() if isinstance(obj, NodeOverlay)}
    conflicts = overlays.conflicts(overlaid.values(), pools, anywhere)
    first: dict[tuple[object, ...], Manifest] = {}
    for each in ours:
        key = each.file, each.kind, each.name, str(each.get("metadata", "namespace"))
        if (earlier := first.setdefault(key, each)) is not each and each.get("metadata", "name"):
            remarks[each].append(Remark("metadata.name", f"replaces the one on line {earlier.line()}", error=False))
        if isinstance(pool := parsed.get(each), NodePool):
            name = pool.node_class_name
            node_class = classes.get((each.file, name)) or anywhere.get(name)
            remarks[each] += meaning.of_reference(pool, named)
            if node_class and is_ours(pool):
                remarks[each] += meaning.of_choice(pool, node_class)
        if isinstance(overlay := parsed.get(each), NodeOverlay):
            remarks[each] += overlays.of_overlay(overlay)
            if overlay is overlaid[overlay.name] and overlay.name in conflicts:
                remarks[each].append(conflicts[overlay.name])
        result.findings += _located(each, remarks[each])
    return result


def _alone(manifest: Manifest, parsed: dict[Manifest, CustomResource]) -> Iterator[Remark]:
    """Adds the object to `parsed` if the API server would admit it."""
    if refusals := admission.refusals(manifest):
        yield from (Remark(*each) for each in refusals)
        return
    kind = KINDS[manifest.kind]
    try:
        parsed[manifest] = kind.model_validate(as_stored(kind, admission.as_submitted(manifest)))
    except ValidationError as error:
        yield from (Remark(*each) for each in complaints(error))
    else:
        yield from meaning.of_object(parsed[manifest])


def _located(manifest: Manifest, remarks: Iterable[Remark]) -> list[Finding]:
    found = (
        Finding(each.error, manifest.file, manifest.line(each.path), manifest.title, each.path, each.message)
        for each in remarks
    )
    return sorted(found, key=lambda each: each.line or 0)
