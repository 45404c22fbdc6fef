"""Capacity reservations. An instance is in one only if its launch names it."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from joiner_sandbox.aws.calls import ACCOUNT, REGION, Actions, ApiError, Params, new_id, page
from joiner_sandbox.aws.ec2.filters import select
from joiner_sandbox.aws.ec2.instances import Instances, SimInstance
from joiner_sandbox.aws.ec2.tags import specified, tag_list

# Spelt as the market that a launch into each must name. An ordinary reservation needs none.
Kind = Literal["default", "capacity-block", "interruptible-capacity-reservation"]


@dataclass(slots=True)
class Reservation:
    instance_type: str
    zone: str
    count: int
    kind: Kind = "default"
    end: datetime | None = None
    tags: dict[str, str] = field(default_factory=dict)
    platform: str = "Linux/UNIX"
    tenancy: str = "default"
    match: str = "targeted"
    group_arn: str | None = None
    state: str = "active"
    id: str = field(default_factory=lambda: new_id("cr"))


class Reservations:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self.by_id: dict[str, Reservation] = {}
        self.actions: Actions = {
            "CancelCapacityReservation": self._cancel,
            "CreateCapacityReservation": self._create,
            "DescribeCapacityReservations": self._describe,
        }

    def add(self, reservation: Reservation) -> Reservation:
        """For blocks and interruptible reservations, which the sandbox has no call to buy."""
        self.by_id[reservation.id] = reservation
        return reservation

    def named_in(self, data: Params) -> Reservation | None:
        target = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
        if "CapacityReservationResourceGroupArn" in target:
            raise ApiError("NotSimulated", "The sandbox does not simulate groups of reservations.")
        return self._require(target["CapacityReservationId"]) if target else None

    def check(self, data: Params, zone: str, capacity_type: str, group_arn: str | None) -> None:
        reservation, named = self.named_in(data), data.get("InstanceMarketOptions", {}).get("MarketType")
        kind = "default" if named in (None, "spot") else named
        if kind != (reservation.kind if reservation else "default") or (reservation and capacity_type == "spot"):
            raise ApiError("InvalidParameterValue", "The market type does not suit the Capacity Reservation.")
        asked = (data["InstanceType"], zone, data.get("Placement", {}).get("Tenancy", "default"))
        if reservation and (
            asked != (reservation.instance_type, reservation.zone, reservation.tenancy)
            or reservation.group_arn not in (None, group_arn)
        ):
            raise ApiError("InvalidParameterValue", f"The launch does not match the attributes of {reservation.id}.")

    def room(self, data: Params) -> tuple[int, ApiError] | None:
        if (reservation := self.named_in(data)) is None:
            return None
        message = "The requested reservation does not have sufficient compatible and available capacity."
        return self._free(reservation), ApiError("ReservationCapacityExceeded", message)

    def expire(self) -> None:
        """Time is applied when somebody looks."""
        for each in self.by_id.values():
            if each.state == "active" and each.end and each.end <= datetime.now(UTC):
                self._end(each, "expired")

    def _end(self, reservation: Reservation, state: str) -> None:
        reservation.state = state
        for instance in self._users(reservation):
            if reservation.kind == "default":
                self._instances.by_id[instance.id] = replace(instance, capacity_reservation_id=None)
            else:
                self._instances.terminate(instance.id)

    def _users(self, reservation: Reservation) -> list[SimInstance]:
        return [each for each in self._instances.live() if each.capacity_reservation_id == reservation.id]

    def _free(self, reservation: Reservation) -> int:
        return max(0, reservation.count - len(self._users(reservation))) if reservation.state == "active" else 0

    def _require(self, reservation_id: str) -> Reservation:
        if reservation_id not in self.by_id:
            message = f"The capacity reservation ID '{reservation_id}' was not found."
            raise ApiError("InvalidCapacityReservationId.NotFound", message)
        return self.by_id[reservation_id]

    def _create(self, params: Params) -> Params:
        if "AvailabilityZone" not in params or "StartDate" in params:
            raise ApiError("NotSimulated", "The sandbox's reservations name an AvailabilityZone and start at once.")
        reservation = Reservation(
            params["InstanceType"],
            params["AvailabilityZone"],
            params["InstanceCount"],
            end=params.get("EndDate"),
            tags=specified(params, "capacity-reservation"),
            platform=params["InstancePlatform"],
            tenancy=params.get("Tenancy", "default"),
            match=params.get("InstanceMatchCriteria", "open"),
            group_arn=params.get("PlacementGroupArn"),
        )
        return {"CapacityReservation": self._render(self.add(reservation))}

    def _cancel(self, params: Params) -> Params:
        self._end(self._require(params["CapacityReservationId"]), "cancelled")
        return {"Return": True}

    def _describe(self, params: Params) -> Params:
        named = [self._require(each) for each in params.get("CapacityReservationIds", ())]
        fields = {
            "availability-zone": lambda r: r.zone,
            "instance-match-criteria": lambda r: r.match,
            "instance-type": lambda r: r.instance_type,
            "owner-id": lambda _: ACCOUNT,
            "state": lambda r: r.state,
        }
        found = select(named or self.by_id.values(), params, fields, lambda r: r.tags)
        return page(found, params, "CapacityReservations", default=1000, render=self._render)

    def _render(self, reservation: Reservation) -> Params:
        return {
            "CapacityReservationId": reservation.id,
            "CapacityReservationArn": f"arn:aws:ec2:{REGION}:{ACCOUNT}:capacity-reservation/{reservation.id}",
            "OwnerId": ACCOUNT,
            "InstanceType": reservation.instance_type,
            "InstancePlatform": reservation.platform,
            "AvailabilityZone": reservation.zone,
            "Tenancy": reservation.tenancy,
            "TotalInstanceCount": reservation.count,
            "AvailableInstanceCount": self._free(reservation),
            "State": reservation.state,
            "EndDate": reservation.end,
            "InstanceMatchCriteria": reservation.match,
            "ReservationType": "capacity-block" if reservation.kind == "capacity-block" else "default",
            "Interruptible": reservation.kind == "interruptible-capacity-reservation",
            "PlacementGroupArn": reservation.group_arn,
            "Tags": tag_list(reservation.tags),
        }
