import json

import pytest
import yaml

from joiner.files.text import LARGEST_FILE
from joiner_cli.console import Failure
from joiner_cli.inputs import read

TEXT = """\
# caf\u00e9
apiVersion: v1
kind: ConfigMap
metadata:
  name: first
data:
  script: |
    echo one
    echo two
---
apiVersion: v1
kind: Secret
metadata: {name: second, labels: {example.com/a.b: "\U0001f600"}}
"""
OBJECTS = list(yaml.safe_load_all(TEXT))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
HEAD = "apiVersion: v1\nkind: ConfigMap\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        (tmp_path / "in.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(["in.yaml"])

    return load


SAVED = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "crlf-twice": TEXT.replace("\n", "\r\r\n"),
    "bom": TEXT.encode("utf-8-sig"),
    "bom-on-each-part": "\ufeff" + TEXT.replace("---\n", "---\n\ufeff"),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-without-bom": TEXT.encode("utf-16-be"),
    "empty-documents": f"---\n---\n# nothing\n---\n{TEXT}...\n---\n",
    "yaml-list": yaml.safe_dump(LIST),
    "nested-list": yaml.safe_dump(LIST | {"items": [LIST, LIST | {"items": None}]}),
    "flow-style": yaml.safe_dump(LIST, default_flow_style=True),
    "json-list-with-tabs": json.dumps(LIST, indent="\t"),
    "json-array": json.dumps(OBJECTS),
    "json-stream": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "json-documents": "\n---\n".join(json.dumps(each, ensure_ascii=False) for each in OBJECTS),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_objects(load, content):
    assert [each.data for each in load(content)] == OBJECTS


def test_the_items_of_a_typed_list_get_its_kind(load):
    (node,) = load('{"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "a"}}]}')
    assert (node.api_version, node.title) == ("v1", "Node/a")


def test_a_merge_yields_to_own_keys_and_to_earlier_maps(load):
    (found,) = load(HEAD + "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc:\n  z: 3\n  <<: [*a, *b]\n")
    assert found.data["c"] == {"x": 1, "w": 2, "z": 3}


def test_an_anchor_may_be_defined_again_as_a_templates_loop_does(load):
    (found,) = load(HEAD + "a: [&x 1, *x, &x 2, *x]\n")
    assert found.data["a"] == [1, 1, 2, 2]


def test_unquoted_words_mean_what_they_mean_to_kubectl(load):
    (found,) = load(
        HEAD + "a: [y, Off, 1e3, 2.0, 0.5, 010, 0x10, 12:30, 2025-01-01, 1e999, ~, '1', !!str 1, !Ref b]\n1: c"
    )
    meant = [True, False, 1000, 2, 0.5, 8, 16, "12:30", "2025-01-01", "1e999", None, "1", "1", "b"]
    assert list(map(repr, found.data["a"])) == list(map(repr, meant))
    assert found.data["1"] == "c"


def test_a_field_knows_its_line_and_a_missing_one_its_parents(load):
    first, _ = load(TEXT)
    assert [first.line(path) for path in ("", "data.script", "metadata.labels.a")] == [2, 7, 4]
    text = json.dumps(LIST, indent=1)
    _, second = load(text)
    assert "example.com/a.b" in text.splitlines()[second.line("metadata.labels.example.com/a.b") - 1]


_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 900))
BROKEN = {
    "duplicate": (
        "apiVersion: karpenter.sh/v1\nkind: NodePool\nspec:\n  a: 1\n  a: 2\n",
        "in.yaml:5: duplicate key a, first used on line 4",
    ),
    "no-separator": (HEAD + HEAD, "in.yaml:3: duplicate key apiVersion.*--- missing"),
    "json-duplicate": ('{"a": 1}\n{"kind": "A",\n "kind": "B"}', "in.yaml:3: duplicate key kind"),
    "json-cut-short": ('{"kind": "A",\n "b": [', "in.yaml:2: invalid JSON"),
    "json-under-a-comment": ("// pools\n" + json.dumps(LIST, indent=2), r"in.yaml: starts with a // or /\* comment"),
    "tab": (HEAD + "data:\n\ta: 1\n", "in.yaml:4: is indented with a tab"),
    "bomb": (HEAD + _BOMB, r"in.yaml:\d\d: aliases expand to more than"),
    "long-text-bomb": (HEAD + f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 900}]", "in.yaml:4: aliases expand"),
    "alias-in-itself": (HEAD + "a: &a [*a]\n", r"in.yaml:3: \*a names no anchor"),
    "deep-by-aliases": (HEAD + _CHAIN, "in.yaml:102: is nested more than"),
    "deep": (HEAD + "a: " + "[" * 100_000, "in.yaml:3: is nested more than"),
    "deep-json": ("[" * 100_000, "in.yaml:1: is nested more than"),
    "deep-but-parsable-json": ("[" * 300 + "]" * 300, "in.yaml:1: is nested more than"),
    "open-quote": (HEAD + 'a: "b\nc: d\n', "in.yaml:4: invalid YAML.*starts on line 3"),
    "template": (HEAD + "a: {{ .Values.a }}\n", "in.yaml:3: .*render the template first"),
    "fenced": (f"```yaml\n{HEAD}```\n", "in.yaml:1: .*Markdown fence"),
    "no-break-space": ("apiVersion:\xa0v1\nkind: A\n", "in.yaml:2: .*no-break space"),
    "windows-1252": ((HEAD + "# caf\u00e9\n").encode("cp1252"), "in.yaml:3: is not UTF-8"),
    "binary": (HEAD + "\x1b[31m", "in.yaml:3: holds the control character"),
    "prose": ("\nNo resources found\n", "in.yaml:2: expected a Kubernetes object"),
    "no-kind": (HEAD + "---\napiVersion: v1\n", "in.yaml:4: kind is missing"),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_refused_with_its_line(load, content, message):
    with pytest.raises(Failure, match=message):
        load(content)


def test_a_file_over_the_limit_is_refused(load, tmp_path):
    with (tmp_path / "big.yaml").open("wb") as stream:
        stream.truncate(LARGEST_FILE + 1)
    with pytest.raises(Failure, match=r"big\.yaml: is larger than 4 GiB"):
        read(["big.yaml"])


def test_a_folder_is_read_through_in_order_and_each_file_once(tmp_path, capsys):
    for name in ("b.yml", "a/z.JSON", "a/notes.txt", ".git/c.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"apiVersion": "v1", "kind": "A", "metadata": {"name": name}}))
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)

    assert [each.name for each in read([str(tmp_path), str(tmp_path / "b.yml")])] == ["a/z.JSON", "b.yml"]
    assert "values.yaml: skipped" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "message"), [("absent.yaml", "no such file"), (".", "holds no .yaml")])
def test_a_path_with_nothing_to_read_is_an_error(tmp_path, name, message):
    with pytest.raises(Failure, match=message):
        read([str(tmp_path / name)])
