"""What is for sale: the bundled catalogue's types and on-demand prices, moto's descriptions, made-up spot prices."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

from joiner.catalog.catalog import bundled
from joiner_sandbox.aws.calls import REGION, Actions, ApiError, Params, page
from joiner_sandbox.aws.ec2.filters import select

# The ids are those that moto gives to subnets in these zones.
ZONE_IDS = {"us-east-1a": "use1-az6", "us-east-1b": "use1-az1", "us-east-1c": "use1-az2"}
WINDOWS_PER_VCPU = 0.046

_SPOT_CHANGED_AT = datetime(2026, 1, 15, tzinfo=UTC)
_LOCATIONS = {"region": [REGION], "availability-zone": list(ZONE_IDS), "availability-zone-id": list(ZONE_IDS.values())}
_TYPE_FILTERS: dict[str, Callable[[Params], Any]] = {
    "bare-metal": lambda info: info["BareMetal"],
    "instance-type": lambda info: info["InstanceType"],
    "processor-info.supported-architecture": lambda info: info["ProcessorInfo"]["SupportedArchitectures"],
    "supported-usage-class": lambda info: info["SupportedUsageClasses"],
    "supported-virtualization-type": lambda info: info["SupportedVirtualizationTypes"],
}


@dataclass(frozen=True)
class Market:
    """Every type is offered in every zone. `types` holds what DescribeInstanceTypes says of each."""

    types: Mapping[str, Params]
    on_demand: Mapping[str, float]

    def price(self, instance_type: str, zone: str, capacity_type: str) -> float | None:
        """Per hour, for Linux. None where the type is not sold that way."""
        info = self.types.get(instance_type)
        if info is None or zone not in ZONE_IDS or capacity_type not in info["SupportedUsageClasses"]:
            return None
        if capacity_type != "spot":
            return self.on_demand[instance_type]
        # 30% to 50% of on-demand, fixed for a family and zone: runs repeat, and a larger size never costs less.
        family = instance_type.partition(".")[0]
        percent = 30 + zlib.crc32(f"{family}/{zone}".encode()) % 21
        return round(self.on_demand[instance_type] * percent / 100, 6)


@cache
def market() -> Market:
    # Imported here, because it loads all of moto's EC2, and many users of this module want only the zones.
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    prices = bundled().on_demand
    return Market({name: INSTANCE_TYPES[name] for name in sorted(prices)}, prices)


def _describe_types(params: Params) -> Params:
    types = market().types
    names = params.get("InstanceTypes") or types
    if unknown := [name for name in names if name not in types]:
        raise ApiError("InvalidInstanceType", f"The following supplied instance types do not exist: {unknown}")
    found = select((types[name] for name in names), params, _TYPE_FILTERS)
    return page(found, params, "InstanceTypes", default=100, render=lambda info: info)


def _describe_offerings(params: Params) -> Params:
    kind = params.get("LocationType", "region")
    if kind not in _LOCATIONS:
        raise ApiError("InvalidParameterValue", f"'{kind}' is not a type of location.")
    offerings = ((name, location) for name in market().types for location in _LOCATIONS[kind])
    found = select(offerings, params, {"instance-type": lambda each: each[0], "location": lambda each: each[1]})

    def render(offering: tuple[str, str]) -> Params:
        return {"InstanceType": offering[0], "LocationType": kind, "Location": offering[1]}

    return page(found, params, "InstanceTypeOfferings", default=1000, render=render)


def _describe_spot_prices(params: Params) -> Params:
    """Prices never change, so the one in force is the whole history. Windows is listed so that a caller must filter."""
    rows = [
        (name, zone, product, price + per_vcpu * market().types[name]["VCpuInfo"]["DefaultVCpus"])
        for product, per_vcpu in (("Linux/UNIX", 0), ("Windows", WINDOWS_PER_VCPU))
        if product in params.get("ProductDescriptions", [product])
        for name in params.get("InstanceTypes") or market().types
        for zone in ([params["AvailabilityZone"]] if "AvailabilityZone" in params else ZONE_IDS)
        if (price := market().price(name, zone, "spot")) is not None
    ]
    found = select(rows, params, {"instance-type": lambda row: row[0], "availability-zone": lambda row: row[1]})

    def render(row: tuple[str, str, str, float]) -> Params:
        name, zone, product, price = row
        return {
            "InstanceType": name,
            "AvailabilityZone": zone,
            "AvailabilityZoneId": ZONE_IDS[zone],
            "ProductDescription": product,
            "SpotPrice": f"{price:.6f}",
            "Timestamp": _SPOT_CHANGED_AT,
        }

    return page(found, params, "SpotPriceHistory", default=1000, render=render)


def _describe_zones(params: Params) -> Params:
    zones = [
        {
            "ZoneName": zone,
            "ZoneId": zone_id,
            "ZoneType": "availability-zone",
            "RegionName": REGION,
            "State": "available",
        }
        for zone, zone_id in ZONE_IDS.items()
        if zone in params.get("ZoneNames", [zone]) and zone_id in params.get("ZoneIds", [zone_id])
    ]
    fields: dict[str, Callable[[Params], Any]] = {
        "state": lambda zone: zone["State"],
        "zone-id": lambda zone: zone["ZoneId"],
        "zone-name": lambda zone: zone["ZoneName"],
        "zone-type": lambda zone: zone["ZoneType"],
    }
    return {"AvailabilityZones": select(zones, params, fields)}


ACTIONS: Actions = {
    "DescribeAvailabilityZones": _describe_zones,
    "DescribeInstanceTypeOfferings": _describe_offerings,
    "DescribeInstanceTypes": _describe_types,
    "DescribeSpotPriceHistory": _describe_spot_prices,
}
