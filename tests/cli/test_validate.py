import json
from pathlib import Path

import pytest
import yaml

from joiner.api import labels
from joiner.api.crds.definitions import crds
from tests.support.builders import expression, taint
from tests.support.commands import a_class, a_pool, as_json, joiner, thing, workload
from tests.support.manifests import INVALID_FILES, SAMPLES, field_to_blame
from tests.support.shared import SHARED, needs_shared


def changed(document, path, value):
    *above, last = path
    owner = document
    for step in above:
        owner = owner.setdefault(step, {})
    owner[last] = value
    return document


def scheduled(schedule):
    budget = {"nodes": "0", "schedule": schedule, "duration": "1h"}
    return a_pool(disruption={"consolidateAfter": "0s", "budgets": [budget]})


def test_every_fault_of_every_file_is_reported_with_its_place(tmp_path):
    (tmp_path / "a.yaml").write_text("kind: A\n\tb: c\n")
    text = yaml.safe_dump_all([thing("ConfigMap", "other"), a_class(), a_pool(wieght=1)])
    (tmp_path / "b.yaml").write_text(text)
    line = text.splitlines().index("  wieght: 1") + 1

    result, found = joiner("validate", "-f", tmp_path), as_json("validate", "-f", tmp_path)

    assert result.exit_code == 1
    assert result.stderr.splitlines() == [
        f"Error: {tmp_path}/a.yaml:2: is indented with a tab; YAML needs spaces",
        f"Error: {tmp_path}/b.yaml:{line}: NodePool/default: spec.wieght: unknown field; did you mean weight?",
    ]
    assert (found["valid"], found["checked"], found["skipped"], found["warnings"]) == (False, 2, 1, [])
    assert found["errors"][1] == {
        "file": f"{tmp_path}/b.yaml",
        "line": line,
        "object": "NodePool/default",
        "field": "spec.wieght",
        "message": "unknown field; did you mean weight?",
    }


_NODE = ("spec", "template", "spec")
_ERRORS = {
    "kind": (a_pool() | {"kind": "Nodepool"}, "kind", "did you mean NodePool?"),
    "group": (a_pool() | {"apiVersion": "karpeneter.sh/v1"}, "apiVersion", "must be karpenter.sh/v1"),
    "older": (a_pool() | {"apiVersion": "karpenter.sh/v1beta1"}, "apiVersion", "joiner convert"),
    "name": (a_pool("My_Pool"), "metadata.name", "lower-case"),
    "long-name": (a_pool("a" * 64), "metadata.name", "63"),
    "metadata": (changed(a_pool(), ("metadata", "lables"), {}), "metadata.lables", "did you mean labels?"),
    "unquoted": (changed(a_pool(), ("metadata", "annotations", "a"), True), "metadata.annotations.a", "quotes"),
    "switch": (
        changed(a_pool(), ("metadata", "annotations", "joiner/repiar"), "true"),
        "metadata.annotations.joiner/repiar",
        "did you mean joiner/repair?",
    ),
    "surge": (
        workload("Deployment", "web", metadata={"annotations": {"joiner/surge": "yes"}}),
        "metadata.annotations.joiner/surge",
        "neither",
    ),
    "taint": (changed(a_pool(), (*_NODE, "taints"), [taint("a")] * 2), "spec.template.spec.taints[1]", "repeats"),
    "aws-tag": (a_class(tags={"aws:mine": "a"}), "spec.tags", "keeps the prefix aws:"),
    "backwards": (scheduled("0 0 * * sat-sun"), "spec.disruption.budgets[0].schedule", "runs backwards"),
    "hour": (scheduled("0 24 * * *"), "spec.disruption.budgets[0].schedule", "from 0 to 23"),
    "seconds": (scheduled("0 0 0 * * *"), "spec.disruption.budgets[0].schedule", "five cron fields"),
    "never": (scheduled("0 0 30 2 *"), "spec.disruption.budgets[0].schedule", "never comes"),
}


@pytest.mark.parametrize(("wrong", "field", "message"), _ERRORS.values(), ids=_ERRORS)
def test_a_mistake_is_an_error(wrong, field, message):
    (error,) = as_json("validate", given=[wrong])["errors"]
    assert error["field"] == field
    assert message in error["message"]


