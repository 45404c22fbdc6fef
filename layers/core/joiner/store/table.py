"""The DynamoDB table. An item is a versioned JSON document, and every conditional write is a compare-and-swap."""

import itertools
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import Field

from joiner.api.base import Model
from joiner.api.ids import RANDOM_IDS
from joiner.aws.client import Aws
from joiner.aws.errors import AwsError, translated

# Writes are billed by the kilobyte.
_COMPRESS_ABOVE = 800


class UnknownVersion(Exception):
    """A later release wrote the item. It must not be mistaken for an absent one."""


class Item(Model):
    """All items of one `KIND` share a partition. Raise `VERSION`, and extend `upgrade`, when the format changes."""

    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1

    key: str = Field("-", exclude=True)
    # DynamoDB removes the item some time after this; until then it is read like any other.
    expires: datetime | None = Field(None, exclude=True)
    # Which write this is. Empty on an item that has not been stored.
    revision: str = Field("", exclude=True)

    def terms(self) -> list[str]:
        """The words by which DynamoDB itself can find the item, whose document it cannot read."""
        return []

    @classmethod
    def upgrade(cls, version: int, document: bytes) -> bytes:
        """Rewrite a document of an older version in today's format."""
        raise UnknownVersion(f"{cls.KIND} item has format version {version}; this release reads {cls.VERSION}")


T = TypeVar("T", bound=Item)


@dataclass(frozen=True)
class Update(Generic[T]):
    """The last try of an update: what it read, and what the change made of that."""

    old: T | None
    new: T | None
    written: bool


class Table:
    def __init__(self, aws: Aws, name: str) -> None:
        self._aws = aws
        self._name = name

    @translated()
    def get(self, kind: type[T], key: str = "-") -> T | None:
        reply = self._aws.dynamodb.get_item(TableName=self._name, Key=_key(kind, key), ConsistentRead=True)
        return decode(kind, reply["Item"]) if "Item" in reply else None

    @translated()
    def all(self, kind: type[T], prefix: str = "", *, term: str = "") -> list[T]:
        """The items of a kind, in the order of their keys. With `term`, those that have it in one of their terms."""
        values = {":kind": kind.KIND, ":prefix": prefix, ":term": term}
        sifted: dict[str, Any] = {"FilterExpression": "contains(terms, :term)"} if term else {}
        pages = self._aws.dynamodb.get_paginator("query").paginate(
            TableName=self._name,
            ConsistentRead=True,
            KeyConditionExpression="pk = :kind" + (" AND begins_with(sk, :prefix)" if prefix else ""),
            ExpressionAttributeValues={name: {"S": value} for name, value in values.items() if value},
            **sifted,
        )
        return [decode(kind, raw) for page in pages for raw in page["Items"]]

    def put(self, item: T) -> T:
        """Write, whatever is there."""
        item = _revised(item)
        self._write(item)
        return item

    def swap(self, item: T) -> T | None:
        """Write only over the revision that `item` carries, or where there is nothing if it carries none.

        Returns None when someone else wrote first.
        """
        new = _revised(item)
        # Accepting our own new revision lets the SDK repeat a write whose reply was lost.
        values = {":new": {"S": new.revision}} | ({":old": {"S": item.revision}} if item.revision else {})
        expected = "revision = :old" if item.revision else "attribute_not_exists(pk)"
        try:
            self._write(new, ConditionExpression=f"{expected} OR revision = :new", ExpressionAttributeValues=values)
        except AwsError as error:
            if error.code == "ConditionalCheckFailedException":
                return None
            raise
        return new

    def update(
        self, kind: type[T], key: str, change: Callable[[T | None], T | None], *, attempts: int | None = None
    ) -> Update[T]:
        """Read, change and swap, until no one else has written in between or the `attempts` are used up.

        `change` is called for each try, and returns None to leave the item alone.
        """
        tries = itertools.count(1)
        while True:
            old = self.get(kind, key)
            if (new := change(old)) is None:
                return Update(old, None, written=False)
            if stored := self.swap(new.model_copy(update={"key": key, "revision": old.revision if old else ""})):
                return Update(old, stored, written=True)
            if next(tries) == attempts:
                return Update(old, new, written=False)

    @translated()
    def delete(self, kind: type[Item], key: str = "-") -> None:
        self._aws.dynamodb.delete_item(TableName=self._name, Key=_key(kind, key))

    @translated()
    def _write(self, item: Item, **condition: Any) -> None:
        self._aws.dynamodb.put_item(TableName=self._name, Item=encode(item), **condition)


def _revised(item: T) -> T:
    return item.model_copy(update={"revision": RANDOM_IDS.revision()})


def _key(kind: type[Item], key: str) -> dict[str, Any]:
    return {"pk": {"S": kind.KIND}, "sk": {"S": key}}


def encode(item: Item) -> dict[str, Any]:
    document = item.model_dump_json()
    raw = _key(type(item), item.key) | {"version": {"N": str(item.VERSION)}, "revision": {"S": item.revision}}
    raw["body"] = {"B": zlib.compress(document.encode())} if len(document) > _COMPRESS_ABOVE else {"S": document}
    if terms := item.terms():
        raw["terms"] = {"S": " ".join(terms)}
    if item.expires:
        raw["expires"] = {"N": str(int(item.expires.timestamp()))}
    return raw


def decode(kind: type[T], raw: Mapping[str, Any]) -> T:
    version = int(raw["version"]["N"])
    document = zlib.decompress(raw["body"]["B"]) if "B" in raw["body"] else raw["body"]["S"].encode()
    if version != kind.VERSION:
        document = kind.upgrade(version, document)
    expires = datetime.fromtimestamp(int(raw["expires"]["N"]), UTC) if "expires" in raw else None
    stored = {"key": raw["sk"]["S"], "revision": raw["revision"]["S"], "expires": expires}
    return kind.model_validate_json(document).model_copy(update=stored)
