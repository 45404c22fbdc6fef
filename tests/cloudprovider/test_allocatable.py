"""What a class's nodes have offered replaces the estimate, until the class or its image changes."""

import itertools
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from joiner.api import labels
from joiner.api.k8s.node import Node
from joiner.api.nodeclaim import NodeClaim
from joiner.api.records import Origin
from joiner.cloudprovider.instancetypes import instance_types_for, learn_allocatable
from joiner.kube import reads
from joiner.runtime.context import Cache, Context
from joiner.state.hashes import class_digests
from tests.support.catalog import node_class, subnets
from tests.support.context import cold_context
from tests.support.manifests import BARE_NODE

ESTIMATE = 1930


def a_class(image="ami-2", **spec):
    amis = [{"id": image, "earlier": [{"id": "ami-1", "created": "2026-01-01T00:00:00Z"}]}]
    return node_class("Custom", {"subnets": subnets("us-east-1a"), "amis": amis}, **{"userData": "#!/bin/sh"} | spec)


@pytest.fixture
def join(cloud_ctx, monkeypatch):
    numbers = itertools.count()

    def join(cpu, launched_from=None, now=None, image="ami-2", by_joiner=True, name=None, size="m5.large"):
        launched_from = launched_from or a_class()
        monkeypatch.setattr(reads, "class_named", lambda *_: now or launched_from)
        metadata = {
            "name": name or f"claim-{next(numbers)}",
            "labels": {labels.INSTANCE_TYPE: size} | ({labels.LAUNCH_ID: "1"} if by_joiner else {}),
            "annotations": Origin(node_pool={}, node_class=class_digests(launched_from)).annotation(),
        }
        claim = NodeClaim.model_validate({"metadata": metadata, "spec": BARE_NODE, "status": {"imageID": image}})
        status = {"capacity": {"memory": "7700Mi"}, "allocatable": {"memory": "7Gi", "cpu": f"{cpu}m"}}
        learn_allocatable(replace(cloud_ctx, cache=Cache()), claim, Node.model_validate({"status": status}))

    return join


@pytest.fixture
def planned(cloud, table, monkeypatch):
    """Each call is a new invocation of one function that stays warm."""
    warm, calls = cold_context(cloud, table, monkeypatch), itertools.count()

    def planned(of=None):
        types = instance_types_for(replace(warm, deadline=warm.deadline.earlier_by(-next(calls))), of or a_class())
        return next(each.allocatable["cpu"] for each in types if each.name == "m5.large")

    return planned


def test_the_very_next_plan_counts_on_the_least_that_was_offered(join, planned):
    assert planned() == ESTIMATE
    for cpu, least in ((1500, 1500), (1000, 1000), (1200, 1000)):
        join(cpu)
        assert planned() == least
    assert planned(a_class(tags={"team": "blue"})) == 1000


@pytest.fixture
def hours_later(monkeypatch):
    return lambda hours: monkeypatch.setattr(Context, "now", lambda _: datetime.now(UTC) + timedelta(hours=hours))


def test_one_odd_node_does_not_rule_a_type_out_for_good(join, planned, hours_later):
    join(100, name="odd")
    join(100, name="odd")
    assert planned() == 100
    hours_later(2)
    assert planned() == ESTIMATE
    join(1900)
    assert planned() == 1900


def test_what_a_second_node_confirms_lasts_until_a_node_has_much_more(join, planned, hours_later):
    join(1000)
    hours_later(2)
    join(1010)
    hours_later(100)
    assert planned() == 1000
    join(1900)
    hours_later(102)
    assert planned() == ESTIMATE


def test_a_shortfall_that_another_type_has_too_lasts(join, planned, hours_later):
    join(1000)
    join(3000, size="m5.xlarge")
    hours_later(2)
    assert planned() == 1000


def test_a_change_of_settings_or_image_starts_afresh(join, planned):
    join(1000)
    edited = a_class(userData="#!/bin/bash")
    assert (planned(edited), planned(a_class("ami-3"))) == (ESTIMATE, ESTIMATE)
    join(1500, edited)
    assert planned(edited) == 1500


def test_only_a_node_that_the_class_would_launch_today_counts(join, planned):
    join(100, a_class(userData="#!/bin/bash"), now=a_class())
    join(200, image="ami-0")
    join(300, by_joiner=False)
    assert planned() == ESTIMATE
    join(400, image="ami-1")
    assert planned() == 400
