"""A month of a steady cluster of 100 nodes, from every invocation of one hour, at us-east-1 list prices."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.scale.figures import Figure, listed
from benchmarks.scale.function import Function, Run
from benchmarks.scale.rig import Rig
from benchmarks.scale.sweeps import sweep_once
from joiner_sandbox.stack import MAPPING
from tests.support.cluster import sqs_event
from tests.support.releases import FIRST_RELEASE

_HOURS = 730
_GB_SECOND, _INVOCATION = 0.0000133334, 0.20e-6
_SQS_REQUEST, _READ_UNIT, _WRITE_UNIT, _STORED_GB = 0.40e-6, 0.125e-6, 0.625e-6, 0.25
_LOGGED_GB, _NAT_GB = 0.50, 0.045
# Lambda keeps five long polls of 20 s open on each queue.
_IDLE_POLLS_AN_HOUR = 5 * 180
# Lambda's own START, END and REPORT lines.
_PLATFORM_LOG_BYTES = 270
_HEARTBEAT_MINUTES = 5
_CHANGING_MINUTES = 5
_ASSUMED_ROUND_TRIP = 0.03
_RELEASED_GB = 77

_Runs = list[tuple[Function, Run]]


def month(rig: Rig) -> Iterator[Figure]:
    rig.populate(100, 30)
    with Function(rig, "sweep") as sweep:
        sweep_once(rig, sweep)
    rig.api.age_pod_events()
    rig.take_messages("provisioning")
    with ExitStack() as stack:
        # Each starts cold, and the first sweep searches for consolidations, as one does in every hour.
        functions = {
            name: stack.enter_context(Function(rig, name)) for name in ("sweep", "provision", "lifecycle", "refresh")
        }
        runs = [(functions["refresh"], functions["refresh"].invoke({}))]
        for minute in range(60):
            runs += _minute(rig, functions, minute)
        changing: _Runs = []
        for minute in range(_CHANGING_MINUTES):
            rig.api.replace_pod()
            changing += _minute(rig, functions, minute)
    starts = sum(each.start_cpu / each.share * each.shape.memory / 1024 for each in functions.values()) * _GB_SECOND
    items = rig.sandbox.storage.items()
    parts = {f"Lambda, {name}": _lambda([run for run in runs if run[0] is each]) for name, each in functions.items()}
    parts |= {"Lambda, a cold start of each": starts, "SQS": _sqs(rig, runs), "DynamoDB": _dynamodb(runs, items)}
    for name, hourly in parts.items():
        yield Figure(name, hourly * _HOURS, "$")
    total = sum(parts.values()) * _HOURS
    cpu, waited = sum(run.cpu for _, run in runs), sum(run.waited for _, run in runs)
    yield Figure("A month", total, "$", 5, f"an hour has {cpu:.0f} s of CPU and {waited:.0f} s of waiting")
    calls = Counter(call.service for _, run in runs for call in run.calls)
    calls["kubernetes"] = sum(run.requests.total() for _, run in runs)
    yield Figure("Calls in an hour", calls.total(), note=listed(calls))
    slower = sum((len(run.calls) + run.requests.total()) * each.shape.memory / 1024 for each, run in runs)
    yield Figure(
        "A month, if every call took 30 ms more", total + slower * _ASSUMED_ROUND_TRIP * _GB_SECOND * _HOURS, "$"
    )
    extra = _lambda(changing) * 60 / _CHANGING_MINUTES - _lambda(runs[1:])
    yield Figure("A month, if a pod changed every minute", total + extra * _HOURS, "$")
    logged = sum(run.bytes_logged + _PLATFORM_LOG_BYTES for _, run in runs) * _HOURS / 2**30
    yield Figure("Beside it: logs", logged * _LOGGED_GB, "$", note=f"{logged:.2f} GB")
    read = _monthly_gb(runs, 60)
    yield Figure("Beside it: the API server's replies, if through NAT", read * _NAT_GB, "$", note=f"{read:.1f} GB")
    yield Figure("The API server's replies in a month", read, "GB", _RELEASED_GB / 5)
    yield Figure("  if a pod changed every minute", _monthly_gb(changing, _CHANGING_MINUTES), "GB")
    released = _released_gb(rig)
    yield Figure(f"  those of {FIRST_RELEASE}", released, "GB")
    yield Figure(f"Replies / those of {FIRST_RELEASE}", read / released, most=0.2)


def _released_gb(rig: Rig) -> float:
    """It reads the same in every minute but the first two, in which it writes its own records."""
    with ExitStack() as stack:
        names = "sweep", "provision", "lifecycle"
        functions = {name: stack.enter_context(Function(rig, name, released=True)) for name in names}
        minutes = [_minute(rig, functions, minute) for minute in range(2 + _HEARTBEAT_MINUTES)]
    return _monthly_gb([run for runs in minutes[2:] for run in runs], _HEARTBEAT_MINUTES)


def _monthly_gb(runs: _Runs, minutes: int) -> float:
    return sum(run.bytes_read for _, run in runs) * 60 / minutes * _HOURS / 2**30


def _minute(rig: Rig, functions: dict[str, Function], minute: int) -> _Runs:
    runs = [(functions["sweep"], sweep_once(rig, functions["sweep"]))]
    if minute % _HEARTBEAT_MINUTES == 0:
        beat = sqs_event(rig.sandbox, "lifecycle", {"version": 1, "kind": "heartbeat"})
        runs.append((functions["lifecycle"], functions["lifecycle"].invoke(beat, idle=_HEARTBEAT_MINUTES * 60)))
    for queue, name in (("provisioning", "provision"), ("lifecycle", "lifecycle")):
        for event in rig.take_messages(queue):
            if json.loads(body := event["Records"][0]["body"])["kind"] == "disrupt":
                raise SystemExit(f"The cluster is not steady: {body[:300]}")
            runs.append((functions[name], functions[name].invoke(event, idle=60)))
    return runs


def _lambda(runs: _Runs) -> float:
    return sum(each.on_lambda(run) * each.shape.memory / 1024 * _GB_SECOND + _INVOCATION for each, run in runs)


def _sqs(rig: Rig, runs: _Runs) -> float:
    # A message is sent, received and deleted.
    messages = sum(each.shape.name in ("provision", "lifecycle") for each, _ in runs)
    return (3 * messages + _IDLE_POLLS_AN_HOUR * len(rig.sandbox.stack.all(MAPPING))) * _SQS_REQUEST


def _dynamodb(runs: _Runs, items: list[dict[str, dict[str, str]]]) -> float:
    """Every read is taken as strong, and a query as reading its whole partition."""
    sizes = {(item["pk"]["S"], item["sk"]["S"]): _size(item) for item in items}
    cost = sum(sizes.values()) / 2**30 * _STORED_GB / _HOURS
    for call in (call for _, run in runs for call in run.calls if call.service == "dynamodb"):
        key = call.params.get("Key") or call.params.get("Item")
        size = sizes.get((key["pk"]["S"], key["sk"]["S"]), 1) if key else 1
        if call.action == "Query":
            named = [value.get("S") for value in call.params["ExpressionAttributeValues"].values()]
            cost += math.ceil((1 + sum(each for (pk, _), each in sizes.items() if pk in named)) / 4096) * _READ_UNIT
        elif call.action == "GetItem":
            cost += math.ceil(size / 4096) * _READ_UNIT
        elif key:
            cost += math.ceil(max(size, _size(call.params.get("Item", {}))) / 1024) * _WRITE_UNIT
        else:
            raise SystemExit(f"There is no price here for DynamoDB's {call.action}.")
    return cost


def _size(item: dict[str, dict[str, str]]) -> int:
    return sum(len(name) + len(value) for name, typed in item.items() for value in typed.values())
