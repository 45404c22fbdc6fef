from dataclasses import replace
from datetime import timedelta

import pytest

from joiner.api.clock import Deadline
from joiner.disruption.commands import after
from joiner.disruption.consolidation import choice
from joiner.disruption.methods import compute_commands
from joiner.disruption.preview import carried_out
from joiner.disruption.search_state import SearchState
from tests.disruption.consolidation.clusters import NOW, TUNING, cluster, machine, moves, pod, pool, waiting
from tests.scheduling.manifests import spread
from tests.support.builders import SMALL_TYPES, ZONES, instance_type

MINUTE = timedelta(minutes=1)
OTHER = machine("b", "m.small", pod("api-0", "1500m"))


def sweep(snapshot, memory=None, deadline=None):
    """The memory has been through JSON, as it has between two sweeps."""
    return compute_commands(
        snapshot, TUNING, deadline=deadline, search_state=SearchState.model_validate((memory or SearchState()).wire())
    )


def light(name, *more, minutes=-60):
    return machine(name, "m.small", pod(f"web-{name}", "500m"), *more, born=NOW + minutes * MINUTE)


def at(minutes, *machines):
    return cluster(*machines, now=NOW + minutes * MINUTE)


def test_incident_12_a_move_that_kube_scheduler_undoes_is_not_made_again():
    first = sweep(at(0, light("a"), OTHER))
    assert moves(first) == [(["a"], [])]
    # The pod did not bind to the other node, and was given one just like the last.
    stranded = light("again", minutes=2)
    assert moves(sweep(at(5, stranded, OTHER))) == [(["again"], [])]
    memory = first.search_state
    for minutes in range(5, 14 * 60, 30):
        found = sweep(at(minutes, stranded, OTHER), memory)
        assert all("again" not in removed for removed, _ in moves(found))
        assert "a recent move of these pods saved nothing" in found.refused["again"]
        memory = found.search_state


def test_incident_12_moves_stop_when_round_after_round_saves_nothing_and_resume_when_demand_changes():
    def fleet(renewed, *more):
        nodes = (
            machine(f"{i}-{i in renewed}", "m.large", pod(f"app{i}-0", "7"), born=NOW + renewed.get(i, -60) * MINUTE)
            for i in range(6)
        )
        types = [*SMALL_TYPES, instance_type("tight", 7, "8Gi", 0.3)]
        return cluster(*nodes, *more, types=types, pools=[pool(budget="1")], now=NOW + minutes * MINUTE)

    memory, renewed = SearchState(), {}
    for minutes in range(0, 100, 10):
        found = sweep(fleet(renewed), memory)
        memory = found.search_state
        renewed |= {int(removed[0][0]): minutes + 1 for removed, _ in moves(found)}
    assert len(renewed) == 3
    assert {why[:38] for why in found.refused.values()} == {"the last 3 rounds of moves saved nothi"}
    assert sweep(fleet(renewed, machine("x", "m.small", pod("new-0", "2"))), memory).approved


def test_a_move_that_saved_is_held_against_nobody():
    first = sweep(at(0, machine("a", "m.large", pod("web-0"))))
    second = sweep(at(5, machine("new", "m.small", pod("web-1"), born=NOW + MINUTE)), first.search_state)
    assert second.search_state.history.futile == {}
    assert second.search_state.history.proposed == {}


def test_a_node_for_a_workload_that_has_grown_is_not_blamed_on_the_move():
    first = sweep(at(0, light("a"), OTHER))
    grown = light("new", pod("web-more", "500m"), minutes=2)
    assert sweep(at(5, grown, OTHER), first.search_state).search_state.history.futile == {}


def test_the_next_round_waits_for_the_last():
    snapshot = cluster(*(machine(n, "m.large", pod(f"{n}-0", "3")) for n in "abcd"), pools=[pool(budget="1")])
    roomier = replace(snapshot, supply=replace(snapshot.supply, pools={"default": pool()}))
    assert sweep(after(roomier, sweep(snapshot).approved, TUNING)).approved == []


