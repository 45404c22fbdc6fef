"""Dedicated hosts, the resource groups that hold them, and the licence configurations that those demand.

A host takes instances of one type. Groups allocate no hosts by themselves.
"""

import secrets
from dataclasses import dataclass, field

from joiner_sandbox.aws.calls import ACCOUNT, REGION, Actions, ApiError, Params, new_id, page
from joiner_sandbox.aws.ec2.instances import Instances
from joiner_sandbox.aws.ec2.market import market

# A real host's size depends on its family.
_HOST_VCPUS = 96


@dataclass(frozen=True, slots=True)
class Host:
    id: str
    instance_type: str
    zone: str


@dataclass(slots=True)
class ResourceGroup:
    name: str
    configuration: list[Params]
    account: str = ACCOUNT
    host_ids: set[str] = field(default_factory=set)

    @property
    def arn(self) -> str:
        return f"arn:aws:resource-groups:{REGION}:{self.account}:group/{self.name}"

    @property
    def types(self) -> set[str]:
        return {item["Type"] for item in self.configuration}

    def parameter(self, name: str) -> list[str]:
        parameters = (each for item in self.configuration for each in item.get("Parameters", ()))
        return [value for each in parameters if each["Name"] == name for value in each.get("Values", ())]


class Hosts:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self._hosts: dict[str, Host] = {}
        self._groups: list[ResourceGroup] = []
        self._licenses: dict[str, Params] = {}
        self.actions: Actions = {"AllocateHosts": self._allocate, "DescribeHosts": self._describe}
        self.group_actions: Actions = {
            "CreateGroup": self._create_group,
            "DeleteGroup": self._delete_group,
            "GetGroupConfiguration": self._configuration,
            "GroupResources": self._add_to_group,
            "ListGroups": self._list_groups,
        }
        self.license_actions: Actions = {
            "CreateLicenseConfiguration": self._create_license,
            "ListLicenseConfigurations": self._list_licenses,
        }

    def clear(self) -> None:
        for store in (self._hosts, self._groups, self._licenses):
            store.clear()

    def share(self, name: str, account: str) -> str:
        """Makes the group another account's, which launches can use and listings do not show. Returns its new ARN."""
        group = self._group(name)
        group.account = account
        return group.arn

    def check(self, data: Params, capacity_type: str) -> None:
        placement = data.get("Placement", {})
        attached = {each["LicenseConfigurationArn"] for each in data.get("LicenseSpecifications", ())}
        if unknown := sorted(attached - self._licenses.keys()):
            raise ApiError("InvalidParameterValue", f"The license configuration {unknown[0]} does not exist.")
        if "HostResourceGroupArn" not in placement:
            if placement.get("Tenancy") == "host":
                raise ApiError("NotSimulated", "The sandbox launches on hosts only through a host resource group.")
            return
        group, name = self._group(placement["HostResourceGroupArn"], "InvalidParameterValue"), data["InstanceType"]
        reserved = data.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget")
        grouped = placement.keys() & {"GroupId", "GroupName"}
        if placement.get("Tenancy", "host") != "host" or capacity_type == "spot" or reserved or grouped:
            message = "A host resource group excludes other tenancies, Spot, placement groups and reservations."
            raise ApiError("InvalidParameterCombination", message)
        demanded = set(group.parameter("allowed-host-based-license-configurations"))
        if (demanded and not demanded & attached) or (
            group.parameter("any-host-based-license-configuration") == ["true"] and not attached
        ):
            raise ApiError("InvalidParameterValue", f"{group.name} needs one of its license configurations.")
        families = group.parameter("allowed-host-families")
        if not market().types[name]["DedicatedHostsSupported"] or (families and name.partition(".")[0] not in families):
            raise ApiError("InvalidParameterValue", f"{group.name} does not take {name}.")

    def room(self, data: Params, zone: str) -> tuple[int, ApiError] | None:
        if "HostResourceGroupArn" not in data.get("Placement", {}):
            return None
        message = f"The host resource group has no room for {data['InstanceType']} in {zone}."
        return sum(self._free(data, zone).values()), ApiError("InsufficientHostCapacity", message, 500)

    def place(self, data: Params, zone: str) -> Params:
        """The host's part of the next instance's `Placement`."""
        if "HostResourceGroupArn" not in data.get("Placement", {}):
            return {}
        return {"Tenancy": "host", "HostId": next(id_ for id_, free in self._free(data, zone).items() if free)}

    def _free(self, data: Params, zone: str) -> dict[str, int]:
        name, group = data["InstanceType"], self._group(data["Placement"]["HostResourceGroupArn"])
        slots = max(1, _HOST_VCPUS // market().types[name]["VCpuInfo"]["DefaultVCpus"])
        used = [each.placement.get("HostId") for each in self._instances.live()]
        hosts = (self._hosts[id_] for id_ in sorted(group.host_ids))
        return {
            each.id: slots - used.count(each.id) for each in hosts if (each.instance_type, each.zone) == (name, zone)
        }

    def _allocate(self, params: Params) -> Params:
        if "InstanceType" not in params or "AvailabilityZone" not in params:
            raise ApiError("NotSimulated", "The sandbox's hosts each have an InstanceType and an AvailabilityZone.")
        ids = [new_id("h") for _ in range(params.get("Quantity", 1))]
        self._hosts |= {id_: Host(id_, params["InstanceType"], params["AvailabilityZone"]) for id_ in ids}
        return {"HostIds": ids}

    def _describe(self, params: Params) -> Params:
        if params.get("Filter") or params.get("HostIds"):
            raise ApiError("NotSimulated", "The sandbox lists only all hosts.")

        def render(host: Host) -> Params:
            own = {"HostId": host.id, "AvailabilityZone": host.zone, "State": "available"}
            return own | {"HostProperties": {"InstanceType": host.instance_type}}

        return page([*self._hosts.values()], params, "Hosts", default=500, render=render)

    def _group(self, wanted: str, code: str = "NotFoundException") -> ResourceGroup:
        for each in self._groups:
            if wanted == each.arn or (wanted, ACCOUNT) == (each.name, each.account):
                return each
        raise ApiError(code, f"Cannot find group {wanted}.", 404 if code == "NotFoundException" else 400)

    def _create_group(self, params: Params) -> Params:
        if any((each.name, each.account) == (params["Name"], ACCOUNT) for each in self._groups):
            raise ApiError("BadRequestException", f"The group {params['Name']} already exists.")
        group = ResourceGroup(params["Name"], params.get("Configuration", []))
        if "AWS::EC2::HostManagement" in group.types and group.parameter("auto-allocate-host") != ["false"]:
            raise ApiError("NotSimulated", "The sandbox's groups allocate no hosts; set auto-allocate-host to false.")
        self._groups.append(group)
        return {"Group": {"GroupArn": group.arn, "Name": group.name}}

    def _delete_group(self, params: Params) -> Params:
        self._groups.remove(group := self._group(params.get("Group") or params.get("GroupName", "")))
        return {"Group": {"GroupArn": group.arn, "Name": group.name}}

    def _configuration(self, params: Params) -> Params:
        return {"GroupConfiguration": {"Configuration": self._group(params.get("Group", "")).configuration}}

    def _add_to_group(self, params: Params) -> Params:
        ids = {arn.rpartition("/")[2] for arn in params["ResourceArns"]}
        if not ids <= self._hosts.keys():
            raise ApiError("NotSimulated", "The sandbox's groups hold only dedicated hosts that exist.")
        self._group(params["Group"]).host_ids |= ids
        return {"Succeeded": params["ResourceArns"]}

    def _list_groups(self, params: Params) -> Params:
        found = [each for each in self._groups if each.account == ACCOUNT]
        for entry in params.get("Filters", ()):
            if entry["Name"] != "configuration-type":
                raise ApiError("NotSimulated", "The sandbox filters groups only by configuration-type.")
            found = [each for each in found if each.types & set(entry["Values"])]
        return page(
            found, params, "GroupIdentifiers", default=50, render=lambda g: {"GroupName": g.name, "GroupArn": g.arn}
        )

    def _create_license(self, params: Params) -> Params:
        arn = f"arn:aws:license-manager:{REGION}:{ACCOUNT}:license-configuration:lic-{secrets.token_hex(16)}"
        self._licenses[arn] = {**params, "LicenseConfigurationArn": arn, "Status": "AVAILABLE"}
        return {"LicenseConfigurationArn": arn}

    def _list_licenses(self, params: Params) -> Params:
        if params.get("Filters") or params.get("LicenseConfigurationArns"):
            raise ApiError("NotSimulated", "The sandbox lists only all license configurations.")
        return page([*self._licenses.values()], params, "LicenseConfigurations", default=10, render=dict)
