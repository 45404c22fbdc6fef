"""`provision` for one pod on a cluster of 100 nodes and 3,000 pods, warm and cold."""

import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from statistics import median

from benchmarks.scale.figures import Figure, listed
from benchmarks.scale.function import Function, Run
from benchmarks.scale.rig import Rig
from joiner_sandbox.isolation import child_environment

_WARM_RUNS = 15
_COLD_RUNS = 7
_BASELINE = "import boto3, time; [boto3.client(s) for s in ('ec2', 'dynamodb', 'sqs')]; print(time.process_time())"


def launch_one(rig: Rig, provision: Function, seconds: float | None = None) -> Run:
    before = len(rig.sandbox.cloud.instances())
    run = provision.invoke(rig.hint_for_a_new_pod(), seconds=seconds)
    if (launched := len(rig.sandbox.cloud.instances()) - before) != 1:
        raise SystemExit(f"A pass for one pod launched {launched} instances, in {run.wall:.1f} s.")
    return run


def warm(rig: Rig) -> Iterator[Figure]:
    rig.populate(100, 30)
    with Function(rig, "provision") as provision:
        launch_one(rig, provision)
        runs = [launch_one(rig, provision) for _ in range(_WARM_RUNS)]
        provision.profile(rig.hint_for_a_new_pod(), "warm")
    calls = Counter(call.action for call in runs[-1].calls)
    yield Figure("EC2 calls, most", max(run.count("ec2") for run in runs), most=1, note=listed(calls))
    slow = sum(run.count(service) for run in runs for service in ("ssm", "iam", "pricing"))
    yield Figure("SSM, IAM and Pricing calls", slow, most=0)
    yield Figure("Requests to the API server", runs[-1].requests.total(), note=listed(runs[-1].requests))
    yield Figure("Own CPU, median", median(run.cpu for run in runs) * 1000, "ms", 150)
    yield Figure("Waiting for the simulated services, median", median(run.waited for run in runs) * 1000, "ms")


def cold(rig: Rig) -> Iterator[Figure]:
    rig.populate(100, 30)
    rounds = []
    # The first round writes the bytecode that the layer ships with, and the launch template.
    for _ in range(1 + _COLD_RUNS):
        baseline = float(subprocess.check_output([sys.executable, "-c", _BASELINE], env=child_environment({})))
        with Function(rig, "provision") as provision:
            first, second = launch_one(rig, provision), launch_one(rig, provision)
            rounds.append((baseline, provision.start_cpu, first.cpu, second.cpu))
    with Function(rig, "provision") as provision:
        provision.profile(rig.hint_for_a_new_pod(), "cold")
    del rounds[0]
    names = "boto3 and three clients", "Starting and importing the handler", "First launch", "Second launch"
    for name, seconds in zip(names, zip(*rounds, strict=True), strict=True):
        yield Figure(f"{name}, CPU", median(seconds) * 1000, "ms")
    # Clients, validators and the catalogue are made on first use, so imports alone would flatter.
    ratio = median((start + first - second) / baseline for baseline, start, first, second in rounds)
    yield Figure("(Start + first launch - second launch) / boto3", ratio, most=3)
