"""Lists that are read item by item, and the limits on input. Blocks and limits are made small, so the files can be."""

import io
import json
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.dumps import cluster
from joiner.api.k8s.pod import Pod
from joiner.catalog.catalog import bundled
from joiner.files import json_reader, limits, spool, text
from joiner.files.text import File, Unreadable
from joiner_cli.console import Failure
from joiner_cli.inputs import read
from joiner_cli.offline.snapshot import snapshot_of

HEAD = "apiVersion: v1\nkind: A\n"
ITEMS = [
    {"apiVersion": "v1", "kind": "A", "metadata": {"name": f"n{n}"}, "data": {f"key{n}": ["\u00e9\U0001f600" * n, 1.5]}}
    for n in range(40)
]
LIST = {"apiVersion": "v1", "items": ITEMS, "kind": "List"}
YAML, JSON = yaml.safe_dump(LIST, allow_unicode=True), json.dumps(LIST, indent=4, ensure_ascii=False)


@pytest.fixture
def piped(monkeypatch):
    for module in (text, spool, json_reader):
        monkeypatch.setattr(module, "BLOCK", 100)
    monkeypatch.setattr(spool, "_MOST_IN_MEMORY", 1000)

    def piped(content):
        data = content.encode() if isinstance(content, str) else content
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))
        return read(["-"])

    return piped


def line_of(word, content):
    return content[: content.index(word)].count("\n") + 1


