"""The few kubectl commands that scenarios use, on the fake API server's objects. No refusal applies to them."""

import argparse
import json
from pathlib import Path

import yaml

from tests.support.fakes.objects import key_of

_SHORT = {"pdb": "poddisruptionbudget", "ec2nc": "ec2nodeclass", "deploy": "deployment"}
_CLUSTER_WIDE = {"csinodes", "ec2nodeclasses", "namespaces", "nodeclaims", "nodeoverlays", "nodepools", "nodes"}

_parser = argparse.ArgumentParser(prog="kubectl", allow_abbrev=False)
_parser.add_argument("words", nargs="+")
_parser.add_argument("--namespace", "-n", default="default")
_parser.add_argument("--patch", "-p", type=json.loads)
_parser.add_argument("--type", choices=["merge"])
_parser.add_argument("--subresource", choices=["status"])
_parser.add_argument("--replicas", type=int)
_parser.add_argument("--grace-period", type=int)
_parser.add_argument("--cascade", choices=["orphan"])
_parser.add_argument("--wait", choices=["false"])
for _flag in ("--all", "--force", "--ignore-not-found", "--overwrite"):
    _parser.add_argument(_flag, action="store_true")


class Kubectl:
    def __init__(self, objects):
        self._objects, self._applied = objects, {}

    def apply(self, manifests):
        if isinstance(manifests, Path | str):
            text = manifests if isinstance(manifests, str) else manifests.read_text()
            manifests = yaml.load_all(text, yaml.CSafeLoader)
        for manifest in [manifests] if isinstance(manifests, dict) else filter(None, manifests):
            manifest, plural = json.loads(json.dumps(manifest)), _plural(manifest["kind"])
            if plural not in _CLUSTER_WIDE:
                manifest["metadata"].setdefault("namespace", "default")
            key = key_of(manifest)
            if self._objects.find(plural, key):
                self._objects.patch(plural, key, _replacing(self._applied.get((plural, key), {}), manifest))
            else:
                self._objects.create(plural, manifest)
            self._applied[plural, key] = manifest

    def __call__(self, *args):
        """`delete` does not wait."""
        given, unknown = _parser.parse_known_intermixed_args(args)
        verb, *words = given.words
        if unknown or verb not in ("annotate", "cordon", "delete", "label", "patch", "scale", "taint", "uncordon"):
            raise NotImplementedError(f"kubectl {args} needs the sandbox")
        kind, *words = ["node", *words] if verb.endswith("cordon") else [*words[0].split("/"), *words[1:]]
        plural = _plural(kind)
        namespace = "" if plural in _CLUSTER_WIDE else given.namespace
        pairs = [each for each in words if "=" in each or ":" in each or each.endswith("-")]
        named = [(namespace, each) for each in words if each not in pairs]
        for key in [key_of(each) for each in self._objects.all(plural, namespace)] if given.all else named:
            if given.cascade:
                self._orphan(self._objects.get(plural, key)["metadata"]["uid"])
            if verb == "delete" and given.ignore_not_found and not self._objects.find(plural, key):
                continue
            if verb == "delete":
                self._objects.delete(plural, key, {"gracePeriodSeconds": 0 if given.force else given.grace_period})
            elif verb == "taint":
                self._objects.patch(plural, key, _tainted(self._objects.get(plural, key), pairs))
            else:
                self._objects.patch(plural, key, _changes(verb, given, pairs), status=bool(given.subresource))

    def _orphan(self, uid):
        for plural in self._objects.plurals():
            for obj in self._objects.all(plural):
                kept = [each for each in obj["metadata"].get("ownerReferences", ()) if each["uid"] != uid]
                self._objects.patch(plural, key_of(obj), {"metadata": {"ownerReferences": kept}})


def _changes(verb, given, pairs):
    match verb:
        case "patch" if given.type:
            return given.patch
        case "scale":
            return {"spec": {"replicas": given.replicas}}
        case "cordon" | "uncordon":
            return {"spec": {"unschedulable": verb == "cordon" or None}}
        case "label" | "annotate":
            values = dict(each.split("=", 1) if "=" in each else (each[:-1], None) for each in pairs)
            return {"metadata": {"labels" if verb == "label" else "annotations": values}}
    raise NotImplementedError(f"kubectl {verb} with these arguments needs the sandbox")


def _tainted(node, pairs):
    taints = node["spec"].get("taints", [])
    for pair in pairs:
        name, _, effect = pair.removesuffix("-").partition(":")
        key, _, value = name.partition("=")
        taints = [each for each in taints if each["key"] != key or effect not in ("", each["effect"])]
        if not pair.endswith("-"):
            taints.append({"key": key, "effect": effect} | ({"value": value} if value else {}))
    return {"spec": {"taints": taints or None}}


def _plural(kind):
    kind = _SHORT.get(kind, kind.lower())
    return f"{kind}es" if kind.endswith("ss") else kind if kind.endswith("s") else f"{kind}s"


def _replacing(old, new):
    """A merge patch that also removes what only the earlier apply had set."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    gone = {name: _replacing(value, {}) if name in ("labels", "annotations") else None for name, value in old.items()}
    return gone | {name: _replacing(old.get(name), value) for name, value in new.items()}
