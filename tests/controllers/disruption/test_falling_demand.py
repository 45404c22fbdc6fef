"""What is removed between two sweeps, while demand falls."""

from joiner.api import labels
from tests.support import cluster
from tests.support.cluster import deployment, node_class, one_of, pool
from tests.support.scenes import FREELY


def after_a_sweep(memory, *, at_the_sweep, later, disruption=FREELY):
    """Six pods have a node each. Returns how many nodes are left just before the next sweep is due."""
    own = pool("default", one_of(labels.INSTANCE_TYPE, "m5.large"), disruption=disruption)
    memory.apply([node_class(), own, deployment(replicas=6, alone=True)])
    cluster.await_running(memory, 6)
    memory.advance(120)
    memory.sweep_seconds = None
    cluster.scale(memory, "web", at_the_sweep)
    memory.advance(1)
    memory.invoke("sweep")
    memory.advance(20)
    cluster.scale(memory, "web", later)
    memory.advance(39)
    return sum(not claim.deleting for claim in cluster.claims(memory))


def test_a_fall_that_goes_on_is_followed_before_the_next_sweep(memory):
    assert after_a_sweep(memory, at_the_sweep=5, later=3) == 3


def test_the_rest_of_a_single_step_is_left_to_the_next_sweep(memory):
    # The sweep has itself removed the two nodes that it found empty.
    assert after_a_sweep(memory, at_the_sweep=4, later=3) == 4


def test_a_fall_that_no_sweep_has_seen_waits_for_one(memory):
    assert after_a_sweep(memory, at_the_sweep=6, later=3) == 6


def test_a_long_disruption_delay_holds_in_a_fall(memory):
    memory.tune(disruption_delay_seconds=120)
    assert after_a_sweep(memory, at_the_sweep=5, later=3) == 6


def test_a_budget_holds_in_a_fall(memory):
    assert after_a_sweep(memory, at_the_sweep=5, later=3, disruption=FREELY | {"budgets": [{"nodes": "0"}]}) == 6


def test_consolidate_after_holds_in_a_fall(memory):
    assert after_a_sweep(memory, at_the_sweep=5, later=3, disruption=FREELY | {"consolidateAfter": "90s"}) == 6
