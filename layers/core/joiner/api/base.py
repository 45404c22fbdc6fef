"""What every Kubernetes object shares."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, PlainSerializer
from pydantic.alias_generators import to_camel
from pydantic_core import core_schema

Json = dict[str, Any]
# Any duration can be added to or taken from such a time, and any two can be compared.
_WORKABLE = core_schema.datetime_schema(
    tz_constraint="aware", ge=datetime(1000, 1, 1, tzinfo=UTC), le=datetime(9000, 1, 1, tzinfo=UTC)
)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


Time = Annotated[datetime, GetPydanticSchema(lambda *_: _WORKABLE.copy()), PlainSerializer(timestamp, when_used="json")]


# The API server admits other times, such as the year 0. One must not make its object unreadable.
TimeIfReadable = Annotated[
    Time | None,
    GetPydanticSchema(
        lambda type_, build: core_schema.with_default_schema(build(type_), default=None, on_error="default")
    ),
]


# For a model that several others hold. Each of them would otherwise build its validator again.
BUILT_ONCE = ConfigDict(defer_build=False)


class Model(BaseModel):
    """A frozen model that is camelCase on the wire. It drops the fields it does not declare, so never PUT one."""

    # Building validators on first use keeps unused models out of a cold start.
    model_config = ConfigDict(
        frozen=True, alias_generator=cache(to_camel), validate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def wire(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model):
    model_config = BUILT_ONCE

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()
    # Joiner's own, and never on the wire.
    unreadable: str = Field("", exclude=True)


class KubeObject(Model):
    API_VERSION: ClassVar[str]
    KIND: ClassVar[str]
    PLURAL: ClassVar[str]

    metadata: ObjectMeta = Field(default_factory=ObjectMeta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> str:
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def unreadable(self) -> str:
        """What could not be read, if the object is set aside. It then lacks those fields."""
        return self.metadata.unreadable

    def as_owner(self) -> OwnerReference:
        return OwnerReference(
            api_version=self.API_VERSION,
            kind=self.KIND,
            name=self.name,
            uid=self.metadata.uid,
            block_owner_deletion=True,
        )


class Condition(Model):
    model_config = BUILT_ONCE

    type: str = ""
    # On a pod or a node it may be any text. Only "True", "False" and "Unknown" mean anything.
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: TimeIfReadable = None
    observed_generation: int | None = None


class Conditioned(Model):
    """A status with conditions."""

    conditions: tuple[Condition, ...] = ()

    def condition(self, type_: str) -> Condition | None:
        # A pass asks a dozen times for each node, and a generator takes three times as long.
        for each in self.conditions:
            if each.type == type_:
                return each
        return None

    def is_true(self, type_: str) -> bool:
        found = self.condition(type_)
        return found is not None and found.status == "True"


def condition(type_: str, holds: bool | None, reason: str = "", message: str = "") -> Condition:
    status = "Unknown" if holds is None else "True" if holds else "False"
    return Condition(type=type_, status=status, reason=reason or type_, message=message)


def merge_conditions(
    current: Iterable[Condition], changes: Iterable[Condition], now: datetime, generation: int
) -> tuple[Condition, ...]:
    """Apply `changes`, moving a transition time only when the status moves."""
    merged = {each.type: each for each in current}
    for change in changes:
        old = merged.get(change.type)
        since = old.last_transition_time if old and old.status == change.status else None
        merged[change.type] = change.model_copy(
            update={"last_transition_time": since or now.replace(microsecond=0), "observed_generation": generation}
        )
    return tuple(merged.values())


def digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(parts)).encode()).hexdigest()[:16]
