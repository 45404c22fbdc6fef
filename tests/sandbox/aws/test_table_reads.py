"""The stand-in keeps its replies to reads, and must never give a stale one."""

import pytest
from botocore.exceptions import ClientError

KEY = {"pk": {"S": "lease"}, "sk": {"S": "-"}}
TABLE = {"TableName": "joiner"}
OTHER = KEY | {"body": {"S": "other"}}
SET = {"UpdateExpression": "SET body = :body", "ExpressionAttributeValues": {":body": OTHER["body"]}}


def read(client):
    query = {"KeyConditionExpression": "pk = :kind", "ExpressionAttributeValues": {":kind": KEY["pk"]}}
    return client.get_item(**TABLE, Key=KEY).get("Item"), client.query(**TABLE, **query)["Items"]


@pytest.mark.parametrize(
    ("write", "params", "expected"),
    [
        ("put_item", TABLE | {"Item": OTHER}, (OTHER, [OTHER])),
        ("update_item", TABLE | {"Key": KEY} | SET, (OTHER, [OTHER])),
        ("delete_item", TABLE | {"Key": KEY}, (None, [])),
        ("batch_write_item", {"RequestItems": {"joiner": [{"PutRequest": {"Item": OTHER}}]}}, (OTHER, [OTHER])),
        ("transact_write_items", {"TransactItems": [{"Delete": TABLE | {"Key": KEY}}]}, (None, [])),
    ],
)
def test_a_repeated_read_sees_a_write(cloud, table, write, params, expected):
    client = cloud.client("dynamodb")
    assert read(client) == (None, [])
    client.put_item(**TABLE, Item=KEY)
    assert read(client) == read(client) == (KEY, [KEY])
    getattr(client, write)(**params)
    assert read(client) == expected


def test_a_repeated_read_is_logged_meets_faults_and_fails_once_the_table_has_gone(cloud, table):
    client = cloud.client("dynamodb")
    assert read(client) == read(client)
    assert len(cloud.calls_to("GetItem")) == 2
    cloud.faults.fail("GetItem", "ThrottlingException")
    with pytest.raises(ClientError, match="ThrottlingException"):
        read(client)
    cloud.wipe()
    with pytest.raises(ClientError, match="ResourceNotFoundException"):
        read(client)
