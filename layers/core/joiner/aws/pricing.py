"""Current Linux prices per hour: on-demand from the Pricing API, spot from EC2."""

import json
from collections import defaultdict
from datetime import datetime

from joiner.aws.client import Aws
from joiner.aws.errors import AwsError, translated

_CURRENCY_BY_PARTITION = {"aws": "USD", "aws-cn": "CNY"}
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# Metal is a product family of its own. Its dedicated price stands in where no shared one is listed: later rows win.
_PRODUCTS = (
    {"productFamily": "Compute Instance", "tenancy": "Shared"},
    {"productFamily": "Compute Instance (bare metal)", "tenancy": "Dedicated"},
    {"productFamily": "Compute Instance (bare metal)", "tenancy": "Shared"},
)


@translated()
def on_demand_prices(aws: Aws) -> dict[str, float]:
    partition = aws.session.get_partition_for_region(aws.region)
    currency = _CURRENCY_BY_PARTITION.get(partition)
    if currency is None:
        raise AwsError("UnsupportedPartition", f"Joiner knows no Pricing endpoint in {partition}")
    prices: dict[str, float] = {}
    for product in _PRODUCTS:
        terms = {"regionCode": aws.region, **_PLAIN_LINUX, **product}
        pages = aws.pricing.get_paginator("get_products").paginate(
            ServiceCode="AmazonEC2",
            Filters=[{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()],
            PaginationConfig={"PageSize": 100},
        )
        for page in pages:
            for entry in page["PriceList"]:
                prices.update(_hourly(entry, currency))
    if not prices:
        raise AwsError("NoPrices", f"the Pricing API lists no instance for {aws.region}")
    return prices


def _hourly(entry: str, currency: str) -> dict[str, float]:
    try:
        product = json.loads(entry)
        name = product["product"]["attributes"]["instanceType"]
        rates = [
            float(dimension["pricePerUnit"][currency])
            for term in product["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise AwsError("MalformedPrice", f"an entry of the price list cannot be read: {error!r}") from error
    # A rate of zero is a placeholder; taken at its word, it would win every plan.
    return {name: max(rates)} if any(rates) else {}


@translated()
def spot_prices(aws: Aws, now: datetime) -> dict[str, dict[str, float]]:
    """By type, then zone."""
    # EC2 also returns the last change before the start time, which is the price in force.
    pages = aws.ec2.get_paginator("describe_spot_price_history").paginate(
        StartTime=now, ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
    )
    changes = [change for page in pages for change in page["SpotPriceHistory"]]
    prices: dict[str, dict[str, float]] = defaultdict(dict)
    for change in sorted(changes, key=lambda change: change["Timestamp"]):
        if (price := float(change["SpotPrice"])) > 0:
            prices[change["InstanceType"]][change["AvailabilityZone"]] = price
    if not prices:
        raise AwsError("NoPrices", f"EC2 lists no spot price for {aws.region}")
    return dict(prices)