def full(count):
    return [machine(f"n{i:03}", "m.small", pod(f"app{i}-0", "2")) for i in range(count)]


def test_a_cluster_that_has_not_changed_is_not_searched_again(monkeypatch):
    first = sweep(cluster(*full(3)))

    def refuse(*_, **__):
        raise LookupError("searched")

    monkeypatch.setattr(choice, "Search", refuse)
    second = sweep(cluster(*full(3), now=NOW + MINUTE), first.search_state)
    assert second.search_state == first.search_state
    assert (
        second.refused
        == first.refused
        == dict.fromkeys(["n000", "n001", "n002"], "no cheaper nodes would hold its pods")
    )
    for changed in (
        cluster(*full(2), machine("n002", "m.small", pod("other-0"))),
        cluster(*full(3), types=[*SMALL_TYPES, instance_type("new", 2, "8Gi", 0.05)]),
        cluster(*full(3), pools=[pool(annotations={"joiner/min-saving": "1%"})]),
        cluster(*full(3), now=NOW + 60 * MINUTE),
    ):
        with pytest.raises(LookupError, match="searched"):
            sweep(changed, first.search_state)


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped_even_as_the_cluster_changes():
    # The last in line, as its pod asks for the most per dollar.
    bargain = instance_type("bargain", 16, "64Gi", 0.5)
    types = [SMALL_TYPES[0], bargain, instance_type("better", 16, "64Gi", 0.4, labels={"kubernetes.io/arch": "arm64"})]
    picky = {"nodeSelector": {"kubernetes.io/arch": "amd64"}}
    memory = SearchState()
    for number in range(6):
        stuck = [machine(f"n{i}", "m.small", pod(f"app{i}-{number}", "2", **picky)) for i in range(5)]
        found = sweep(
            cluster(*stuck, machine("z", bargain, pod("big-0", "16")), types=types), memory, Deadline.after(0)
        )
        memory = found.search_state
        assert len(memory.progress.tried) == (number + 1) % 6
    assert moves(found) == [(["z"], ["better"])]


def test_spread_counts_the_pods_on_nodes_outside_the_portion_that_is_searched():
    def web(name, cpu):
        return pod(f"web-{name}", cpu, of="web", topologySpreadConstraints=[spread()])

    away = [machine(zone, "m.small", web(zone, "2"), zone=zone) for zone in ZONES[1:]]
    roomy = machine("roomy", "m.small", pod("bare", "500m", of=""), zone=ZONES[1])
    assert moves(sweep(cluster(*full(120), *away, roomy, machine("a", "m.small", web("a", "1"))))) == []
    # With a second replica in its own zone, this one may go to another.
    twin = machine("twin", "m.small", web("twin", "2"))
    assert moves(sweep(cluster(*full(120), *away, roomy, twin, machine("a", "m.small", web("a", "1"))))) == [
        (["a"], [])
    ]


def test_a_large_cluster_is_searched_a_portion_at_a_time_and_its_moves_are_found():
    snapshot = cluster(*full(120), light("a"), OTHER, machine("c", "m.large", pod("big-0", "8", "1Gi")))
    found = sweep(snapshot)
    assert moves(found) == [(["a"], [])]
    assert len(found.refused) == 99
    assert len(sweep(carried_out(snapshot, found.approved, TUNING).outcome, found.search_state).refused) == 122


def test_a_moved_workload_that_always_has_a_new_pod_waiting_does_not_stop_consolidation_for_ever():
    def later(minutes):
        now = NOW + minutes * MINUTE
        machines = machine("new", "m.small", pod("web-1"), born=NOW + MINUTE), machine("b", "m.large", pod("api-0"))
        return cluster(*machines, pending=[waiting(pod(f"web-{minutes}", "100", created=now))], now=now)

    found, moved = sweep(at(0, machine("a", "m.large", pod("web-0")))), []
    for minutes in range(5, 60, 5):
        found = sweep(later(minutes), found.search_state)
        moved.append(bool(found.approved))
    assert (moved[0], moved[-1]) == (False, True)


