"""The observer's rules, on histories made by hand: each finds its fault, and lets the lawful look-alike pass."""

import ast
import json
from pathlib import Path

import pytest

from tests.faults import rules
from tests.faults.rules import History, Machine, Scene, Terms

PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}


def obj(name, labels=(), annotations=(), *, deleting=False, true=(), spec=(), **status):
    metadata = {"name": name, "uid": name, "labels": dict(labels), "annotations": dict(annotations)}
    status["conditions"] = [{"type": each, "status": "True"} for each in true]
    return {
        "metadata": metadata | ({"deletionTimestamp": "now"} if deleting else {}),
        "spec": dict(spec),
        "status": status,
    }


def claim(name="a", instance="i-a", *, reason=None, replacements=(), ready=True, **more):
    labels = {"karpenter.sh/nodepool": "p", "joiner/launch-id": name}
    mark = {"joiner/disruption": json.dumps({"reason": reason, "replacements": replacements})} if reason else {}
    return obj(name, labels, mark, true=["Initialized"] * ready, providerID=instance and f"aws:///z/{instance}", **more)


def machine(name="a", state="running", *, launch=None, **tags):
    return Machine(f"i-{name}", state, 2, {"karpenter.sh/nodepool": "p", "joiner/launch-id": launch or name, **tags})


def node(name="a", *taints):
    return obj(f"node-{name}", spec={"providerID": f"aws:///z/i-{name}", "taints": [{"key": key} for key in taints]})


def pod(name="1", on="a", annotations=(), **more):
    return obj(name, {"app": "web"}, annotations, true=["Ready"], spec={"nodeName": f"node-{on}"}, **more)


def broken(claims=(), pods=(), machines=(), terminated_in=None, **terms):
    history = History(*([(each, False) for each in changes] for changes in (claims, [node(), node("b")], pods)))
    history.terminations = [("i-a", terminated_in)] if terminated_in else []
    return {each.partition(":")[0] for each in rules.broken(history, Scene([], [], [], machines), Terms(**terms))}


def unsettled(terms=(), **changes):
    scene = {"claims": [claim()], "nodes": [node()], "pods": [pod()], "machines": [machine()]} | changes
    return {each.partition(":")[0] for each in rules.unsettled(Scene(**scene), Terms(**dict(terms)))}


@pytest.mark.parametrize("name", ["rules.py", "backoff_rules.py", "mark_rules.py", "sleep_rules.py", "observer.py"])
def test_the_observer_imports_nothing_of_joiners(name):
    tree = ast.parse(Path(__file__).with_name(name).read_text())
    imported = {each.module for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)}
    imported |= {alias.name for each in ast.walk(tree) if isinstance(each, ast.Import) for alias in each.names}
    assert {each for each in imported if each.startswith(("joiner", "tests"))} <= {
        "tests.faults.rules",
        "tests.faults.mark_rules",
        "tests.faults.sleep_rules",
    }


def test_a_claim_has_one_instance_ever():
    assert broken([claim(instance=None), claim()], machines=[machine()]) == set()
    assert broken([claim()], machines=[machine(), machine("b", "terminated", launch="a")]) == {"one instance"}
    assert broken([claim(), claim(instance="i-b")]) == broken([claim(), claim("b")]) == {"one instance"}


def test_only_a_drained_instance_that_no_claim_wants_may_be_terminated():
    def terminating(claims, pods=(), **terms):
        return broken(terminated_in=Scene(claims, [node()], pods, [machine()]), **terms)

    going = [claim(deleting=True)]
    assert terminating([]) == terminating(going) == terminating(going, [pod()], struck={"i-a"}) == set()
    assert terminating([claim()]) == terminating([claim(instance=None)]) == {"termination"}
    assert terminating(going, [pod()]) == terminating([], foreign={"i-a"}) == {"termination"}


def test_a_claim_is_deleted_only_for_a_reason():
    assert broken([claim(), claim(deleting=True)]) == broken([claim(reason="Drifted")]) == {"termination"}
    assert broken([claim(), claim(deleting=True)], struck={"i-a"}) == set()
    assert broken([claim(), claim(deleting=True, reason="Empty")]) == set()
    move = claim(reason="Underutilized", replacements=["b"])
    assert broken([move, claim("b", "i-b", ready=False, deleting=True)]) == set()
    assert broken([move, claim("b", "i-b", deleting=True)]) == {"termination"}


def test_a_claim_counts_against_the_limit_from_its_creation_until_it_starts_to_leave():
    terms = {"machines": [machine(), machine("b")], "limits": {"p": 2}}
    assert broken([claim(instance=None), claim("b", "i-b"), claim(reason="Empty")], **terms) == {"limit"}
    assert broken([claim(), claim(reason="Empty"), claim("b", "i-b")], **terms) == set()


def test_a_budget_binds_only_voluntary_disruption():
    first, terms = claim(reason="Empty", deleting=True), {"budgets": {"p": 1}, "struck": {"i-b"}}
    assert broken([first, claim("b", "i-b", deleting=True)], **terms) == set()
    assert broken([first, claim("b", "i-b", reason="Empty")], **terms) == {"budget"}