@pytest.mark.parametrize("content", [YAML, JSON, json.dumps(LIST), json.dumps([LIST]), json.dumps(ITEMS, indent=1)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\r\n"), ("utf-16", "\r\n")])
def test_blocks_may_end_anywhere(piped, content, encoding, newline):
    found = piped(content.replace("\n", newline).encode(encoding))

    assert [each.data for each in found] == ITEMS
    assert [found[n].line(f"data.key{n}") for n in (0, 39)] == [line_of(f"key{n}", content) for n in (0, 39)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r\r\n"])
def test_blank_lines_are_kept_wherever_a_block_ends(piped, newline):
    for padding in range(100):
        content = f"{HEAD}#{'x' * padding}\na: |\n  one\n\n\n  two\n\n\ufeffb: 1\n"
        (found,) = piped(content.replace("\n", newline))

        assert (found.data["a"], found.line("b")) == ("one\n\n\ntwo\n", 10)


@pytest.mark.parametrize("printed", [yaml.safe_dump, lambda obj: json.dumps(obj, indent=1)])
def test_an_object_that_is_no_list_keeps_its_items(piped, printed):
    (found,) = piped(content := printed(LIST | {"kind": "Basket"}))

    assert found.data["items"] == ITEMS
    assert found.line("items[39].data.key39") == line_of("key39", content)


def test_an_item_may_use_an_earlier_ones_anchor(piped):
    _, second = piped("kind: List\nitems:\n- &a {apiVersion: v1, kind: A, x: 1}\n- {<<: *a, z: 2}\n")

    assert (second.data["x"], second.line("x"), second.line("z")) == (1, 3, 4)


@pytest.mark.parametrize("content", [YAML.replace("key30:", "a: 1\n    a:"), JSON.replace('"key30"', '"a": 1,\n"a"')])
def test_a_duplicate_key_is_put_down_to_its_item(piped, capsys, content):
    piped(content)

    assert "A/n30: duplicate key a" in capsys.readouterr().err


BROKEN = {
    "yaml": (YAML.replace("key30:", "key30: a: b"), "key30", "invalid YAML"),
    "json": (JSON.replace('"key30":', '"key30"'), "key30", "invalid JSON"),
    "json-cut-short": (JSON[: JSON.index("key30") + 5], "key30", "invalid JSON"),
    "yaml-cut-short": (YAML[: YAML.index("kind: List")], "apiVersion", "kind is missing"),
    "control": (YAML.replace("key30", "key30\x1b"), "key30", "holds the control character"),
    "delete": (YAML.replace("key30", "key30\x7f"), "key30", "holds the control character"),
    "encoding": (YAML.replace("key30", "key30\udce9"), "key30", "is not UTF-8"),
}


@pytest.mark.parametrize(("content", "word", "message"), BROKEN.values(), ids=BROKEN)
def test_a_fault_far_into_a_list_has_its_line(piped, content, word, message):
    with pytest.raises(Failure, match=f"<stdin>:{line_of(word, content)}: {message}"):
        piped(content.encode(errors="surrogateescape"))


LONG = "x" * 200_000
ANCHORED = "kind: List\nitems:\n" + "".join(f"- &a{n} {'x' * 1000}\n" for n in range(200))
BEYOND = {
    "scalar": (f"{HEAD}---\n{HEAD}a: {LONG}", ":4: one object is larger than"),
    "json-string": (f'[\n{{"a": "{LONG}"}}]', ":2: one object is larger than"),
    "json-members": (json.dumps({f"a{n}": "x" * 1000 for n in range(200)}), ":1: one object is larger than"),
    "items-of-no-list": (HEAD + "items:\n" + f"- {'x' * 1000}\n" * 90, ":1: one object is larger than"),
    "anchors-that-stay": (
        ANCHORED,
        r":\d+: one object is larger than .* that have anchors",
    ),
    "anchored-values": (ANCHORED.replace("x" * 1000, str([1] * 10)), r":\d+: one object has more .* that have anchors"),
    "values": (HEAD + f"a: [{'1,' * 2000}1]", ":1: one object has more than"),
    "json-values": (f'{{"a": [{"1," * 2000}1]}}', ":1: one object has more than"),
    "duplicates": (HEAD + "a: 1\n" * 2000, ":1: one object has more than"),
    "documents": ("---\n" * 400, r":\d+: has more than 500,000 objects"),
    "json-stream": ("{}\n" * 400, ":301: has more than 500,000 objects"),
}


@pytest.fixture
def small_limits(monkeypatch):
    for name, value in {"LARGEST_OBJECT": 50_000, "MOST_VALUES": 1000, "MOST_OBJECTS": 300}.items():
        monkeypatch.setattr(limits, name, value)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(("content", "message"), BEYOND.values(), ids=BEYOND)
def test_input_beyond_a_limit_is_refused(piped, content, message):
    with pytest.raises(Failure, match=message):
        piped(content)


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("printed", [yaml.safe_dump, json.dumps])
def test_a_list_may_be_larger_than_an_object(piped, printed):
    items = [{"apiVersion": "v1", "kind": "A", "a": "x" * 1000, "b": list(range(10))} for _ in range(200)]

    assert len(piped(printed(LIST | {"items": items}))) == 200


@pytest.mark.parametrize(("unit", "message"), [(b"y\n", "more than 1,000,000 lines"), (b"yy", "larger than 3 MiB")])
def test_endless_input_is_refused(monkeypatch, unit, message):
    monkeypatch.setattr(text, "MOST_LINES", 1_000_000)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=SimpleNamespace(read=lambda size: unit * (size // 2))))

    with pytest.raises(Unreadable, match=message):
        list(File("<stdin>").pieces(3 * 2**20))


def test_standard_input_is_not_read_on_once_objects_have_stopped_coming(piped, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BETWEEN_OBJECTS", 1000)

    with pytest.raises(Failure, match="<stdin>: has no kind or metadata for"):
        piped(HEAD + f"{'x' * 500}\n" * 100)

    assert sys.stdin.buffer.tell() < 1500


@pytest.mark.parametrize("printed", [yaml.safe_dump, json.dumps])
@pytest.mark.parametrize(("kind", "item"), [("List", {"apiVersion": "v1", "kind": "A"}), ("AList", {"metadata": {}})])
def test_standard_input_is_read_for_as_long_as_objects_come(piped, monkeypatch, printed, kind, item):
    monkeypatch.setattr(limits, "MOST_BETWEEN_OBJECTS", 1000)
    items = [item | {"a": "x" * (700 + n)} for n in range(100)]

    assert len(piped(printed(LIST | {"kind": kind, "items": items}))) == 100


def test_a_dumps_pods_share_parts_and_stay_what_they_were(tmp_path):
    cluster.write(dump := tmp_path / "dump.json", 2)
    manifests = read([str(dump)])

    pods = [each for each in snapshot_of(manifests, bundled(), datetime.now(UTC)).pods if each.spec.node_name]

    assert pods == [each.parsed(Pod) for each in manifests if each.get("spec", "nodeName")]
    assert len({id(each.spec.containers) for each in pods}) == len(pods) / 2 == 30
