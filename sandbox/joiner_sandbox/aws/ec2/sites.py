"""Everything besides a subnet that a launch may be placed in: reservations, placement groups and hosts."""

from joiner_sandbox.aws.calls import Actions, ApiError, Params
from joiner_sandbox.aws.ec2.hosts import Hosts
from joiner_sandbox.aws.ec2.instances import Instances
from joiner_sandbox.aws.ec2.placement_groups import PlacementGroups
from joiner_sandbox.aws.ec2.reservations import Reservations


class Sites:
    def __init__(self, instances: Instances) -> None:
        self.groups = PlacementGroups(instances)
        self.reservations = Reservations(instances)
        self.hosts = Hosts(instances)
        self.actions: Actions = {**self.groups.actions, **self.reservations.actions, **self.hosts.actions}

    def clear(self) -> None:
        self.groups.by_id.clear()
        self.reservations.by_id.clear()
        self.hosts.clear()

    def check(self, data: Params, zone: str, capacity_type: str) -> None:
        self.hosts.check(data, capacity_type)
        self.groups.check(data, zone)
        group = self.groups.named_in(data.get("Placement", {}))
        self.reservations.check(data, zone, capacity_type, group.arn if group else None)

    def room(self, data: Params, zone: str) -> list[tuple[int, ApiError]]:
        """Each limit that applies: how many more instances it allows, and the error for one beyond that."""
        limits = (self.reservations.room(data), self.groups.room(data, zone), self.hosts.room(data, zone))
        return [each for each in limits if each]

    def place(self, data: Params, zone: str) -> Params:
        """The fields of the next `SimInstance` that say where it is."""
        reservation = self.reservations.named_in(data)
        return {
            "placement": {**data.get("Placement", {}), **self.groups.place(data), **self.hosts.place(data, zone)},
            "capacity_reservation_id": reservation.id if reservation else None,
        }
