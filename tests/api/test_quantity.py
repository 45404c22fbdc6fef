import random
from fractions import Fraction

import pytest
from kubernetes.utils import parse_quantity as sdk_quantity

from joiner.api.quantity import (
    Parsed,
    fits,
    format_amount,
    largest,
    parse_amount,
    parse_quantity,
    parse_resources,
    subtract,
    total,
)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "2", 2000),
        ("cpu", "0.1", 100),
        ("cpu", "250m", 250),
        ("cpu", "1n", 1),
        ("memory", "1.5Gi", 1_610_612_736),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "1500m", 2),
        ("nvidia.com/gpu", "+1.", 1),
    ],
)
def test_amounts_are_millicores_or_whole_units_rounded_up(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "Gi", ".", "1K", "1gi", "1GB", "1 Gi", "1e", "1e3Mi", "1e999999999", "nan", "٣"])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


def test_quantities_mean_what_they_do_to_the_kubernetes_client():
    chance = random.Random(1)
    for _ in range(2000):
        unit = chance.choice(["", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "e2", "e-3"])
        text = f"{chance.choice(['', '-'])}{chance.randrange(5000)}{chance.choice(['', '.5', '.001'])}{unit}"
        assert parse_quantity(text) == Fraction(sdk_quantity(text)), text


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [("cpu", 2000, "2"), ("cpu", 1930, "1930m"), ("memory", 2**30, "1Gi"), ("memory", 0, "0"), ("pods", 1024, "1024")],
)
def test_amounts_are_written_in_their_usual_unit(resource, amount, text):
    assert format_amount(resource, amount) == text


def test_writing_an_amount_loses_nothing():
    chance = random.Random(2)
    for _ in range(2000):
        resource = chance.choice(["cpu", "memory", "hugepages-2Mi", "pods"])
        amount = chance.randrange(-50, 5000) * chance.choice([1, 1000, 2**10, 2**20, 2**40])
        assert parse_amount(resource, format_amount(resource, amount)) == amount


def test_a_plain_number_is_cores_unless_it_was_parsed_already():
    assert parse_resources({"cpu": 2}) == {"cpu": 2000}
    assert parse_resources(Parsed(cpu=2)) == {"cpu": 2}


def test_resources_combine_name_by_name():
    parts = [{"cpu": 1, "memory": 5}, {"cpu": 3, "pods": 1}]
    assert total(parts) == {"cpu": 4, "memory": 5, "pods": 1}
    assert largest(parts) == {"cpu": 3, "memory": 5, "pods": 1}
    assert subtract(*parts) == {"cpu": -2, "memory": 5}


def test_only_what_is_asked_for_must_fit():
    assert fits({"cpu": 2, "memory": 0}, {"cpu": 2, "memory": -1})
    assert not fits({"cpu": 3}, {"cpu": 2})
    assert not fits({"nvidia.com/gpu": 1}, {"cpu": 2})
