"""Brings forward the deadline of an invocation that has ended, so that a run need not wait half a minute for each.

The lease and a launch record are held until their holder's Lambda deadline. Nothing else in them is changed.
"""

import json
import time
import zlib
from contextlib import suppress

from botocore.exceptions import ClientError

_HOLDS = {"lease": "heldUntil", "launch": "busyUntil"}
# A function works out its deadline from the time that it has left, so the two differ by a moment.
_TOLERANCE = 0.05


def expire(sandbox, *, ended_ago=1.0):
    """`ended_ago` lets the calls that a dead invocation had already sent have their effect first."""
    now, dead, alive = time.time(), [], []
    for each in list(sandbox.lambdas.invocations):
        if each.started and (deadline := each.started + sandbox.lambdas.functions[each.function].timeout) > now:
            if not each.ended or each.ended > now - ended_ago:
                alive.append(deadline)
            elif each.error or (each.result or {}).get("batchItemFailures"):
                dead.append(deadline)
    if not dead:
        return
    table, name = sandbox.cloud.client("dynamodb"), sandbox.storage.table_name
    for kind, field in _HOLDS.items():
        query = {"KeyConditionExpression": "pk = :kind", "ExpressionAttributeValues": {":kind": {"S": kind}}}
        for item in table.query(TableName=name, **query)["Items"]:
            body = json.loads(item["body"].get("S") or zlib.decompress(item["body"]["B"]))
            if _among(body[field], dead) and not _among(body[field], alive):
                with suppress(ClientError):
                    table.put_item(
                        TableName=name,
                        Item=item | {"body": {"S": json.dumps(body | {field: now})}},
                        ConditionExpression="revision = :seen",
                        ExpressionAttributeValues={":seen": item["revision"]},
                    )


def _among(moment, deadlines):
    return any(abs(moment - each) < _TOLERANCE for each in deadlines)
