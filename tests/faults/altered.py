"""The real handlers, behind a wrapper that first applies the changes which `FAULTS_ALTERATIONS` names.

This module runs inside the sandbox's functions. Nothing in the product refers to it.
"""

import importlib
import os
import uuid
from dataclasses import fields
from datetime import timedelta

from joiner.aws import instances
from joiner.cloudprovider import instancetypes
from joiner.controllers.node import drain
from joiner.controllers.nodeclaim import launch
from joiner.controllers.nodepool import registrationhealth
from joiner.dispatch import lifecycle
from joiner.disruption import budgets, garbage
from joiner.kube import reads
from joiner.provisioning import demand
from joiner.runtime import leader
from joiner.state.snapshot import StateNode
from joiner.store import nodeclaims, provisioning
from joiner.store.nodeclaims import Launch


def replace(owner, name, value):
    """A plain assignment would succeed, and change nothing, once the name has moved."""
    assert name in vars(owner), f"{owner.__name__} has no {name} to replace"
    setattr(owner, name, value)


def short_waits():
    """Not protocols: how long an invocation that may have died is waited for, and how long a failing pool pauses."""
    replace(launch, "_CREATOR_LIVES", timedelta(seconds=4))
    replace(instancetypes, "_ASK_FOR_REFRESH_EVERY", timedelta(seconds=20))
    replace(leader, "_LEASE_SECONDS", 4)
    # Divided, so that the observer would notice a change in the real ones.
    for owner, name in (
        (provisioning, "_FIRST_PAUSE"),
        (provisioning, "_LONGEST_PAUSE"),
        (registrationhealth, "_PAUSE_AFTER_REFUSAL"),
    ):
        replace(owner, name, getattr(owner, name) / 20)


def no_lease():
    replace(provisioning, "acquire_lease", lambda table, seen, **_: seen)
    replace(provisioning, "holds_lease", lambda table, held: True)


def no_replay():
    replace(Launch, "token", property(lambda _: uuid.uuid4().hex))


def no_finalizer_in_doubt():
    resolve = launch.launch
    replace(
        lifecycle,
        "launch",
        lambda ctx, claim: launch.release(ctx, claim.name) if claim.deleting else resolve(ctx, claim),
    )


def no_sparing_by_launch_id():
    unclaimed = garbage.unclaimed

    def by_instance_only(found, claims, **when):
        return unclaimed(found, [each for each in claims if each.status.provider_id], **when)

    replace(garbage, "unclaimed", by_instance_only)


def no_claims_read_after_instances():
    read, unclaimed, earlier = reads.claims, garbage.unclaimed, []

    def read_and_keep(kube, *selector, **options):
        earlier[:] = read(kube, *selector, **options)
        return list(earlier)

    replace(reads, "claims", read_and_keep)
    replace(garbage, "unclaimed", lambda found, _, **when: unclaimed(found, earlier, **when))


def no_ownership_check():
    describe = instances._describe
    replace(instances, "owned", lambda aws, cluster: describe(aws))


def no_size_before_launch():
    usage = demand.usage
    replace(demand, "usage", lambda claims, supply: usage([each for each in claims if each.status.capacity], supply))


def no_marks_in_budgets():
    count = budgets.Budgets.__init__
    assert {"marked_for_deletion", "deleting"} <= {each.name for each in fields(StateNode)}

    def count_only_deleted(self, *arguments, **options):
        # A property hides the field.
        StateNode.marked_for_deletion = property(lambda each: each.deleting)
        try:
            count(self, *arguments, **options)
        finally:
            del StateNode.marked_for_deletion

    replace(budgets.Budgets, "__init__", count_only_deleted)


def no_timer_record():
    replace(nodeclaims, "timer_of", lambda table, claim: None)
    replace(nodeclaims, "advance_timer", lambda table, timer, **_: True)


def no_eviction_api():
    replace(drain, "evict", lambda kube, pod: kube.delete(pod))


def no_back_off():
    replace(registrationhealth, "failed", lambda *_, **__: None)


def no_end_to_back_off():
    replace(registrationhealth, "joined", lambda *_, **__: None)


def handler(event, context):
    return importlib.import_module(os.environ["FAULTS_MODULE"]).handler(event, context)


for name in os.environ.get("FAULTS_ALTERATIONS", "").split():
    globals()[name]()