def test_pods_are_removed_only_as_their_budget_and_annotations_allow():
    both, terms = [pod(), pod("2", "b")], {"available": {"web": 1}}
    removed = [pod(deleting=True), pod("2", "b", deleting=True)]
    assert broken(pods=both + removed[:1], **terms) == broken(pods=both + removed, struck={"i-b"}, **terms) == set()
    assert broken(pods=both + removed, **terms) == {"pod budget"}
    assert broken(pods=[pod(annotations=PROTECTED), pod(deleting=True)]) == {"pod budget"}


def test_the_last_scene_has_nothing_left_over_and_nothing_left_to_do():
    assert unsettled({"running": {"web": 1}, "limits": {"p": 2}}) == set()
    assert unsettled(claims=[]) == unsettled(nodes=[]) == unsettled(machines=[machine(state="terminated")]) == {"leak"}
    assert unsettled(nodes=[node("a", "karpenter.sh/disrupted")]) == unsettled(pods=[]) == {"unfinished"}
    assert unsettled(claims=[claim(reason="Empty")]) == unsettled({"struck": {"i-a"}}) == {"unfinished"}
    assert unsettled({"release": "2"}) == {"unfinished"}
    assert unsettled({"release": "2"}, pods=[pod(annotations=PROTECTED)]) == set()
    assert unsettled({"running": {"web": 2}}) == {"pods"}
    assert unsettled({"limits": {"p": 1}}) == {"limit"}
    assert unsettled({"foreign": {"i-z"}}) == {"termination"}


def test_only_an_unfinished_claim_may_keep_a_message_waiting():
    def noisy(messages, *claims):
        return bool(rules.noise(messages, Scene(claims, [], [], [])))

    booting = claim(ready=False)
    assert [noisy([], claim()), noisy(["timer"], booting)] == [False, False]
    assert [noisy(["timer"], claim()), noisy(["timer", "timer"], booting)] == [True, True]


def static(*sizes, limit=9):
    return {"p": rules.Static(limit, [(0, each) for each in sizes])}


def test_a_static_pool_may_exceed_its_size_only_by_replacements_within_its_limit():
    rolling = [claim(), claim(reason="Expired", replacements=["b"]), claim("b", "i-b")]
    assert broken(rolling, static=static(1)) == set()
    assert broken(rolling, static=static(1, limit=1)) == {"size"}
    assert broken([claim(), claim("b", "i-b")], static=static(1)) == {"size"}


def test_no_price_moves_a_node_of_a_static_pool():
    cheaper = [claim(), claim(reason="Underutilized", replacements=["b"]), claim("b", "i-b")]
    assert broken(cheaper) == set()
    assert broken(cheaper, static=static(1)) == {"termination"}


def test_a_static_pool_gives_up_only_its_surplus():
    shrinking = [claim(), claim("b", "i-b"), claim(deleting=True)]
    assert broken(shrinking, static=static(2, 1)) == set()
    assert broken(shrinking, static=static(2)) == {"size"}
    assert broken([*shrinking, claim("b", "i-b", deleting=True)], static=static(2, 1)) == {"size"}


def test_a_static_pool_ends_at_its_size_and_may_be_empty():
    own = obj("node-a", {"karpenter.sh/nodepool": "p"}, spec=node()["spec"])
    assert unsettled({"static": static(2, 1)}, nodes=[own], pods=[]) == set()
    assert unsettled({"static": static(1, 2)}, nodes=[own], pods=[]) == {"size"}


def test_a_launch_in_a_shifted_zone_is_found():
    launched = [Machine("i-a", "running", 2, {"joiner/launch-id": "a"}, "z")]
    assert broken([claim()], machines=launched, shifted={"z"}) == {"zonal shift"}
    assert broken([claim()], machines=launched, shifted={"y"}) == set()


@pytest.mark.parametrize(
    ("used", "found"),
    [(["1500m"], {"buffer"}), (["500m"], set()), (["1500m", None], set()), (["500m", None], {"unfinished"})],
)
def test_a_buffer_has_its_room_and_keeps_no_empty_node_that_it_does_not_need(used, found):
    names, nodes, pods = "ab"[: len(used)], [], []
    for name, cpu in zip(names, used, strict=True):
        nodes.append(node(name) | {"status": {"allocatable": {"cpu": "2"}}})
        nodes[-1]["metadata"]["labels"] = {"karpenter.sh/nodepool": "p"}
        if cpu:
            pods.append(pod(name, name))
            pods[-1]["spec"]["containers"] = [{"resources": {"requests": {"cpu": cpu}}}]
    scene = Scene([claim(name, f"i-{name}") for name in names], nodes, pods, [machine(name) for name in names])
    assert {each.partition(":")[0] for each in rules.unsettled(scene, Terms(spare={"p": 1000}))} == found
