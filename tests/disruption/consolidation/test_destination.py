"""The fleet that consolidation chooses to end with, and the way there."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from joiner.api import labels
from joiner.api.clock import Deadline
from joiner.api.records import Placement
from joiner.disruption.consolidation import choice
from joiner.disruption.consolidation.history import has_fallen_further
from joiner.disruption.methods import compute_commands
from joiner.disruption.preview import carried_out, preview
from joiner.disruption.search_state import SearchState
from joiner.provisioning import planner
from tests.disruption.consolidation.clusters import NOW, TUNING, cluster, machine, moves, pod, pool, price, waiting
from tests.disruption.consolidation.test_history import sweep
from tests.scheduling.manifests import apart, spread, term
from tests.support.builders import SMALL_TYPES, ZONES, instance_type

ONE_AT_A_TIME = [pool(budget="1")]
TYPES = [
    instance_type(f"{family}.{cpu}", cpu, f"{cpu * ratio}Gi", cpu * (0.03 + 0.004 * ratio) + 0.01)
    for family, ratio in (("c", 2), ("m", 4), ("r", 8))
    for cpu in (2, 4, 8)
]


def replicas(app, count, cpu="500m", **spec):
    return [pod(f"{app}-{i}", cpu, "100Mi", **spec) for i in range(count)]


def planned(made, steered=("its claim",)):
    """The machine, as if it had been launched for its pods."""
    claim, node, pods = made
    uids = [each.metadata.uid for each in pods]
    record = Placement(instance_type="any", zone=ZONES[0], capacity_type="on-demand", price_per_hour=0.1, pods=uids)
    metadata = claim.metadata.model_copy(update={"annotations": record.annotation()})
    pods = [each.model_copy(update={"spec": each.spec.model_copy(update={"steered_to": steered})}) for each in pods]
    return claim.model_copy(update={"metadata": metadata}), node, pods


def quarter_full():
    return cluster(*(machine(name, "m.small", *replicas(name, 1)) for name in "abcd"), pools=ONE_AT_A_TIME)


def evictions(found):
    moved = (node for each in found.rounds for move in each.moves for node in move.state_nodes)
    return Counter(each.key for node in moved for each in node.workloads)


def test_every_step_sends_its_pods_to_the_node_that_stays():
    found = sweep(quarter_full())
    [stays] = set("abcd").difference(*(step.claims for step in found.steps))
    assert [[*step.nominations] for step in found.steps] == [[stays]] * 3
    assert len(found.approved) == 1


def test_the_destination_is_kept_until_demand_changes(monkeypatch):
    first = sweep(snapshot := quarter_full())
    later = replace(carried_out(snapshot, first.approved, TUNING).outcome, now=NOW + timedelta(minutes=1))
    monkeypatch.setattr(choice, "Search", lambda *_, **__: pytest.fail("chose again"))
    assert sweep(later, first.search_state).steps == first.steps[1:]
    with pytest.raises(pytest.fail.Exception):
        sweep(replace(later, pods=[*later.pods, waiting(pod("new-0", "10m"))]), first.search_state)


def test_a_commit_leaves_for_later_the_steps_that_the_budget_or_its_time_does_not_allow():
    steps = sweep(snapshot := quarter_full()).steps
    roomy = replace(snapshot, supply=replace(snapshot.supply, pools={"default": pool()}))
    for found in compute_commands(snapshot, TUNING, steps), compute_commands(roomy, TUNING, steps, Deadline.after(0)):
        assert ([each.proposal() for each in found.approved], found.proposal()) == (steps[:1], steps[1:])
    assert len(compute_commands(roomy, TUNING, steps).approved) == 3


def test_a_pod_whose_place_is_taken_by_the_commit_is_not_sent_to_a_node_that_goes_later():
    steps = sweep(snapshot := quarter_full()).steps
    [stays] = steps[0].nominations
    squatter = machine(stays, "m.small", pod("squatter-0", "1500m"))[2]
    assert not compute_commands(replace(snapshot, pods=[*snapshot.pods, *squatter]), TUNING, steps).approved


def test_of_two_nodes_that_save_the_same_the_one_with_fewer_pods_goes():
    few, many = machine("z", "m.small", pod("big-0", "1200m")), machine("a", "m.small", *replicas("web", 8, "100m"))
    assert moves(sweep(cluster(few, many))) == [(["z"], [])]


def test_no_pod_is_sent_to_a_drifted_node():
    drifted = machine("b", "m.small", pod("bare", "500m", of=""), said=["Drifted"])
    snapshot = cluster(machine("a", "m.small", pod("web-0")), drifted)
    assert not compute_commands(snapshot, TUNING, reasons=["Underutilized"]).approved


def test_moves_whose_spread_depends_on_each_other_are_made_as_one():
    def web(number):
        return pod(f"web-{number}", "500m", topologySpreadConstraints=[spread()])

    crowded = [machine(name, "m.small", web(name), zone=ZONES[0]) for name in "ab"]
    roomy = [machine(zone, "m.small", pod(zone, "1500m", of=""), zone=zone) for zone in ZONES[1:]]
    found = sweep(cluster(*crowded, *roomy))
    assert (len(found.steps), moves(found)) == (2, [(["a", "b"], [])])


@pytest.mark.parametrize(("steered", "removed"), [(("b",), [(["a"], [])]), ((), [])])
def test_no_node_is_filled_to_the_brim_unless_pods_are_being_steered(steered, removed):
    full = planned(machine("b", "m.small", pod("api-0", "1500m", of="")), steered)
    assert moves(sweep(cluster(machine("a", "m.small", pod("web-0", "500m")), full))) == removed


@pytest.mark.parametrize(("others", "as_planned", "moved"), [(9, True, False), (9, False, True), (1, True, True)])
def test_a_fleet_that_is_as_planned_is_changed_only_for_a_clear_saving(others, as_planned, moved):
    rest = [planned(machine(f"n{i}", "m.large", pod(f"app{i}-0", "8"))) for i in range(others)]
    poor = machine("a", "m.medium", pod("web-0"))
    found = sweep(cluster(*rest, planned(poor) if as_planned else poor))
    assert moves(found) == ([(["a"], ["m.small"])] if moved else [])
    assert moved or "planned for" in found.refused["a"]


def sweeps(*snapshots):
    found = [sweep(snapshots[0])]
    for snapshot in snapshots[1:]:
        found.append(sweep(snapshot, found[-1].search_state))
    return found[1:]


def test_nothing_is_bought_until_demand_has_stopped_falling():
    def at(count):
        return cluster(machine("a", "m.large", *replicas("web", count, "1")))

    found = sweeps(at(8), at(4), at(2), at(2))
    assert [moves(each) for each in found] == [[], [], [(["a"], ["m.small"])]]
    assert all("demand is falling" in each.refused["a"] for each in found[:2])


def test_while_demand_falls_only_the_nodes_that_save_most_for_each_eviction_go():
    def at(count, after="0s"):
        stays = machine("stays", "m.large", pod("bare", "100m", of=""), *replicas("fall", count, "2"))
        few, many = (
            machine("few", "m.small", pod("big-0", "1")),
            machine("many", "m.small", *replicas("web", 9, "100m")),
        )
        return cluster(stays, few, many, types=[SMALL_TYPES[0], SMALL_TYPES[2]], pools=[pool(after=after)])

    falling, falling_on, at_rest = sweeps(at(3, "Never"), at(2), at(1), at(1))
    assert moves(falling) == moves(falling_on) == [(["few"], [])]
    assert moves(at_rest) == [(["few"], []), (["many"], [])]


def test_idle_room_in_the_pool_does_not_make_evictions_count_for_more():
    def at(count, after="0s"):
        idle = machine("idle", "m.large", pod("bare", "100m", of=""), *replicas("fall", count, "250m"))
        half = machine("half", "m.small", *replicas("web", 2))
        return cluster(idle, half, types=[SMALL_TYPES[0], SMALL_TYPES[2]], pools=[pool(after=after)])

    [falling] = sweeps(at(13, "Never"), at(11))
    assert moves(falling) == [(["half"], [])]


def test_while_demand_falls_no_pod_is_sent_to_the_node_that_would_go_next():
    def at(count, after="0s"):
        # Its large pod fits nowhere else for now.
        soon = machine("soon", "m.large", pod("big-0", "6", "24Gi"))
        stays = machine("stays", "m.large", *replicas("fall", count, "250m"))
        return cluster(machine("a", "m.small", pod("web-0", "500m", "2Gi")), soon, stays, pools=[pool(after=after)])

    [falling] = sweeps(at(24, "Never"), at(20))
    assert [list(each.nominations) for each in falling.approved] == [["stays"]]


def test_nothing_moves_while_demand_keeps_rising_and_a_small_saving_waits_until_it_has_settled():
    def at(count, minutes=0):
        return cluster(machine("a", "m.large", *replicas("web", count)), now=NOW + timedelta(minutes=minutes))

    found = sweeps(at(1), at(2), at(3), at(4), at(4, 9), at(4, 10))
    assert [bool(each.approved) for each in found] == [True, False, False, False, True]
    assert "demand is rising" in found[1].refused["a"]
    assert "too little for the pods" in found[3].refused["a"]


def test_a_first_rise_stops_consolidation_while_a_node_is_booting():
    claim, _, _ = machine("booting", "m.small", born=NOW)
    claim = claim.model_copy(update={"status": claim.status.model_copy(update={"conditions": ()})})
    before, risen = (cluster(machine("a", "m.large", *replicas("web", count))) for count in (1, 2))
    [found] = sweeps(before, replace(risen, claims=[*risen.claims, claim]))
    assert "demand is rising" in found.refused["a"]


def test_demand_that_never_rests_does_not_keep_an_oversized_node_for_ever():
    def at(minutes):
        count = [1, 2, 3, 4, 4, 3, 2, 1, 1][minutes % 9]
        return cluster(machine("a", "m.large", *replicas("web", count)), now=NOW + timedelta(minutes=minutes))

    approved = [bool(each.approved) for each in sweeps(*map(at, range(45)))]
    assert (any(approved[5:30]), any(approved[30:])) == (False, True)


def test_a_pod_that_was_moved_as_planned_stays_until_demand_changes():
    first = sweep(cluster(machine("a", "m.large", pod("web-0", "3"))))
    assert moves(first) == [(["a"], ["m.medium"])]

    def later(*more):
        successor = machine("new", "m.medium", pod("web-1", "3", created=NOW))
        # Room that the destination did not know of.
        _, node, pods = machine("other", "m.large", *more)
        made = cluster(successor, now=NOW + timedelta(minutes=5))
        return moves(sweep(replace(made, nodes=[*made.nodes, node], pods=[*made.pods, *pods]), first.search_state))

    assert later() == []
    assert later(pod("api-0", "10m")) == [(["new"], [])]


def fresh_plan(pods):
    return planner.plan(cluster(types=TYPES, pending=[waiting(each) for each in pods]), TUNING).plan


@pytest.mark.parametrize("seed", range(4))
def test_a_halved_fleet_ends_near_a_fresh_plan_and_no_pod_moves_twice(seed):
    rng, pods = random.Random(seed), []
    for app in map("app{}".format, range(14)):
        rules = [{}, {"topologySpreadConstraints": [spread(app=app)]}, {"affinity": apart(term(labels.HOSTNAME, app))}]
        cpu, memory, rule = rng.choice(["100m", "250m", "500m", "1"]), f"{rng.choice([1, 2, 4])}Gi", rng.choice(rules)
        pods += [pod(f"{app}-{i}", cpu, memory, **rule) for i in range(rng.randint(3, 15))]
    rest = {each.key: each for each in rng.sample(pods, len(pods) // 2)}
    machines = [
        machine(
            f"n{i}", node.instance_type, *(rest[p.key] for p in node.pods if p.key in rest), zone=node.offering.zone
        )
        for i, node in enumerate(fresh_plan(pods).nodes)
    ]
    found = preview(cluster(*machines, types=TYPES, pools=[pool(budget="20%")]), TUNING)
    assert set(evictions(found).values()) == {1}
    assert price(found.outcome) <= 1.1 * fresh_plan(rest.values()).list_price


def test_a_look_between_sweeps_deletes_what_a_sweep_would_in_a_fall_and_launches_nothing():
    def at(count):
        oversized = machine("oversized", "m.large", *replicas("fall", count, "250m"))
        return cluster(oversized, machine("few", "m.small", pod("api-0", "500m")))

    [state] = (SearchState(history=each.search_state.history) for each in sweeps(at(16), at(14)))
    assert (has_fallen_further(state.history, at(14)), has_fallen_further(state.history, at(12))) == (False, True)
    assert moves(compute_commands(at(12), TUNING, search_state=state, in_a_fall=True)) == [(["few"], [])]
