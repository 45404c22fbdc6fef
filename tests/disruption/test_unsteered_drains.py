"""The order in which a move's pods are evicted when their successors cannot be steered."""

from joiner.api.records import Disruption
from joiner.disruption.drain import first_unsteered
from tests.support import builders, plain

SIZES = {"large": "4", "medium": "2", "small": "500m", "tiny": "100m"}


def turns(nominations, replacements=()):
    uids = {node: [f"default/{name}" for name in names] for node, names in nominations.items()}
    mark = Disruption(
        reason="Underutilized", message="", deadline=plain.NOW, nominations=uids, replacements=replacements
    )
    left, found = [builders.pod(name, cpu, "0") for name, cpu in SIZES.items()], []
    while left:
        found.append([pod.name for pod in first_unsteered(left, mark)])
        left = [pod for pod in left if pod.name not in found[-1]]
    return found


def test_large_pods_go_before_small_ones():
    assert turns({"a": ["large", "small"], "b": ["medium", "tiny"]}) == [["large", "medium"], ["small"], ["tiny"]]


def test_the_pods_of_a_replacement_go_before_larger_ones():
    nominations = {"new": ["small"], "a": ["large", "medium", "tiny"]}
    assert turns(nominations, ["new"]) == [["small"], ["large", "medium", "tiny"]]


def test_pods_that_are_planned_onto_one_node_go_together():
    assert turns({"a": [*SIZES]}) == turns({}) == [[*SIZES]]
