import random
from dataclasses import replace
from functools import cache

import pytest

from joiner.api import labels
from joiner.api.nodeclass.model import Subnet
from joiner.api.quantity import fits
from joiner.catalog.catalog import bundled
from joiner.catalog.offerings import with_unavailable
from joiner.catalog.resolve import instance_types
from joiner.catalog.types import MAX_TYPES, Offering, OfferingKey
from joiner.launch.choice import MAX_OVERRIDES, MAX_TEMPLATES, choose
from joiner.launch.request import NoOffering
from tests.support.launch import ZONES, claim, requirement, resolved_class

CLASS = resolved_class()
ON_DEMAND = requirement(labels.CAPACITY_TYPE, "In", "on-demand")


def sold(instance_type, zones, spot_share):
    price = bundled().on_demand[instance_type.name]
    offerings = tuple(
        Offering({labels.ZONE: zone, labels.CAPACITY_TYPE: market}, price * share)
        for zone in zones
        for market, share in (("on-demand", 1), ("spot", spot_share()))
    )
    return replace(instance_type, offerings=offerings)


@cache
def every_type(zones=ZONES):
    rng = random.Random(0)
    priced = [each for each in instance_types(bundled(), CLASS) if each.name in bundled().on_demand]
    return [sold(each, zones, lambda: rng.uniform(0.3, 0.7)) for each in priced]


def named(*names, spot_share=0.4):
    return [sold(each, ZONES, lambda: spot_share) for each in every_type() if each.name in names]


def overrides(choice):
    return [each for group in choice.overrides.values() for each in group]


def offered(choice, field="instance_type"):
    return {getattr(each, field) for each in overrides(choice)}


def test_spot_is_preferred_and_on_demand_is_the_fallback():
    types = named("m5.large", "c5.large")
    assert choose(claim(), CLASS, types, {}).capacity_type == "spot"
    no_spot = with_unavailable(types, [OfferingKey("*", "*", "spot")])
    assert choose(claim(), CLASS, no_spot, {}).capacity_type == "on-demand"


def test_spot_dearer_than_the_cheapest_on_demand_is_dropped_unless_only_spot_is_allowed():
    types = named("m5.large", "m5.4xlarge")
    assert offered(choose(claim(), CLASS, types, {})) == {"m5.large"}
    spot_only = claim(requirement(labels.CAPACITY_TYPE, "In", "spot"))
    assert offered(choose(spot_only, CLASS, types, {})) == {"m5.large", "m5.4xlarge"}


def test_metal_and_gpus_are_offered_only_when_nothing_else_will_do():
    types = named("m5.large", "m5.metal", "g4dn.xlarge")
    assert offered(choose(claim(ON_DEMAND), CLASS, types, {})) == {"m5.large"}
    assert offered(choose(claim(ON_DEMAND, requests={"nvidia.com/gpu": "1"}), CLASS, types, {})) == {"g4dn.xlarge"}


def test_each_type_gets_the_image_of_its_architecture():
    choice = choose(claim(ON_DEMAND), CLASS, named("m5.large", "m6g.large"), {})
    assert {(each.instance_type, each.image_id) for each in overrides(choice)} == {
        ("m5.large", "ami-amd64"),
        ("m6g.large", "ami-arm64"),
    }


def test_a_zone_is_served_by_its_emptiest_subnet():
    subnets = tuple(Subnet(id=name, zone=ZONES[0]) for name in ("subnet-a", "subnet-b", "subnet-c"))
    node_class = CLASS.model_copy(update={"status": CLASS.status.model_copy(update={"subnets": subnets})})
    choice = choose(claim(), node_class, named("m5.large"), {"subnet-a": 50, "subnet-b": 900, "subnet-c": 70})
    assert offered(choice, "subnet_id") == {"subnet-b"}


@pytest.mark.parametrize(
    ("free", "allowed", "expected"),
    [((3, 500, 4), "abc", "bc"), ((2, 0, 0), "abc", "a"), ((0, 500, 500), "a", "a"), ((0, 0, 0), "abc", "abc")],
)
def test_subnets_that_cannot_hold_the_pods_are_avoided_where_the_claim_allows(free, allowed, expected):
    counts = {f"subnet-{zone}": count for zone, count in zip(ZONES, free, strict=True)}
    three_pods = claim(requirement(labels.ZONE, "In", *(f"us-east-1{letter}" for letter in allowed)))
    choice = choose(three_pods, CLASS, named("m5.large"), counts)
    assert offered(choice, "zone") == {f"us-east-1{letter}" for letter in expected}


