"""What AWS announces about instances, through EventBridge."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

from joiner.api.base import Model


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


class _InstanceDetail(BaseModel):
    instance_id: str = Field(alias="instance-id", pattern=r"^i-[0-9a-f]+$")
    state: str = ""


class _Entity(Model):
    entity_value: str


class _HealthDetail(Model):
    service: str
    event_type_category: str
    affected_entities: tuple[_Entity, ...] = ()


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
    detail: dict[str, Any]

    def notices(self) -> list[Notice]:
        """Raises ValueError on an event that the stack's rules would not have sent."""
        if (self.source, self.detail_type) == ("aws.health", "AWS Health Event"):
            health = _HealthDetail.model_validate(self.detail)
            if (health.service, health.event_type_category) != ("EC2", "scheduledChange"):
                return []
            names = (entity.entity_value for entity in health.affected_entities)
            return [Notice(NoticeKind.MAINTENANCE, name) for name in names if name.startswith("i-")]
        if self.source != "aws.ec2" or self.detail_type not in _KINDS:
            raise ValueError(f"unexpected event {self.detail_type!r} from {self.source!r}")
        kind, detail = _KINDS[self.detail_type], _InstanceDetail.model_validate(self.detail)
        if kind is NoticeKind.STOPPED and detail.state not in _ENDING_STATES:
            return []
        return [Notice(kind, detail.instance_id)]
