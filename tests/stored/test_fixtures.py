"""Whatever outlives an invocation must open in later releases. So add fixtures here, and never edit or remove one."""

import base64
import importlib
import json
import pkgutil
import re
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest
from pydantic import BaseModel, ValidationError

import joiner
from joiner.api import switches
from joiner.api.base import KubeObject, Model
from joiner.api.pauses import CONFIG_MAP, ConfigMap, Pause, Pauses
from joiner.api.records import Record
from joiner.kube.exposition import Index
from joiner.store.table import Item, UnknownVersion, decode
from joiner_functions import lifecycle, provision

HERE = Path(__file__).parent
for module in pkgutil.walk_packages(joiner.__path__, "joiner."):
    importlib.import_module(module.name)


def descendants(kind):
    found = {each for child in kind.__subclasses__() for each in (child, *descendants(child))}
    return {each for each in found if each.__module__.startswith("joiner.")}


ITEMS = {each.KIND: each for each in descendants(Item)}
RECORDS = {each.ANNOTATION: each for each in descendants(Record)}
MESSAGES = {kind: function for function in (provision, lifecycle) for kind in get_args(function._Message)}
VERSIONED = {
    each
    for each in descendants(Model)
    if "version" in each.model_fields and get_args(each.model_fields["version"].annotation)
}
STORED = sorted({*ITEMS.values(), *RECORDS.values(), *MESSAGES, *VERSIONED}, key=lambda each: each.__name__)


def raw_item(stored):
    """As boto3 returns it."""
    return stored | ({"body": {"B": base64.b64decode(stored["body"]["B"])}} if "B" in stored["body"] else {})


def read_item(stored):
    raw = raw_item(stored)
    document = json.loads(raw["body"].get("S") or zlib.decompress(raw["body"]["B"]))
    item = decode(ITEMS[raw["pk"]["S"]], raw)
    expires = item.expires and {"N": str(int(item.expires.timestamp()))}
    assert (item.key, item.revision, expires) == (raw["sk"]["S"], raw["revision"]["S"], raw.get("expires"))
    yield int(raw["version"]["N"]), document, item


def read_annotation(stored):
    for key, text in stored.items():
        holder = KubeObject.model_validate({"metadata": {"annotations": stored}})
        yield json.loads(text)["version"], json.loads(text), RECORDS[key].on(holder)


def read_message(stored):
    (function,) = (each for kind, each in MESSAGES.items() if stored["kind"] in get_args(kind.__annotations__["kind"]))
    record = SimpleNamespace(body=json.dumps(stored), attributes=SimpleNamespace(sent_timestamp="0"))
    yield stored["version"], stored, function._parse(record)


def read_config_map(stored):
    assert stored["metadata"]["name"] == CONFIG_MAP
    scopes = Pauses.read(ConfigMap.model_validate(stored)).scopes
    for key, text in stored["data"].items():
        yield json.loads(text)["version"], json.loads(text), scopes[key.partition("nodepool.")[2] or None]


def read_index(stored):
    yield stored["version"], stored, Index.model_validate(stored)


READERS = {"items": read_item, "annotations": read_annotation, "messages": read_message, "config-maps": read_config_map}
READERS["metrics"] = read_index
FIXTURES = sorted(f"{folder}/{path.name}" for folder in READERS for path in (HERE / folder).iterdir())


def load(name):
    return json.loads((HERE / name).read_text())


def read(name):
    """Each value in the fixture: its version, its JSON as stored, and what this release makes of it."""
    return list(READERS[name.partition("/")[0]](load(name)))


def version_of(kind):
    if issubclass(kind, Item):
        return kind.VERSION
    field = kind.model_fields.get("version")
    return max(get_args(field.annotation), default=None) if field else None


def lost(stored, kept, path=""):
    """The paths at which `kept` lacks what was stored."""
    if isinstance(stored, dict) and isinstance(kept, dict):
        return [each for key, value in stored.items() for each in lost(value, kept.get(key), f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(kept, list) and len(stored) == len(kept):
        return [each for pair in zip(stored, kept, strict=True) for each in lost(*pair, f"{path}[]")]
    return [] if stored == kept else [path]


def fields_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        own = {name: field for name, field in annotation.model_fields.items() if not field.exclude}
        inner = (fields_of(field.annotation) for field in own.values())
        return {f"{annotation.__name__}.{name}" for name in own}.union(*inner)
    return set().union(*map(fields_of, get_args(annotation)))


def fields_shown(value):
    if isinstance(value, BaseModel):
        given = {name: getattr(value, name) for name in value.model_fields_set if getattr(value, name)}
        return {f"{type(value).__name__}.{name}" for name in given} | fields_shown(given)
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return set().union(*map(fields_shown, inner))


@pytest.mark.parametrize("name", FIXTURES)
def test_a_fixture_is_read_whole(name):
    for version, stored, value in read(name):
        assert name.endswith(f"-v{version}.json")
        # When a format moves on, say here what its old fixtures must become.
        assert lost(stored, value.model_dump(mode="json")) == []


@pytest.mark.parametrize("kind", STORED, ids=lambda each: each.__name__)
def test_a_stored_type_has_a_version_and_fixtures_of_it_that_fill_every_field(kind):
    assert isinstance(version_of(kind), int), f"{kind.__name__} has no version"
    values = [
        value
        for name in FIXTURES
        for version, _, value in read(name)
        if (type(value), version) == (kind, version_of(kind))
    ]
    assert values, f"{kind.__name__} has no fixture of version {version_of(kind)} under tests/stored"
    assert fields_of(kind) - fields_shown(values) == set()


@pytest.mark.parametrize("name", FIXTURES)
def test_a_later_version_is_never_taken_for_an_absence(name):
    folder, text = name.partition("/")[0], json.dumps(load(name))
    later = json.loads(
        re.sub(r'(version\\?": ?(\{"N": ")?)\d+', r"\g<1>999", text, count=0 if folder != "items" else 1)
    )
    if folder == "config-maps":
        assert [value for _, _, value in read_config_map(later)] == [Pause()] * len(later["data"])
        return
    with pytest.raises(UnknownVersion if folder == "items" else ValidationError):
        list(READERS[folder](later))


def test_every_name_under_joiner_has_a_fixture_or_is_not_read_back():
    source = "".join(path.read_text() for path in Path(joiner.__file__).parent.rglob("*.py"))
    peoples = set(re.findall(r'"(joiner/[a-z-]+)"', Path(switches.__file__).read_text()))
    # On the shim's Deployment, which each installation writes anew.
    installed = {"joiner/shim", "joiner/source-hash", "joiner/role"}
    fixed = {key for name in FIXTURES if name.startswith("annotations") for key in load(name)}
    fixed |= {*load("other/labels-v1.json"), *load("other/reservation-marks-v1.json")}
    fixed |= {*load("other/move-taints-v1.json")}
    fixed |= {*load("other/zonal-shift-marks-v1.json"), *load("other/watch-barrier-v1.json")}
    # Labels that the first release's claims still carry.
    retired = {"joiner/cohort", "joiner/arrived"}
    assert set(re.findall(r'"(joiner/[a-z-]+)"', source)) - peoples - installed == fixed - retired