def test_a_label_on_the_claim_binds_like_a_requirement():
    assert offered(choose(claim(labels={labels.ZONE: ZONES[1]}), CLASS, named("m5.large"), {}), "zone") == {ZONES[1]}


def test_a_request_over_many_zones_stays_small_enough_for_ec2():
    zones = tuple(f"zone-{number}" for number in range(20))
    wanted = claim(ON_DEMAND, requirement(labels.INSTANCE_TYPE, "Exists", min_values=50))
    choice = choose(wanted, resolved_class(zones), every_type(zones), {})
    assert len(overrides(choice)) == MAX_OVERRIDES
    assert len(offered(choice)) >= 50


def test_an_open_spot_request_keeps_a_wide_range_in_few_templates():
    choice = choose(claim(requirement(labels.CAPACITY_TYPE, "In", "spot")), CLASS, every_type(), {})
    assert len(choice.overrides) <= MAX_TEMPLATES
    assert len(offered(choice)) >= 40


def test_on_demand_is_used_when_spot_cannot_meet_min_values():
    wanted = claim(requirement(labels.INSTANCE_FAMILY, "Exists", min_values=2))
    types = with_unavailable(named("m5.large", "c5.large"), [OfferingKey("c5.large", "*", "spot")])
    choice = choose(wanted, CLASS, types, {})
    assert (choice.capacity_type, offered(choice)) == ("on-demand", {"m5.large", "c5.large"})


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [
        (claim(requests={"cpu": "64"}), "no instance type meets"),
        (claim(requirement(labels.ZONE, "In", "us-east-1z")), "none of the 2 suitable"),
        (claim(requirement(labels.INSTANCE_FAMILY, "Exists", min_values=3)), "3 of karpenter.k8s.aws/instance-family"),
    ],
)
def test_a_claim_that_cannot_be_served_is_told_why(wanted, reason):
    with pytest.raises(NoOffering, match=reason):
        choose(wanted, CLASS, named("m5.large", "c5.large"), {})


@pytest.mark.parametrize("seed", range(25))
def test_whatever_fleet_picks_satisfies_the_claim_and_the_cheapest_is_among_it(seed):
    rng = random.Random(seed)
    families, zones = rng.choice([None, None, 5, 30]), rng.choice([None, 2])
    market = rng.choice(["spot", "on-demand"])
    wanted = claim(
        requirement(labels.CAPACITY_TYPE, "In", market),
        requirement(labels.INSTANCE_CATEGORY, "In", *rng.sample(["c", "m", "r", "t"], 3)),
        requirement(labels.INSTANCE_GENERATION, "Gt", str(rng.randint(1, 4))),
        requirement(labels.INSTANCE_HYPERVISOR, "In", "nitro"),
        requirement(labels.INSTANCE_FAMILY, "Exists", min_values=families),
        requirement(labels.ZONE, "In", *rng.sample(ZONES, rng.randint(2, 3)), min_values=zones),
        requests={"cpu": str(rng.choice([1, 3, 20])), "memory": f"{rng.choice([1, 20])}Gi", "pods": "5"},
    )
    gone = [OfferingKey(each.name, rng.choice(ZONES), market) for each in rng.sample(every_type(), 300)]
    types = with_unavailable(every_type(), gone)
    by_name, requirements = {each.name: each for each in types}, wanted.requirements
    allowed = {
        (each.name, offering.zone): offering.list_price
        for each in types
        if fits(wanted.spec.resources.requests, each.allocatable)
        for offering in each.offerings
        if offering.available and requirements.matches({**each.labels, **offering.labels})
    }

    choice = choose(wanted, CLASS, types, {})

    pairs = [(each.instance_type, each.zone) for each in overrides(choice)]
    assert choice.capacity_type == market
    assert set(pairs) <= allowed.keys()
    assert min(allowed, key=allowed.get) in pairs
    assert len(set(pairs)) == len(pairs) <= MAX_OVERRIDES
    assert len(offered(choice)) <= MAX_TYPES
    assert families or len(choice.overrides) <= MAX_TEMPLATES
    assert len({name.partition(".")[0] for name, _ in pairs}) >= (families or 1)
    assert len(offered(choice, "zone")) >= (zones or 1)
    for shape, group in choice.overrides.items():
        assert {by_name[each.instance_type].capacity["pods"] for each in group} == {shape.max_pods}
