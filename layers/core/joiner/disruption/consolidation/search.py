"""Keeps to the destination while demand and prices stay as they were, and chooses another when they change."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from joiner.api.base import digest
from joiner.api.clock import Deadline
from joiner.api.messages import Move
from joiner.api.reservation import lasting_taints
from joiner.catalog.types import InstanceType
from joiner.disruption.budgets import NO_BUDGET, Budgets
from joiner.disruption.candidates import Candidates
from joiner.disruption.consolidation.choice import FALLING, TAKEN, Checked, Chooser, is_past
from joiner.disruption.consolidation.history import MoveOutcomes, under_way
from joiner.disruption.decisions import Decisions
from joiner.disruption.search_state import Progress, SearchState
from joiner.provisioning import planner, ramp
from joiner.settings import Tuning
from joiner.state.health import is_booting
from joiner.state.prices import Prices
from joiner.state.snapshot import Snapshot, StateNode

_UNDER_WAY = "it waits for the last round of consolidation to end"
_RISING = "demand is rising, so its room will soon be needed"
# One destination is chosen for at most so many. That bounds the search, the stored item and the message.
_MOST_CANDIDATES = 100
_MOST_PODS = 2000
# For the plan of pending pods, which may follow a search that has used all its time.
_LEAST_PLAN_SECONDS = 2
# By the list's id. The list is kept so that its id is not used again.
_summed: dict[int, tuple[Sequence[InstanceType], float]] = {}
_MOST_SUMMED = 8


def search(candidates: Candidates, state: SearchState, deadline: Deadline | None, *, in_a_fall: bool) -> Decisions:
    snapshot, prices = candidates.snapshot, Prices(candidates.snapshot.supply)
    supply = digest(_supply(snapshot, candidates.tuning))
    unschedulable = partial(_unschedulable, candidates, deadline)
    outcomes = MoveOutcomes(state.history, snapshot, prices, supply, unschedulable, in_a_fall=in_a_fall)
    chooser, rising = Chooser(candidates, prices), _is_rising(snapshot, outcomes.history.trend)
    eligible, refused = [], {}
    for each in snapshot.state_nodes.values():
        if each.marked_for_deletion or not each.initialized_at or not any(pod.is_workload for pod in each.pods):
            continue
        if why := chooser.eligibility.blocked_by(each) or outcomes.blocked_by(each):
            refused[each.name] = why
        elif not chooser.budgets.at_rest(each.claim.pool_name, "Underutilized"):
            # The last verdict says more, and saying it again makes no new event.
            refused[each.name] = state.progress.reasons.get(each.name, NO_BUDGET)
        elif rising:
            refused[each.name] = _RISING
        else:
            eligible.append(each)
    progress, checked = _progress(chooser, snapshot, outcomes, eligible, state.progress, deadline)
    steps = [*progress.steps]
    approved = checked.now if checked and not outcomes.waiting else []
    refused |= {each.name: progress.reasons[each.name] for each in eligible if each.name in progress.reasons}
    refused |= {name: _UNDER_WAY if outcomes.waiting else NO_BUDGET for step in steps for name in step.claims}
    if checked and outcomes.history.trend < 0:
        # Even after a single step down, whose destination is chosen as usual, these wait to see if it was the last.
        waiting = [
            each
            for each in (*checked.now, *checked.later)
            if chooser.can_wait(each, partial(outcomes.surcharge, falling=True))
        ]
        held = {state_node.name: FALLING for each in waiting for state_node in each.state_nodes}
        steps, refused = [step for step in steps if step.claims[0] not in held], refused | held
        approved = [each for each in approved if each.state_nodes[0].name not in held]
    if outcomes.waiting:
        refused = {each.name: _UNDER_WAY for each in eligible} | refused
        steps = steps if under_way(snapshot.claims, snapshot.now) and not outcomes.overdue else []
    history = outcomes.proposing([snapshot.state_nodes[name] for step in steps for name in step.claims])
    approved = checked.evaluator.joined(approved) if checked else []
    return Decisions(approved, refused, SearchState(progress=progress, history=history), steps)


def validate(candidates: Candidates, moves: Sequence[Move], deadline: Deadline | None) -> Decisions:
    """`steps` has the moves that are left for a later round, unless the time ran out."""
    snapshot = candidates.snapshot
    if under_way(snapshot.claims, snapshot.now):
        return Decisions([], {name: _UNDER_WAY for move in moves for name in move.claims}, steps=moves)
    checked = Chooser(candidates, Prices(snapshot.supply)).check(moves, deadline, look_ahead=False)
    late, approved = is_past(deadline), checked.evaluator.joined(checked.now)
    if late:
        return Decisions(approved, checked.refused, unchecked=checked.unchecked)
    waiting = {name: NO_BUDGET for move in checked.unchecked for name in move.claims}
    return Decisions(approved, waiting | checked.refused, steps=checked.unchecked)


def _unschedulable(candidates: Candidates, deadline: Deadline | None) -> set[str]:
    if deadline:
        deadline = Deadline.after(max(deadline.seconds_left(), _LEAST_PLAN_SECONDS), deadline.clock)
    plan = planner.within_caps(candidates.snapshot, candidates.tuning, deadline=deadline, effort=0)
    return {each.pod.metadata.uid for each in plan.unschedulable}


def _is_rising(snapshot: Snapshot, trend: int) -> bool:
    """One rise counts only while nodes are being launched for it, or more pods keep coming."""
    return trend > 1 or (trend > 0 and (any(map(is_booting, snapshot.claims)) or ramp.is_rising(snapshot)))


def _progress(
    chooser: Chooser,
    snapshot: Snapshot,
    outcomes: MoveOutcomes,
    eligible: Sequence[StateNode],
    before: Progress,
    deadline: Deadline | None,
) -> tuple[Progress, Checked | None]:
    names = {each.name for each in eligible}
    left = tuple(step for step in before.steps if names.issuperset(step.claims))
    if not eligible:
        return before.model_copy(update={"steps": ()}), None
    chosen_for = digest([outcomes.conditions, f"{outcomes.falling} {outcomes.changing}"])
    if before.chosen_for == chosen_for:
        if outcomes.waiting:
            return before.model_copy(update={"steps": left}), None
        if left and not (checked := chooser.check(left, deadline, look_ahead=True)).refused:
            return before.model_copy(update={"steps": tuple(checked.steps)}), checked
    inputs = digest([chosen_for, *names, *_state(snapshot)])
    if before.exhausted and before.inputs == inputs:
        return before, None
    progress, found = _scan(chooser, outcomes, eligible, before.model_copy(update={"steps": left}), inputs, deadline)
    return progress.model_copy(update={"chosen_for": chosen_for}), found


def _scan(
    chooser: Chooser,
    outcomes: MoveOutcomes,
    eligible: Sequence[StateNode],
    before: Progress,
    inputs: str,
    deadline: Deadline | None,
) -> tuple[Progress, Checked | None]:
    """Goes on with the scan that `before` left unfinished, or begins another. It stops at the first destination."""
    free = chooser.simulation.poorest_first(filter(chooser.simulation.is_free, eligible))
    reasons = {each.name: before.reasons[each.name] for each in eligible if each.name in before.reasons}
    reasons |= {each.name: TAKEN for each in eligible if not chooser.simulation.is_free(each)}
    # Those that the last destination was to remove come first, so that the next is near it.
    chosen = {name for step in before.steps for name in step.claims}
    tried, checked = set(before.tried), None
    untried = [each for each in free if each.name in chosen or _key(each.name) not in tried] or free
    untried.sort(key=lambda each: each.name not in chosen)
    while untried and not (checked and (checked.steps or is_past(deadline))):
        checked = chooser.choose(
            [*_portion(untried)],
            deadline,
            partial(outcomes.surcharge, falling=outcomes.falling),
            falling=outcomes.falling,
        )
        judged = {*checked.refused, *(name for step in checked.steps for name in step.claims)}
        reasons |= checked.refused
        tried.update(map(_key, judged))
        untried = [each for each in untried if each.name not in judged]
    steps = tuple(checked.steps) if checked else ()
    if checked and steps:
        outcomes.expecting(chooser.saving(checked))
    unchanged = not steps and not outcomes.falling and (not before.tried or before.inputs == inputs)
    progress = Progress(
        inputs=inputs if unchanged else "",
        tried=tuple(sorted(tried)) if untried else (),
        exhausted=not untried and unchanged,
        reasons=reasons,
        steps=steps,
    )
    return progress, checked


def _key(name: str) -> str:
    return digest([name])[:8]


def _portion(state_nodes: Sequence[StateNode]) -> Iterator[StateNode]:
    """The first node's pool first, as its pods can most likely share nodes."""
    pool, pods = state_nodes[0].claim.pool_name, 0
    for each in sorted(state_nodes, key=lambda each: each.claim.pool_name != pool)[:_MOST_CANDIDATES]:
        if pods < _MOST_PODS:
            pods += len(each.workloads)
            yield each


