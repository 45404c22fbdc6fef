"""The real handlers, behind a wrapper that first applies the changes which `FAULTS_ALTERATIONS` names.

This module runs inside the sandbox's functions. Nothing in the product refers to it.
"""

import importlib
import os
import uuid
from datetime import timedelta

from joiner.aws import instances
from joiner.cluster import demand
from joiner.cluster.snapshot import Member
from joiner.controllers import evacuation, instance_types, reads
from joiner.controllers.lifecycle import launch
from joiner.disruption import budgets, garbage
from joiner.store import lease, timers
from joiner.store.launches import Launch


def short_waits():
    """Not protocols: how long a new claim is left to its creator, and a `refresh` that died is waited for."""
    launch._CREATOR_LIVES = timedelta(seconds=4)
    instance_types._ASK_FOR_REFRESH_EVERY = timedelta(seconds=20)


def no_lease():
    lease.acquire = lambda table, seen, **_: seen


def no_replay():
    Launch.token = property(lambda _: uuid.uuid4().hex)


def no_finalizer_in_doubt():
    resolve = launch.launch
    steps = importlib.import_module("joiner.controllers.lifecycle.steps")
    steps.launch = lambda ctx, claim: launch.release(ctx, claim.name) if claim.deleting else resolve(ctx, claim)


def no_sparing_by_launch_id():
    unclaimed = garbage.unclaimed
    garbage.unclaimed = lambda found, claims, **when: unclaimed(
        found, [each for each in claims if each.status.provider_id], **when
    )


def no_claims_read_after_instances():
    read, unclaimed, earlier = reads.claims, garbage.unclaimed, []

    def read_and_keep(ctx, *selector, **options):
        earlier[:] = read(ctx, *selector, **options)
        return list(earlier)

    reads.claims = read_and_keep
    garbage.unclaimed = lambda found, _, **when: unclaimed(found, earlier, **when)


def no_ownership_check():
    instances.owned = lambda aws, cluster: instances._describe(aws)


def no_size_before_launch():
    usage = demand.usage
    demand.usage = lambda claims, supply: usage([each for each in claims if each.status.capacity], supply)


def no_marks_in_budgets():
    count = budgets.Budgets.__init__

    def count_only_deleted(self, snapshot):
        leaving, Member.leaving = Member.leaving, Member.deleting
        try:
            count(self, snapshot)
        finally:
            Member.leaving = leaving

    budgets.Budgets.__init__ = count_only_deleted


def no_timer_record():
    timers.of = lambda table, claim: None
    timers.advance = lambda table, timer, **_: True


def no_eviction_api():
    evacuation.evict = lambda kube, pod: kube.delete(pod)


def handler(event, context):
    return importlib.import_module(os.environ["FAULTS_MODULE"]).handler(event, context)


for name in os.environ.get("FAULTS_ALTERATIONS", "").split():
    globals()[name]()
