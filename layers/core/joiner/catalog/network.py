"""Network figures that DescribeInstanceTypes lacks.

They are from the instance type reference of aws/karpenter-provider-aws v1.14 (Apache-2.0, Amazon.com, Inc.).
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Network(NamedTuple):
    """Zero where the figure is not known."""

    bandwidth_mbps: int = 0
    pod_enis: int = 0


_UNKNOWN = Network()


def network(instance_type: str) -> Network:
    return _table().get(instance_type, _UNKNOWN)


@cache
def _table() -> dict[str, Network]:
    _, *rows = csv.reader((Path(__file__).parent / "data" / "network.csv").read_text().splitlines())
    return {name: Network(int(mbps or 0), int(enis or 0)) for name, mbps, enis in rows}
