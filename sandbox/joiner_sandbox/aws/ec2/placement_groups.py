"""Placement groups, with the limits of each strategy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from joiner_sandbox.aws.calls import ACCOUNT, REGION, Actions, ApiError, Params, new_id
from joiner_sandbox.aws.ec2.filters import select
from joiner_sandbox.aws.ec2.instances import Instances, SimInstance
from joiner_sandbox.aws.ec2.market import market

_SPREAD_PER_ZONE = 7
_MOST_PARTITIONS = 7
_DEDICATED_PARTITIONS = 2


@dataclass(frozen=True, slots=True)
class Group:
    id: str
    name: str
    strategy: str
    partitions: int | None

    @property
    def arn(self) -> str:
        return f"arn:aws:ec2:{REGION}:{ACCOUNT}:placement-group/{self.name}"


class PlacementGroups:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self.by_id: dict[str, Group] = {}
        self.actions: Actions = {
            "CreatePlacementGroup": self._create,
            "DeletePlacementGroup": self._delete,
            "DescribePlacementGroups": self._describe,
        }

    def named_in(self, placement: Params) -> Group | None:
        wanted = placement.get("GroupId") or placement.get("GroupName")
        found = next((each for each in self.by_id.values() if wanted in (each.id, each.name)), None)
        if wanted and not found:
            raise ApiError("InvalidPlacementGroup.Unknown", f"The placement group '{wanted}' is unknown.")
        return found

    def check(self, data: Params, zone: str) -> None:
        placement, name = data.get("Placement", {}), data["InstanceType"]
        if (group := self.named_in(placement)) is None:
            return
        if group.strategy not in market().types[name]["PlacementGroupInfo"]["SupportedStrategies"]:
            raise ApiError("InvalidParameterCombination", f"{name} cannot be in a {group.strategy} placement group.")
        dedicated, partitions = placement.get("Tenancy") == "dedicated", group.partitions or 0
        if dedicated and group.strategy == "spread":
            raise ApiError("InvalidParameterCombination", "Spread placement groups take no Dedicated Instances.")
        partitions = min(partitions, _DEDICATED_PARTITIONS) if dedicated else partitions
        if "PartitionNumber" in placement and not 1 <= placement["PartitionNumber"] <= partitions:
            raise ApiError("InvalidParameterValue", f"{group.name} has no partition {placement['PartitionNumber']}.")
        if group.strategy == "cluster" and any(each.zone != zone for each in self._members(group)):
            raise ApiError("InvalidParameterValue", f"The placement group {group.name} is in another zone than {zone}.")

    def room(self, data: Params, zone: str) -> tuple[int, ApiError] | None:
        group = self.named_in(data.get("Placement", {}))
        if group is None or group.strategy != "spread":
            return None
        full = ApiError(
            "UnfulfillableCapacity", "You've reached the limit of instances in this spread placement group."
        )
        return _SPREAD_PER_ZONE - sum(each.zone == zone for each in self._members(group)), full

    def place(self, data: Params) -> Params:
        """The group's part of the next instance's `Placement`."""
        placement = data.get("Placement", {})
        if (group := self.named_in(placement)) is None:
            return {}
        found: Params = {"GroupId": group.id, "GroupName": group.name}
        if group.partitions:
            sizes = Counter(each.placement["PartitionNumber"] for each in self._members(group))
            emptiest = min(range(1, group.partitions + 1), key=sizes.__getitem__)
            found["PartitionNumber"] = placement.get("PartitionNumber", emptiest)
        return found

    def _members(self, group: Group) -> Sequence[SimInstance]:
        return [each for each in self._instances.live() if each.placement.get("GroupId") == group.id]

    def _create(self, params: Params) -> Params:
        name, strategy = params.get("GroupName"), params.get("Strategy")
        partitions = params.get("PartitionCount", 2) if strategy == "partition" else None
        if not name or strategy not in ("cluster", "partition", "spread") or (partitions or 0) > _MOST_PARTITIONS:
            raise ApiError("InvalidParameterValue", "A placement group has a name, a strategy and up to 7 partitions.")
        if params.get("SpreadLevel", "rack") != "rack":
            raise ApiError("NotSimulated", "The sandbox has no Outposts, and so spreads only over racks.")
        if any(each.name == name for each in self.by_id.values()):
            raise ApiError("InvalidPlacementGroup.Duplicate", f"The placement group '{name}' already exists.")
        group = Group(new_id("pg"), name, strategy, partitions)
        self.by_id[group.id] = group
        return {"PlacementGroup": _render(group)}

    def _delete(self, params: Params) -> Params:
        if group := self.named_in(params):
            if self._members(group):
                raise ApiError("InvalidPlacementGroup.InUse", f"The placement group '{group.name}' is in use.")
            del self.by_id[group.id]
        return {}

    def _describe(self, params: Params) -> Params:
        wanted = [*params.get("GroupIds", ()), *params.get("GroupNames", ())]
        named = [group for each in wanted if (group := self.named_in({"GroupId": each}))]
        fields = {"group-name": lambda g: g.name, "group-arn": lambda g: g.arn, "strategy": lambda g: g.strategy}
        return {"PlacementGroups": list(map(_render, select(named or self.by_id.values(), params, fields)))}


def _render(group: Group) -> Params:
    return {
        "GroupId": group.id,
        "GroupName": group.name,
        "GroupArn": group.arn,
        "State": "available",
        "Strategy": group.strategy,
        "PartitionCount": group.partitions,
        "SpreadLevel": "rack" if group.strategy == "spread" else None,
    }
