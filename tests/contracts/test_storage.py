"""What Joiner relies on in DynamoDB and SQS."""

import os

import pytest

from joiner.api.messages import LifecycleHint
from joiner.aws.client import Aws
from joiner.aws.errors import AwsError
from joiner.aws.queues import SqsQueues
from joiner.store.table import Item
from tests.support.fakes.queues import FakeQueues
from tests.support.fakes.table import FakeDynamoDb

HINT = LifecycleHint(version=1, kind="lifecycle", claims=("a",))


class Note(Item):
    KIND = "note"

    text: str = ""


@pytest.fixture
def notes(real, request):
    return request.getfixturevalue("table") if real else FakeDynamoDb().table()


@pytest.fixture
def queue(real, clock, request):
    if real:
        request.getfixturevalue("cloud")
        aws = Aws("us-east-1")
        return SqsQueues(aws), aws.sqs.create_queue(QueueName="hints")["QueueUrl"]
    return (queues := FakeQueues(clock)), queues.create("hints")


def test_a_swap_succeeds_only_over_the_revision_that_was_read(notes):
    first = notes.swap(Note(text="first"))
    assert notes.swap(Note(text="rival")) is None
    second = notes.swap(first.model_copy(update={"text": "second"}))
    assert notes.swap(first) is None
    assert notes.get(Note) == second

    notes.delete(Note)

    assert notes.swap(second) is None
    assert notes.get(Note) is None


def test_an_update_starts_again_from_what_a_rival_wrote(notes):
    def append(old):
        if old is None:
            notes.put(Note(key="a", text="rival"))
        return Note(text=f"{old and old.text}, ours")

    update = notes.update(Note, "a", append)

    assert (update.old.text, update.new.text, update.written) == ("rival", "rival, ours", True)
    assert notes.get(Note, "a") == update.new


def test_an_update_that_always_loses_gives_up_after_its_attempts(notes):
    rivals = []

    def lose(_):
        rivals.append(notes.put(Note(text="rival")))
        return Note(text="ours")

    update = notes.update(Note, "-", lose, attempts=3)

    assert (len(rivals), update.old, update.new.text, update.written) == (3, rivals[1], "ours", False)
    assert notes.get(Note) == rivals[2]


def test_an_update_that_changes_nothing_writes_nothing(notes):
    stored = notes.put(Note(text="first"))

    assert not notes.update(Note, "-", lambda _: None).written
    assert notes.get(Note) == stored


def test_items_are_listed_in_order_and_by_prefix(notes):
    for key in ("b/2", "a", "b/1"):
        notes.put(Note(key=key))

    assert [each.key for each in notes.all(Note)] == ["a", "b/1", "b/2"]
    assert [each.key for each in notes.all(Note, "b/")] == ["b/1", "b/2"]


def test_an_item_that_is_too_large_is_refused(notes):
    with pytest.raises(AwsError, match="ValidationException"):
        notes.put(Note(text=os.urandom(500_000).hex()))


def test_a_received_message_is_hidden_until_it_is_put_back_or_deleted(queue):
    queues, url = queue
    queues.send(url, HINT)
    (first,) = queues.receive(url, 600)
    assert (LifecycleHint.model_validate_json(first.body), queues.depth(url)) == (HINT, 0)

    queues.put_back(url, first.receipt)
    (again,) = queues.receive(url, 0)
    assert again.id == first.id

    queues.delete(url, again.receipt)
    assert queues.receive(url, 0) == []


def test_a_delayed_message_comes_later_and_no_delay_exceeds_a_quarter_of_an_hour(queue, eventually):
    queues, url = queue
    queues.send(url, HINT, 900)
    assert queues.depth(url) == 0
    queues.send(url, HINT, 0.5)
    assert eventually(lambda: queues.depth(url)) == 1

    with pytest.raises(AwsError, match="InvalidParameterValue"):
        queues.send(url, HINT, 901)