@pytest.mark.parametrize(
    ("bound", "unbound", "goes_on"),
    [
        (["successor"], ["surplus"], True),
        # kube-scheduler gives the room to the pod that has waited longer.
        (["surplus"], ["successor"], True),
        ([], ["surplus", "successor"], False),
    ],
)
def test_a_round_waits_for_its_successors_but_not_for_a_replica_that_had_no_node_before_it(bound, unbound, goes_on):
    limited = {"nodeSelector": {"karpenter.sh/nodepool": "default"}}
    tight = instance_type("tight", 7, "8Gi", 0.3)
    supply = {"pools": [pool(limits={"cpu": "8"}), pool("other")], "types": [*SMALL_TYPES, tight]}
    created = {"first": NOW - 60 * MINUTE, "surplus": NOW - MINUTE, "successor": NOW + MINUTE}
    web = {name: pod(f"web-{name}", "7", created=when, **limited) for name, when in created.items()}
    first = sweep(cluster(machine("a", "m.large", web["first"]), pending=[waiting(web["surplus"])], **supply))
    assert moves(first) == [(["a"], ["tight"])]

    new = machine("new", tight, *(web[name] for name in bound), born=NOW + MINUTE)
    roomy = machine("b", "m.large", pod("api-0", "1500m"), pool="other")
    pending = [waiting(web[name]) for name in unbound]
    found = sweep(cluster(new, roomy, pending=pending, now=NOW + 5 * MINUTE, **supply), first.search_state)
    assert ("waits for the last round" not in found.refused.get("b", "")) == goes_on
    assert any("b" in removed for removed, _ in moves(found)) == goes_on


def at_its_limit(minutes, machines, pending, tight_price=0.2):
    """Two of the large nodes fill the pool, and each type holds one replica."""
    types = [instance_type("large", 8, "8Gi", 0.4), instance_type("tight", 4, "8Gi", tight_price)]
    supply = {"types": types, "pools": [pool(budget="1", limits={"cpu": "16"})]}
    named = {each.name: each for each in types}
    nodes = [
        machine(name, named[kind], pod(f"web-{name}", "3", "6Gi"), born=NOW + born * MINUTE)
        for name, (kind, born) in machines.items()
    ]
    queue = [waiting(pod(f"web-queued{i}", "3", "6Gi", created=NOW - 60 * MINUTE)) for i in range(pending)]
    return cluster(*nodes, pending=queue, now=NOW + minutes * MINUTE, **supply)


@pytest.mark.parametrize(
    ("launched", "pending", "futile"),
    [
        pytest.param(["tight", "tight"], 2, False, id="a replica that waited gets the room"),
        pytest.param(["large"], 3, True, id="the successor gets a node like the last"),
        pytest.param(["large"], 0, True, id="the same, and the replicas that waited are scaled away"),
    ],
)
def test_a_move_at_a_pools_limit_is_blamed_only_for_the_nodes_of_its_successors(launched, pending, futile):
    machines = {"a": ("large", -60), "b": ("large", -60)}
    first = sweep(at_its_limit(0, machines, 3))
    [([moved], replacements)] = moves(first)
    assert replacements == ["tight"]

    del machines[moved]
    machines |= {f"new{i}": (kind, 1) for i, kind in enumerate(launched)}
    found = sweep(at_its_limit(70, machines, pending), first.search_state)
    assert bool(found.search_state.history.futile) == futile
    assert bool(moves(found)) != futile


def test_a_sweep_in_the_middle_of_a_round_does_not_forget_the_replica_that_waited():
    before = at_its_limit(0, {"a": ("large", -60), "b": ("large", -60)}, 1, tight_price=0.3)
    first = sweep(before)
    middle = sweep(replace(after(before, first.approved, TUNING), now=NOW + MINUTE), first.search_state)
    assert set(middle.search_state.history.proposed) == {"a", "b"}
    end = at_its_limit(70, {f"new{i}": ("tight", 1) for i in range(3)}, 0, tight_price=0.3)
    assert sweep(end, middle.search_state).search_state.history.futile == {}


