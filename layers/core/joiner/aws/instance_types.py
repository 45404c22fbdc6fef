"""Which instance types a region has, and where."""

from collections import defaultdict

from joiner.aws.client import Aws
from joiner.aws.errors import AwsError, translated
from joiner.catalog.facts import Facts, facts_from
from joiner.catalog.snapshot import Catalog


def describe_region(aws: Aws) -> Catalog:
    """The types that are offered in some zone and can be Kubernetes nodes, without prices."""
    facts, zones = _types(aws), _zones(aws)
    names = sorted(facts.keys() & zones.keys())
    if not names:
        raise AwsError("NoInstanceTypes", f"EC2 offers no instance type in {aws.region}")
    return Catalog(aws.region, {name: facts[name] for name in names}, {name: zones[name] for name in names}, {})


@translated()
def _types(aws: Aws) -> dict[str, Facts]:
    pages = aws.ec2.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 100})
    described = (facts_from(entry) for page in pages for entry in page["InstanceTypes"])
    return {facts.name: facts for facts in described if facts.arch}


@translated()
def _zones(aws: Aws) -> dict[str, list[str]]:
    pages = aws.ec2.get_paginator("describe_instance_type_offerings").paginate(
        LocationType="availability-zone", PaginationConfig={"PageSize": 1000}
    )
    zones: dict[str, set[str]] = defaultdict(set)
    for page in pages:
        for offering in page["InstanceTypeOfferings"]:
            zones[offering["InstanceType"]].add(offering["Location"])
    return {name: sorted(found) for name, found in zones.items()}
