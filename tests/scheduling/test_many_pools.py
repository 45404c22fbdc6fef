"""Pools that share their instance types, and differ in all else."""

import random
from dataclasses import replace

from joiner.api import labels
from joiner.catalog.resolve import instance_types
from joiner.scheduling.problem import Problem
from joiner.scheduling.scheduler import solve
from tests.scheduling.checker import check
from tests.support.builders import SMALL_TYPES, ZONES, expression, node_class, pod, pods, pool, taint
from tests.support.catalog import only


def team(number):
    """A pool, and pods that suit no other."""
    rng, name = random.Random(number), f"team-{number}"
    types = [each.name for each in rng.sample(SMALL_TYPES, rng.randint(1, len(SMALL_TYPES)))]
    requirements = [
        expression(labels.ZONE, "In", *rng.sample(ZONES, 2)),
        expression(labels.INSTANCE_TYPE, "In", *types),
    ]
    toleration = rng.choice(
        [{"key": "team", "value": name}, {"key": "team", "operator": "Exists"}, {"operator": "Exists"}]
    )
    taints = rng.choice([[], [taint("team", name)], [taint("soft", effect="PreferNoSchedule"), taint("team", name)]])
    own = pool(name, labels={"team": name}, requirements=requirements, taints=taints, weight=rng.randint(1, 3))
    return own, pods(3, name, f"{rng.randint(2, 15)}00m", nodeSelector={"team": name}, tolerations=[toleration])


def bought(nodes):
    return sorted((each.pool.name, each.instance_type.name, str(each.requirements), len(each.pods)) for each in nodes)


def test_each_pool_gets_the_nodes_that_it_would_get_alone():
    teams = [team(number) for number in range(21)]
    problem = Problem([each for _, own in teams for each in own], [each for each, _ in teams])
    plan = solve(problem)
    check(problem, plan)
    assert not plan.unschedulable
    assert bought(plan.nodes) == bought(each for one, own in teams for each in solve(Problem(own, [one])).nodes)


def test_a_pod_that_suits_two_pools_uses_the_spare_room_of_either():
    pools = [pool(name, labels={"team": name}) for name in "ab"]
    waiting = [pod("a", "2", nodeSelector={"team": "a"}), pod("b", "1", nodeSelector={"team": "b"}), pod("free", "1")]
    plan = solve(Problem(waiting, pools))
    assert sorted([each.name for each in one.pods] for one in plan.nodes) in (
        [["a"], ["b", "free"]],
        [["a"], ["free", "b"]],
    )


def test_pools_that_are_alike_take_over_from_each_other_at_their_limits():
    problem = Problem(pods(20, cpu="2"), [pool(f"p{i}", SMALL_TYPES[:1], limits={"nodes": 2}) for i in range(12)])
    plan = solve(problem)
    check(problem, plan)
    assert (len(plan.nodes), plan.unschedulable) == (20, [])


def test_classes_share_their_instance_types_only_if_those_are_the_same():
    catalog, zones = only("m5.large", "c4.large"), dict.fromkeys(ZONES, "")

    def types(**spec):
        return instance_types(catalog, node_class(**spec), zones=zones)

    usual = types()
    assert types(tags={"team": "a"}) == usual
    for spec in ({"kubelet": {"maxPods": 9}}, {"associatePublicIPAddress": True}, {"ipPrefixCount": 1}):
        assert not {*types(**spec)} & {*usual}
    assert not {*instance_types(catalog, node_class(), zones={ZONES[0]: ""})} & {*usual}
    assert not {*instance_types(replace(catalog), node_class(), zones=zones)} & {*usual}