def test_a_move_that_the_first_release_recorded_is_not_blamed_for_growth_that_is_still_pending():
    first = sweep(at_its_limit(0, {"a": ("large", -60), "b": ("large", -60)}, 3))
    [([moved], _)] = moves(first)
    stored = first.search_state.wire()
    for each in stored["history"]["proposed"].values():
        del each["unbound"]
    machines = {"a": ("large", -60), "b": ("large", -60), "new0": ("tight", 1), "new1": ("tight", 1)}
    del machines[moved]
    assert sweep(at_its_limit(70, machines, 3), SearchState.model_validate(stored)).search_state.history.futile == {}


def test_a_node_for_a_replica_whose_gate_was_lifted_is_not_blamed_on_the_move():
    gated = pod("web-queued", "500m", created=NOW, schedulingGates=[{"name": "queue"}])
    first = sweep(cluster(light("a"), OTHER, pending=[gated]))
    assert moves(first) == [(["a"], [])]
    joined = machine("b", "m.small", pod("api-0", "1500m"), pod("web-successor", "500m"))
    found = sweep(at(5, light("queued", minutes=2), joined), first.search_state)
    assert found.search_state.history.futile == {}


@pytest.mark.parametrize("shortage", [False, True])
def test_a_replica_that_was_pending_for_a_moment_does_not_hide_a_stranded_successor(shortage):
    brief, successor = pod("web-brief", "500m", created=NOW), pod("web-successor", "500m", created=NOW + MINUTE)
    leaving = machine("a", "m.small", pod("web-a", "500m"), pod("side-0", "1200m"))
    bare = pod("bare", "5", of="")
    found = sweep(cluster(leaving, machine("b", "m.large", bare), pending=[waiting(brief)]))
    assert moves(found) == [(["a"], [])]

    staying = machine("b", "m.large", bare, brief, pod("side-1", "1200m", created=NOW + MINUTE))
    between = cluster(staying, pending=[waiting(successor)], now=NOW + 2 * MINUTE)
    if shortage:
        crowded = machine("b", "m.large", bare, brief, pod("side-1", "1200m"), pod("job", "1200m", of=""))
        types = [
            replace(each, offerings=tuple(replace(one, available=False) for one in each.offerings))
            for each in SMALL_TYPES
        ]
        between = cluster(crowded, pending=[waiting(successor)], now=between.now, types=types)
    found = sweep(between, found.search_state)
    stranded = machine("again", "m.small", successor, born=NOW + 2 * MINUTE)
    for minutes in (5, 65):
        found = sweep(at(minutes, staying, stranded), found.search_state)
        assert moves(found) == []
        assert "a recent move of these pods saved nothing" in found.refused["again"]


def test_a_round_does_not_wait_for_replicas_that_were_gated_before_it():
    gated = [pod("web-queued", created=NOW, schedulingGates=[{"name": "queue"}])]
    found = sweep(cluster(machine("a", "m.large", pod("web-0")), pending=gated))
    assert moves(found) == [(["a"], ["m.small"])]
    machines = machine("new", "m.small", pod("web-1"), born=NOW + MINUTE), machine("b", "m.large", pod("api-0"))
    found = sweep(cluster(*machines, pending=gated, now=NOW + 5 * MINUTE), found.search_state)
    assert any("b" in removed for removed, _ in moves(found))


def test_a_growing_queue_of_gated_pods_is_not_rising_demand():
    memory = None
    for count in range(4):
        queued = [pod(f"job-{i}", schedulingGates=[{"name": "queue"}]) for i in range(count)]
        found = sweep(cluster(machine("a", "m.large", pod("web-0")), pending=queued), memory)
        memory = found.search_state
        assert moves(found) == [(["a"], ["m.small"])]
