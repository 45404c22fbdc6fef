"""What AWS announces about instances, through EventBridge."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field

from joiner.api.base import Model

_INSTANCE_ID = r"^i-[0-9a-f]{1,32}$"
_WARNING = timedelta(minutes=2)


class NoticeKind(StrEnum):
    SPOT_INTERRUPTION = "SpotInterrupted"
    RESERVATION_INTERRUPTION = "ReservationInterrupted"
    REBALANCE = "RebalanceRecommended"
    MAINTENANCE = "MaintenanceScheduled"
    STOPPED = "InstanceStopped"


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    instance_id: str
    # When AWS says that it will act.
    due: datetime | None = None

    @property
    def reclaims(self) -> bool:
        return self.kind in (NoticeKind.SPOT_INTERRUPTION, NoticeKind.RESERVATION_INTERRUPTION)

    def deadline(self, now: datetime) -> datetime:
        if not self.reclaims:
            return self.due or now
        # An instance that has outlived its warning proves the date wrong, and a wrong date must not hurry a drain.
        return self.due if self.due and now < self.due < now + _WARNING else now + _WARNING


class _InstanceDetail(BaseModel):
    instance_id: str = Field(alias="instance-id", pattern=_INSTANCE_ID)
    state: str = ""


class _Entity(Model):
    entity_value: str


class _HealthDetail(Model):
    service: str
    event_type_category: str
    status_code: str = ""
    start_time: str = ""
    affected_entities: tuple[_Entity, ...] = ()

    def notices(self) -> list[Notice]:
        # AWS sends the event again when the work is done or called off.
        if (self.service, self.event_type_category) != ("EC2", "scheduledChange") or self.status_code == "closed":
            return []
        try:
            start = parsedate_to_datetime(self.start_time)
            due = start if start.tzinfo else start.replace(tzinfo=UTC)
        except ValueError:
            due = None
        names = (entity.entity_value for entity in self.affected_entities)
        return [Notice(NoticeKind.MAINTENANCE, name, due) for name in names if re.fullmatch(_INSTANCE_ID, name)]


_KINDS = {
    "EC2 Spot Instance Interruption Warning": NoticeKind.SPOT_INTERRUPTION,
    "EC2 Capacity Reservation Instance Interruption Warning": NoticeKind.RESERVATION_INTERRUPTION,
    "EC2 Instance Rebalance Recommendation": NoticeKind.REBALANCE,
    "EC2 Instance State-change Notification": NoticeKind.STOPPED,
}
_ENDING_STATES = ("stopping", "stopped", "shutting-down", "terminated")


class AwsEvent(BaseModel):
    source: str
    detail_type: str = Field(alias="detail-type")
    time: AwareDatetime | None = None
    detail: dict[str, Any]

    def notices(self) -> list[Notice]:
        """Raises ValueError on an event that the stack's rules would not have sent."""
        if (self.source, self.detail_type) == ("aws.health", "AWS Health Event"):
            return _HealthDetail.model_validate(self.detail).notices()
        if self.source != "aws.ec2" or self.detail_type not in _KINDS:
            raise ValueError(f"unexpected event {self.detail_type!r} from {self.source!r}")
        kind, detail = _KINDS[self.detail_type], _InstanceDetail.model_validate(self.detail)
        if kind is NoticeKind.STOPPED:
            return [Notice(kind, detail.instance_id)] if detail.state in _ENDING_STATES else []
        warned = None if kind is NoticeKind.REBALANCE else self.time
        return [Notice(kind, detail.instance_id, warned + _WARNING if warned else None)]
