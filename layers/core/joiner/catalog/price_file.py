"""On-demand prices from a CSV file with the columns `instanceType` and `pricePerHour`."""

import csv
import math
from pathlib import Path


def read_prices(path: Path) -> dict[str, float]:
    """Raises ValueError, naming the file and line, for anything but a list of distinct types with prices."""
    try:
        rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(), restval="", skipinitialspace=True)
        if not {"instanceType", "pricePerHour"} <= set(rows.fieldnames or ()):
            raise ValueError(f"{path}:1: expected the columns instanceType and pricePerHour")
        prices: dict[str, float] = {}
        for row in rows:
            name, where = row["instanceType"].strip(), f"{path}:{rows.line_num}"
            if not name or name in prices:
                raise ValueError(f"{where}: {name} is listed twice" if name else f"{where}: the type is missing")
            prices[name] = _price(row["pricePerHour"], where)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
    if not prices:
        raise ValueError(f"{path}: there are no prices")
    return prices


def _price(text: str, where: str) -> float:
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 < price < math.inf:
        raise ValueError(f"{where}: {text!r} is not a price; write a number above zero, such as 0.096")
    return price
