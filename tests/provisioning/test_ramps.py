"""What counts as a ramp, and what is bought for one."""

import random
from dataclasses import replace

import pytest

from joiner.api import labels
from joiner.api.k8s.pod import PodStatus
from joiner.api.records import Demand
from joiner.provisioning import planner, ramp
from joiner.scheduling.ahead import Expected, with_room_ahead
from joiner.scheduling.problem import Problem
from joiner.scheduling.scheduler import solve
from joiner.settings import Tuning
from joiner.state.supply import Supply
from tests.scheduling.checker import check
from tests.scheduling.manifests import apart, term
from tests.scheduling.random_problems import random_problem
from tests.support import builders, plain

HPA = [0, 0, 15, 15, 30, 30, 45, 45]
TYPES = (builders.instance_type("small", 2, "8Gi", 0.11), builders.instance_type("large", 8, "32Gi", 0.4))


def scene(ages, *, before=40, then=40, ago=60, **pool):
    """Pods of one CPU on a full node; those of age 0 wait. So many seconds `ago`, `then` CPUs were asked for."""
    aged = [*ages, *[3600] * before]
    pods = [plain.pod(f"web-{i}", "a" if age else None, age=age) for i, age in enumerate(aged)]
    noted = Demand(requested={"cpu": then * 1000, "memory": then * 2**30}).annotation()
    snapshot = plain.snapshot([plain.claim("a", age=ago, annotations=noted)], [plain.node("a")], pods)
    supply = Supply({"default": builders.node_pool(**pool)}, {}, {"default": TYPES})
    return replace(snapshot, supply=supply)


def bought(snapshot, *, ahead=True, **tuning):
    return [each.instance_type.name for each in planner.plan(snapshot, Tuning(**tuning), ahead=ahead).launches]


def test_a_ramp_is_expected_to_go_on_at_its_rate():
    assert len(ramp.expected_pods(scene(HPA))) == len(HPA)


def test_a_ramp_that_moves_once_a_minute_is_one_too():
    assert ramp.is_rising(scene([0, 0, 0, 60, 60, 60, 120, 120, 120, 180, 180, 180], ago=180))


