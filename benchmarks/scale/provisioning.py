"""`provision` for one pod on a cluster of 100 nodes and 3,000 pods, warm and cold, and on ten times that."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from statistics import median

from benchmarks.scale.figures import Figure, listed
from benchmarks.scale.function import Function, Run
from benchmarks.scale.rig import Rig
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.processes import tail
from tests.support.releases import FIRST_RELEASE

_WARM_RUNS = 15
_COLD_RUNS = 7
_BASELINE = "import boto3, time; [boto3.client(s) for s in ('ec2', 'dynamodb', 'sqs')]; print(time.process_time())"


def launch_one(rig: Rig, provision: Function, seconds: float | None = None) -> Run:
    before = len(rig.sandbox.cloud.instances())
    run = provision.invoke(rig.hint_for_a_new_pod(), seconds=seconds)
    if (launched := len(rig.sandbox.cloud.instances()) - before) != 1:
        raise SystemExit(f"One pod led to {launched} instances, in {run.wall:.1f} s:\n{tail(provision.log)}")
    return run


def warm(rig: Rig) -> Iterator[Figure]:
    rig.populate(100, 30)
    with Function(rig, "provision") as provision, Function(rig, "provision", released=True) as released:
        runs, old = _warm_passes(rig, provision, released)
        provision.profile(rig.hint_for_a_new_pod(), "warm")
    calls = Counter(call.action for call in runs[-1].calls)
    yield Figure("EC2 calls, most", max(run.count("ec2") for run in runs), most=1, note=listed(calls))
    slow = sum(run.count(service) for run in runs for service in ("ssm", "iam", "pricing"))
    yield Figure("SSM, IAM and Pricing calls", slow, most=0)
    yield Figure("Requests to the API server", runs[-1].requests.total(), note=listed(runs[-1].requests))
    yield Figure("Own CPU, median", _cpu(runs), "ms")
    yield Figure("Waiting for the simulated services, median", median(run.waited for run in runs) * 1000, "ms")
    yield Figure(f"CPU of {FIRST_RELEASE}, median", _cpu(old), "ms")
    yield Figure(f"Own CPU / that of {FIRST_RELEASE}", _cpu(runs) / _cpu(old), most=0.35)
    rig.populate(1000, 30)
    with Function(rig, "provision") as provision:
        (large,) = _warm_passes(rig, provision)
        provision.profile(rig.hint_for_a_new_pod(), "warm-1000")
    watched = sum(run.requests["WATCH pods"] == 1 and run.requests["GET pods"] <= 1 for run in (*runs, *large))
    yield Figure("Passes that listed every pod", len(runs) + len(large) - watched, most=0)
    yield Figure("1,000 nodes: own CPU, median", _cpu(large), "ms", note=f"most {max(r.cpu for r in large):.2f} s")
    yield Figure("CPU of 1,000 nodes / 100 nodes", _cpu(large) / _cpu(runs), most=3)


def _warm_passes(rig: Rig, *functions: Function) -> list[list[Run]]:
    """Of each function, in turns. Between two passes lie a minute of nodes' reports, and one replaced pod."""
    for each in functions:
        # Long enough for a cold function on a busy machine.
        launch_one(rig, each, seconds=120)
    runs: list[list[Run]] = [[] for _ in functions]
    for _ in range(_WARM_RUNS):
        rig.remove_lone_pods()
        rig.api.report_nodes(60)
        rig.api.replace_pod()
        for each, own in zip(functions, runs, strict=True):
            own.append(launch_one(rig, each))
    return runs


def _cpu(runs: list[Run]) -> float:
    return median(run.cpu for run in runs) * 1000


def cold(rig: Rig) -> Iterator[Figure]:
    rig.populate(100, 30)
    rounds = []
    # The first round writes the bytecode that the layer ships with, and the launch template.
    for _ in range(1 + _COLD_RUNS):
        baseline = float(subprocess.check_output([sys.executable, "-c", _BASELINE], env=child_environment({})))
        with Function(rig, "provision") as provision:
            first, second = launch_one(rig, provision), launch_one(rig, provision)
            rounds.append((baseline, provision.start_cpu, first.cpu, second.cpu))
        rig.remove_lone_pods()
    with Function(rig, "provision") as provision:
        provision.profile(rig.hint_for_a_new_pod(), "cold")
    del rounds[0]
    names = "boto3 and three clients", "Starting and importing the handler", "First launch", "Second launch"
    for name, seconds in zip(names, zip(*rounds, strict=True), strict=True):
        yield Figure(f"{name}, CPU", median(seconds) * 1000, "ms")
    # Clients, validators and the catalogue are made on first use, so imports alone would flatter.
    ratio = median((start + first - second) / baseline for baseline, start, first, second in rounds)
    yield Figure("(Start + first launch - second launch) / boto3", ratio, most=3)
