from tests.faults.admission import WRITES
from tests.faults.overlays import PRICES
from tests.faults.run import run_seed
from tests.faults.script import script_for

# It checks the harness. `make faults` runs a hundred.
SEED = 45


def kinds(seeds):
    scripts = [script_for(seed) for seed in seeds]
    found = {each.kind for script in scripts for act in script.acts for each in (act, *act.faults)}
    found |= {script.outage for script in scripts} & {"boot-deaths", "new-claims"}
    switches = ("odd_objects", "empty_replays", "realistic_nodes", "unsteered", "refused_patches")
    return found | {name for name in switches for script in scripts if getattr(script, name)}


def test_three_seeds_have_every_act_before_the_night_and_every_kind_of_fault():
    assert kinds((1, 27, SEED)) == kinds(range(1, 101))


def test_a_hundred_seeds_kill_on_both_sides_of_a_write_to_each_service():
    faults = (fault for seed in range(1, 101) for act in script_for(seed).acts for fault in act.faults)
    assert {(each.when, each.service) for each in faults if each.kind == "kill"} == {
        (when, service) for when in ("before", "after") for service in ("ec2", "dynamodb", "kubernetes", "sqs")
    }


def test_a_hundred_seeds_sleep_through_and_wake_early():
    nights = {tuple(act.kind for act in script_for(seed).night) for seed in range(1, 101)}
    assert nights == {(), ("sleep", "wake"), ("doze", "wake")}


def test_a_hundred_seeds_have_buffers_with_and_without_a_shift():
    scripts = map(script_for, range(1, 101))
    assert {each.shifted for each in scripts if each.buffered} == {False, True}


def test_a_hundred_seeds_refuse_each_kind_of_write():
    faults = (fault for seed in range(1, 101) for act in script_for(seed).acts for fault in act.faults)
    assert {each.subject for each in faults if each.kind == "refuse"} == set(WRITES)


def test_a_hundred_seeds_keep_create_change_and_delete_each_overlay():
    drawn = [each for seed in range(1, 101) if (each := script_for(seed).overlays).first or each.last]
    assert 25 <= len(drawn) <= 42
    assert {name for each in drawn for name in (each.first, each.last)} == {*PRICES, None}
    shapes = {(bool(each.first), bool(each.last), bool(each.change)) for each in drawn}
    assert shapes == {(True, True, False), (False, True, True), (True, True, True), (True, False, True)}
    assert {each.capacity for each in drawn} == {False, True}


def test_the_invariants_hold_under_faults(sandbox):
    verdict = run_seed(sandbox, SEED)
    assert not verdict.violations, str(verdict)
    assert any(name.startswith("kill") for name in verdict.counts)