@pytest.mark.parametrize(
    "ages",
    [
        [0],
        [0, 25, 50],
        [0] * 30,
        [0] * 10 + [15] * 10,
        [each // 20 for each in range(900)],
        [each + 75 for each in HPA],
        [0, *(each + 21 for each in HPA)],
    ],
    ids=[
        "a lone pod",
        "three lone pods",
        "a batch",
        "two batches",
        "a batch that takes 45 s",
        "a ramp that has ended",
        "a lone pod after a ramp",
    ],
)
def test_nothing_is_expected_after(ages):
    assert not ramp.expected_pods(scene(ages))


def test_room_is_kept_ahead_until_a_slow_autoscaler_would_have_acted():
    assert not ramp.has_stopped(scene([each + 60 for each in HPA]))
    assert ramp.has_stopped(scene([each + 75 for each in HPA]))


def test_pods_that_take_the_place_of_others_are_no_ramp():
    assert not ramp.expected_pods(scene(HPA, then=48))
    assert len(ramp.expected_pods(scene(HPA, then=44))) == len(HPA) / 2


def test_a_batch_among_stragglers_is_not_expected_again():
    assert not ramp.expected_pods(scene([0, 0, 25, *[50] * 100]))
    assert len(ramp.expected_pods(scene([*[0] * 100, 25, 50]))) <= 6


def test_a_ramp_gets_the_better_buy_only_from_the_function_that_launches():
    assert bought(scene(HPA)) == ["large"]
    assert bought(scene(HPA), ahead=False) == ["small"]


def test_the_last_of_a_limit_or_a_cap_is_kept_for_pods_that_exist():
    assert bought(scene(HPA, limits={"cpu": 20})) == ["large"]
    assert bought(scene(HPA, limits={"cpu": 19})) == ["small"]
    assert bought(scene(HPA), max_nodes=3) == ["large"]
    assert bought(scene(HPA), max_nodes=2) == ["small"]
    assert bought(scene(HPA), max_price_per_hour=0.7) == ["small"]


def test_at_most_a_tenth_of_demand_gets_nodes_before_it_comes():
    imminent = [each for each in ramp.expected_pods(scene(HPA * 4, before=0, then=0)) if each.imminent]
    assert len(imminent) == 3


def test_a_ramp_gets_no_node_for_a_great_many_pods_that_is_only_a_little_cheaper():
    types = (TYPES[1], builders.instance_type("huge", 48, "192Gi", 2.3))
    waiting, *coming = builders.pods(48)
    problem = Problem([waiting], [builders.pool(types=types)])

    ahead = with_room_ahead(problem, solve(problem), [Expected(each, 1.3) for each in coming])
    assert [each.instance_type.name for each in ahead.nodes] == ["large"]


def test_pods_that_must_keep_apart_get_no_larger_node():
    waiting, *coming = builders.pods(8, affinity=apart(term("kubernetes.io/hostname")))
    problem = Problem([waiting], [builders.pool(types=TYPES)])
    plan = solve(problem)

    assert with_room_ahead(problem, plan, [Expected(each, 1.3) for each in coming]) is plan


def test_a_plan_with_room_ahead_is_valid_though_no_expected_pod_comes():
    changed = 0
    for seed in range(150):
        problem, chance = random_problem(seed), random.Random(seed)
        plan = solve(problem, effort=0)
        sample = chance.choices(problem.pods, k=20)
        expected = [Expected(ramp._again(pod, turn), 1.3, turn < 5) for turn, pod in enumerate(sample)]
        ahead = with_room_ahead(problem, plan, expected)
        try:
            assert all(node.pods or node.expected for node in ahead.nodes)
            check(problem, replace(ahead, nodes=[node for node in ahead.nodes if node.pods]), chance)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        changed += ahead is not plan
    assert changed > 15


def beside(snapshot, *pods):
    return replace(snapshot, pods=[*snapshot.pods, *pods])


def untried(pod):
    return pod.model_copy(update={"status": PodStatus()})


def on_fargate(pod):
    metadata = pod.metadata.model_copy(update={"labels": {labels.FARGATE_PROFILE: "default"}})
    return pod.model_copy(update={"metadata": metadata, "spec": pod.spec.model_copy(update={"node_name": "fargate"})})


@pytest.mark.parametrize("kind", [untried, on_fargate])
def test_nothing_is_bought_ahead_for_pods_that_never_ask_for_a_node(kind):
    others = [kind(plain.pod(f"other-{i}", None, age=age)) for i, age in enumerate(HPA)]
    assert bought(beside(scene([0]), *others)) == ["small"]


def test_a_queue_of_gated_pods_does_not_make_replacements_look_like_growth():
    queued = [plain.pod(f"job-{i}", None, schedulingGates=[{"name": "queue"}]) for i in range(20)]
    assert not ramp.expected_pods(beside(scene(HPA, then=48), *queued))


def test_a_pod_that_fits_nowhere_does_not_raise_how_much_is_bought_ahead():
    steep = scene(HPA * 20, before=0, then=0)
    giant = plain.pod("giant", None, containers=builders.pod_spec(cpu="10000", memory="10000Gi")["containers"])
    assert bought(beside(steep, giant)) == bought(steep)


def test_at_most_a_tenth_of_the_devices_get_nodes_before_their_pods_come():
    containers = builders.pod_spec("10m", "10Mi", {"nvidia.com/gpu": 1})["containers"]
    pods = [
        plain.pod(f"gpu-{i}", "a" if age else None, age=age, containers=containers) for i, age in enumerate(HPA * 4)
    ]
    assert sum(each.imminent for each in ramp.expected_pods(beside(scene([], then=0), *pods))) == 3
