import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from aws_lambda_powertools.utilities.parser.models import SqsRecordModel

from tests.support.ec2 import refusal

pytestmark = pytest.mark.slow


@pytest.fixture
def sqs(cloud):
    return cloud.client("sqs")


@pytest.fixture
def url(sqs):
    return sqs.create_queue(QueueName="work", Attributes={"VisibilityTimeout": "3600"})["QueueUrl"]


def receive(sqs, url, **options):
    reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, MessageSystemAttributeNames=["All"], **options)
    return reply.get("Messages", [])


def bodies(messages):
    return [message["Body"] for message in messages]


def attributes(sqs, url):
    return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]


def test_a_delayed_message_is_held_back_and_then_wakes_a_long_poll(sqs, url):
    sqs.send_message(QueueUrl=url, MessageBody="late", DelaySeconds=900)
    sqs.send_message(QueueUrl=url, MessageBody="soon", DelaySeconds=1)
    assert bodies(receive(sqs, url, WaitTimeSeconds=20)) == ["soon"]
    counts = attributes(sqs, url)
    assert [counts[f"ApproximateNumberOfMessages{kind}"] for kind in ("", "Delayed", "NotVisible")] == ["0", "1", "1"]


def test_a_message_that_is_not_deleted_comes_back_after_its_visibility_timeout(sqs, url):
    sqs.send_message(QueueUrl=url, MessageBody="one")
    (first,) = receive(sqs, url, VisibilityTimeout=1)
    (second,) = receive(sqs, url, WaitTimeSeconds=20)
    assert (second["MessageId"], second["Attributes"]["ApproximateReceiveCount"]) == (first["MessageId"], "2")
    assert receive(sqs, url) == []


def test_only_the_latest_receipt_deletes(cloud, sqs, url):
    sqs.send_message(QueueUrl=url, MessageBody="one")
    (first,) = receive(sqs, url)
    sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=first["ReceiptHandle"], VisibilityTimeout=0)
    (second,) = receive(sqs, url)
    sqs.delete_message(QueueUrl=url, ReceiptHandle=first["ReceiptHandle"])
    assert cloud.queues.depth("work") == 1
    sqs.delete_message(QueueUrl=url, ReceiptHandle=second["ReceiptHandle"])
    assert cloud.queues.depth("work") == 0


def test_a_message_received_too_often_moves_to_the_dead_letter_queue(sqs, url):
    dead = sqs.create_queue(QueueName="dead")["QueueUrl"]
    policy = {"deadLetterTargetArn": attributes(sqs, dead)["QueueArn"], "maxReceiveCount": 2}
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"RedrivePolicy": json.dumps(policy)})
    sqs.send_message(QueueUrl=url, MessageBody="poison")
    assert [bodies(receive(sqs, url, VisibilityTimeout=0)) for _ in range(3)] == [["poison"], ["poison"], []]
    assert bodies(receive(sqs, dead)) == ["poison"]


def test_competing_receivers_get_each_message_once(cloud, sqs, url):
    for index in range(100):
        cloud.queues.send("work", str(index))
    with ThreadPoolExecutor(8) as pool:
        batches = list(pool.map(lambda _: bodies(receive(sqs, url)), range(16)))
    assert sorted(int(body) for batch in batches for body in batch) == list(range(100))


def test_a_batch_can_fail_in_part(sqs, url):
    entries = [{"Id": "good", "MessageBody": "a"}, {"Id": "bad", "MessageBody": "b", "DelaySeconds": 901}]
    reply = sqs.send_message_batch(QueueUrl=url, Entries=entries)
    assert [[each["Id"] for each in reply[kind]] for kind in ("Successful", "Failed")] == [["good"], ["bad"]]
    assert bodies(receive(sqs, url)) == ["a"]


def test_requests_beyond_the_documented_limits_are_refused(sqs, url):
    eleven = [{"Id": str(index), "MessageBody": "x"} for index in range(11)]
    assert refusal(sqs.send_message_batch, QueueUrl=url, Entries=eleven).endswith("TooManyEntriesInBatchRequest")
    assert refusal(sqs.send_message, QueueUrl=url, MessageBody="x" * (2**20 + 1)) == "InvalidParameterValue"
    assert refusal(sqs.create_queue, QueueName="work", Attributes={"VisibilityTimeout": "1"}) == "QueueNameExists"
    assert refusal(sqs.create_queue, QueueName="a", Attributes={"RedrivePolicy": "{}"}) == "InvalidAttributeValue"


def test_a_missing_queue_raises_the_modelled_exception(sqs, url):
    sqs.delete_queue(QueueUrl=url)
    with pytest.raises(sqs.exceptions.QueueDoesNotExist):
        sqs.send_message(QueueUrl=url, MessageBody="x")


def test_tampering_drops_repeats_or_holds_back_a_message(cloud, sqs, url):
    copies = {"dropped": [], "repeated": [0, 0], "held": [900]}
    cloud.queues.tamper = lambda queue, body: copies[body]
    for body in copies:
        sqs.send_message(QueueUrl=url, MessageBody=body)
    assert bodies(receive(sqs, url)) == ["repeated", "repeated"]
    assert [message.body for message in cloud.queues.peek("work")] == ["repeated", "repeated", "held"]


def test_a_message_becomes_a_record_that_powertools_can_parse(cloud, sqs, url):
    sqs.send_message(QueueUrl=url, MessageBody="one")
    (message,) = cloud.queues.receive("work")
    record = SqsRecordModel.model_validate(message.record())
    assert (record.body, record.eventSourceARN) == ("one", attributes(sqs, url)["QueueArn"])
