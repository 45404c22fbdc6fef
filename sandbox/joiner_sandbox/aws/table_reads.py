"""moto's replies to reads of DynamoDB, kept until their partition is written. Functions repeat most of their reads."""

from collections import defaultdict
from collections.abc import Callable

from joiner_sandbox.aws.backend import Moto
from joiner_sandbox.aws.calls import Call, Params
from joiner_sandbox.aws.codec import Reply

_KEPT = 2000


class TableReads:
    def __init__(self, moto: Moto) -> None:
        self._moto = moto
        self._replies: dict[bytes, Reply] = {}
        # By string, the requests that have it among their values. A read's partition key is one of those.
        self._naming: dict[str, set[bytes]] = defaultdict(set)

    def answer(self, call: Call, body: bytes, ask: Callable[[], Reply]) -> Reply:
        with self._moto.lock:
            if call.action not in ("GetItem", "Query", "Scan"):
                self._forget(call)
                return ask()
            if not (values := _strings_read(call.params)) or call.action == "Scan":
                return ask()
            request = call.action.encode() + body
            if reply := self._replies.get(request):
                return reply
            if (reply := ask()).status == 200:
                if len(self._replies) >= _KEPT:
                    self.clear()
                self._replies[request] = reply
                for value in values:
                    self._naming[value].add(request)
            return reply

    def clear(self) -> None:
        with self._moto.lock:
            self._replies.clear()
            self._naming.clear()

    def _forget(self, write: Call) -> None:
        table = self._moto.backend("dynamodb").tables.get(write.params.get("TableName"))
        item = write.params.get("Item") or write.params.get("Key") or {}
        partition = item.get(table.hash_key_attr, {}).get("S") if table else None
        if partition is None:
            self.clear()
            return
        for request in self._naming.pop(partition, ()):
            self._replies.pop(request, None)


def _strings_read(params: Params) -> list[str]:
    """None for a read that could name its partition in another way."""
    values = (params.get("Key") or params.get("ExpressionAttributeValues") or {}).values()
    plain = params.keys().isdisjoint(("IndexName", "KeyConditions")) and all("S" in each for each in values)
    return [each["S"] for each in values] if plain else []