def _supply(snapshot: Snapshot, tuning: Tuning) -> Iterator[str]:
    supply = snapshot.supply
    yield tuning.model_dump_json()
    yield from (each.zone_id for each in supply.shifts.active)
    yield from filter(None, [supply.buffers_unread])
    for name, pool in supply.pools.items():
        yield f"{name} {pool.metadata.generation} {pool.switches.min_saving} {name in supply.cannot_launch}"
    yield from supply.overlays.versions
    for name, types in supply.types.items():
        yield f"{name} {supply.classes[name].metadata.generation} {_sum_of_prices(types)}"


def _sum_of_prices(types: Sequence[InstanceType]) -> float:
    """A warm function has the same list until a price or a shortage changes."""
    if (found := _summed.get(id(types))) is None:
        if len(_summed) >= _MOST_SUMMED:
            _summed.clear()
        prices = math.fsum(each.billed_price for one in types for each in one.offerings if each.available)
        found = _summed[id(types)] = types, prices
    return found[1]


def _state(snapshot: Snapshot) -> Iterator[str]:
    # Whatever is too rare to be worth a place here, such as a relabelled pod, is seen within the hour.
    yield f"{snapshot.now:%F %H}"
    budgets = Budgets(snapshot)
    yield from (f"{name} {budgets.at_rest(name, 'Underutilized')}" for name in snapshot.supply.pools)
    yield from (
        f"{name} {each.marked_for_deletion} {each.initialized_at}" for name, each in snapshot.state_nodes.items()
    )
    for node in snapshot.nodes:
        yield f"{node.name} {node.ready} {node.spec.unschedulable} {lasting_taints(node)} {node.labels}"
    for pod in snapshot.pods:
        meta = pod.metadata
        yield f"{meta.uid} {meta.generation} {pod.spec.node_name} {meta.deletion_timestamp is None}"
    yield from (f"{each.key} {each.metadata.generation}" for each in snapshot.daemon_sets)