@pytest.mark.parametrize("schedule", ["@daily", "*/15 9-17 * * MON-fri", "0 0 ? jan,jul sat,sun", "5/10 0 29 2 *"])
def test_schedules_that_karpenter_reads_pass(schedule):
    assert as_json("validate", given=[scheduled(schedule)])["valid"]


_WARNINGS = {
    "class-elsewhere": (changed(a_pool(), (*_NODE, "nodeClassRef", "name"), "defualt"), "did you mean default?"),
    "auto-mode": (changed(a_pool(), (*_NODE, "nodeClassRef", "kind"), "NodeClass"), "leaves the pool alone"),
    "over-limit": (a_pool(replicas=3, limits={"nodes": "2"}), "grows only to 2 of 3"),
    "at-limit": (a_pool(replicas=2, limits={"nodes": "2"}), "no room for a replacement"),
    "buffer": (SAMPLES["buffer"] | {"spec": {"replicas": 1}}, "needs podTemplateRef or scalableRef"),
    "value": (a_pool("a", expression("karpenter.sh/capacity-type", "In", "ondemand")), "none of reserved, spot"),
    "no-type": (a_pool("a", expression("karpenter.k8s.aws/instance-family", "In", "m55")), "leaves no instance type"),
    "tenancy": (a_pool("a", expression(labels.TENANCY, "In", "Dedicated")), "none of default, dedicated, host"),
    "no-hosts": (a_pool("a", expression(labels.TENANCY, "In", "host")), "has no hostResourceGroup"),
    "twice": (a_class(), "replaces the one on line 1"),
}


@pytest.mark.parametrize(("doubtful", "message"), _WARNINGS.values(), ids=_WARNINGS)
def test_a_doubt_is_only_a_warning(doubtful, message):
    result = joiner("validate", given=[a_class(), doubtful])
    (warning,) = result.stderr.splitlines()
    assert result.exit_code == 0
    assert warning.startswith("Warning: <stdin>:")
    assert message in warning


@pytest.mark.parametrize(("key", "value"), [(labels.CAPACITY_TYPE, "spot"), (labels.TENANCY, "dedicated")])
def test_a_pool_that_rules_out_the_hosts_of_its_class_gets_a_warning(key, value):
    on_hosts = a_class(hostResourceGroup={"name": "hosts"})
    (warning,) = as_json("validate", given=[on_hosts, a_pool("a", expression(key, "In", value))])["warnings"]
    assert f"rule out {key}=" in warning["message"]
    assert as_json("validate", given=[on_hosts, a_pool()])["warnings"] == []


def test_another_projects_node_pool_is_skipped_and_empty_input_fails():
    theirs = thing("NodePool", "a") | {"apiVersion": "hypershift.openshift.io/v1beta1"}
    assert as_json("validate", given=[theirs])["skipped"] == 1
    assert joiner("validate", given="").exit_code == 1


def test_the_examples_pass():
    found = as_json("validate", "-f", Path(__file__).parents[2] / "examples")
    assert (found["errors"], found["checked"] > 0) == ([], True)


@needs_shared
@pytest.mark.slow
def test_karpenters_manifests_pass():
    folder = SHARED / "karpenter" / "manifests"
    found = as_json("validate", "-f", folder / "v1", "-f", folder / "blueprints")
    assert (found["errors"], found["checked"] > 100) == ([], True)


@pytest.mark.parametrize("path", INVALID_FILES, ids=lambda path: path.stem)
def test_an_invalid_manifest_fails_naming_the_field(path):
    (error,) = as_json("validate", "-f", path)["errors"]
    assert field_to_blame(path) in f"{error['field']} {error['message']}"


def test_crds_prints_what_the_stack_installs_without_aliases():
    text = joiner("crds").stdout
    assert list(yaml.load_all(text, yaml.CSafeLoader)) == crds()
    assert not any(isinstance(each, yaml.AliasToken) for each in yaml.scan(text, yaml.CSafeLoader))
    assert json.loads(joiner("crds", "-o", "json").stdout)["items"] == crds()
