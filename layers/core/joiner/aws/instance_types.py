"""Which instance types a region has, and where."""

from collections import defaultdict

from joiner.aws.client import Aws
from joiner.aws.errors import translated
from joiner.catalog.facts import Facts, facts_from


@translated()
def describe_types(aws: Aws) -> dict[str, Facts]:
    """The types that can be Kubernetes nodes."""
    pages = aws.ec2.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 100})
    described = (facts_from(entry) for page in pages for entry in page["InstanceTypes"])
    return {facts.name: facts for facts in described if facts.arch}


@translated()
def offered_zones(aws: Aws) -> dict[str, list[str]]:
    pages = aws.ec2.get_paginator("describe_instance_type_offerings").paginate(
        LocationType="availability-zone", PaginationConfig={"PageSize": 1000}
    )
    zones: dict[str, set[str]] = defaultdict(set)
    for page in pages:
        for offering in page["InstanceTypeOfferings"]:
            zones[offering["InstanceType"]].add(offering["Location"])
    return {name: sorted(found) for name, found in zones.items()}
