"""Which falls in demand are taken for a decline, and which for a single step."""

import pytest

from joiner.disruption.consolidation.history import MoveOutcomes
from joiner.disruption.search_state import History
from joiner.state.prices import Prices
from tests.disruption.consolidation.clusters import cluster, machine, pod


@pytest.mark.parametrize(
    ("replicas", "falling"),
    [
        pytest.param([20, 18, 16, 16], [True, True, False], id="a decline"),
        pytest.param([20, 10, 10], [False, False], id="a step"),
        pytest.param([20, 11, 10, 10], [False, False, False], id="a step with a sweep in its middle"),
        pytest.param([20, 12, 11, 10], [False, False, True], id="a step and then a decline"),
        pytest.param([20, 10, 5], [False, True], id="a steep decline"),
    ],
)
def test_a_fall_is_expected_to_go_on_unless_it_looks_like_one_step(replicas, falling):
    history, seen = History(), []
    for count in replicas:
        snapshot = cluster(machine("a", "m.large", *(pod(f"web-{i}", "100m") for i in range(count))))
        outcomes = MoveOutcomes(history, snapshot, Prices(snapshot.supply), "", unschedulable=set)
        history = outcomes.history
        seen.append(outcomes.falling)
    assert seen[1:] == falling
