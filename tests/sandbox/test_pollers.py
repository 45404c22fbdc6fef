"""Event source mappings, with a handler of the tests' own under the real runtime client."""

import json
import threading
import time

import pytest

from joiner_sandbox.aws.queues import Queues, queue_arn
from joiner_sandbox.forks import Forks
from joiner_sandbox.lambdas.environment import Function
from joiner_sandbox.lambdas.pollers import Poller, succeeded
from joiner_sandbox.lambdas.service import Lambdas
from joiner_sandbox.processes import ProcessGroup


def handler(event, context):
    bodies = {record["messageId"]: record["body"] for record in event["Records"]}
    if "hang" in bodies.values():
        time.sleep(600)
    if "raise" in bodies.values():
        raise RuntimeError("told to")
    return {"batchItemFailures": [{"itemIdentifier": key} for key, body in bodies.items() if body == "bad"]}


def until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def forks(tmp_path_factory, request):
    group = ProcessGroup()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(request.path.parent))
        server = Forks(group, tmp_path_factory.mktemp("forks") / "forks.log")
    yield server
    server.close()
    group.close()


@pytest.fixture
def queues():
    queues = Queues()
    queues.create("dead", {})
    redrive = json.dumps({"deadLetterTargetArn": queue_arn("dead"), "maxReceiveCount": 2})
    queues.create("work", {"VisibilityTimeout": "600", "RedrivePolicy": redrive})
    return queues


@pytest.fixture
def start(forks, queues, tmp_path):
    stopped, started = threading.Event(), []

    def start(*bodies, batch_size=10, timeout=600):
        function = Function("worker", "arn:aws:lambda:::function:worker", "test_pollers.handler", "role", timeout)
        lambdas = Lambdas([function], lambda role: {}, forks, tmp_path)
        started.append(lambdas)
        for body in bodies:
            queues.send("work", body)
        mapping = {
            "FunctionName": "worker",
            "EventSourceArn": queue_arn("work"),
            "BatchSize": batch_size,
            "ScalingConfig": {"MaximumConcurrency": 2},
            "FunctionResponseTypes": ["ReportBatchItemFailures"],
        }
        threading.Thread(target=Poller(mapping, queues, lambdas).run, args=[stopped], daemon=True).start()
        return lambdas

    yield start
    stopped.set()
    for lambdas in started:
        lambdas.halt()


@pytest.mark.parametrize(
    ("response", "deleted"),
    [
        (None, {"a", "b"}),
        ({}, {"a", "b"}),
        ({"batchItemFailures": None}, {"a", "b"}),
        ({"batchItemFailures": [{"itemIdentifier": "a"}]}, {"b"}),
        ({"batchItemFailures": [{"itemIdentifier": "stranger"}]}, set()),
        ({"batchItemFailures": [{"id": "a"}]}, set()),
        ("done", set()),
    ],
)
def test_a_response_that_names_no_known_message_fails_the_whole_batch(response, deleted):
    assert succeeded({"a", "b"}, response) == deleted


@pytest.mark.slow
def test_messages_arrive_in_batches_and_are_deleted(start, queues):
    lambdas = start(*["good"] * 7, batch_size=3)
    until(lambda: not queues.depth("work"))
    assert sorted(len(each.event["Records"]) for each in lambdas.invocations) == [1, 3, 3]


@pytest.mark.slow
def test_only_the_failed_message_comes_back_and_then_it_is_redriven(start, queues):
    lambdas = start("good", "bad")
    for deliveries in (1, 2):
        until(lambda n=deliveries: sum(bool(each.ended) for each in list(lambdas.invocations)) == n)
        until(lambda: queues.depth("work") == 1)
        queues.change_visibility("work", queues.peek("work")[0].receipt, 0)
    until(lambda: queues.depth("dead"))
    assert [[r["body"] for r in each.event["Records"]] for each in lambdas.invocations] == [["good", "bad"], ["bad"]]
    assert [message.body for message in queues.peek("dead")] == ["bad"]


@pytest.mark.slow
@pytest.mark.parametrize(("body", "timeout", "error"), [("raise", 600, "RuntimeError"), ("hang", 0.5, "timed out")])
def test_a_failed_invocation_keeps_its_whole_batch(start, queues, body, timeout, error):
    lambdas = start("good", body, timeout=timeout)
    until(lambda: lambdas.invocations and not lambdas.running())
    assert error in lambdas.invocations[0].error
    assert queues.depth("work") == 2


@pytest.mark.slow
def test_a_queue_waits_while_its_function_is_at_maximum_concurrency(start, queues):
    lambdas = start("hang", "hang", "good", batch_size=1)
    until(lambda: sum(bool(each.started) for each in list(lambdas.invocations)) == 2)
    assert [message.receive_count for message in queues.peek("work")] == [1, 1, 0]
    lambdas.kill()
    until(lambda: [message.body for message in queues.peek("work")] == ["hang", "hang"])
