"""Chooses the parser for an instance's user data. Each family is a module with `recognises` and `parse`."""

from joiner_sandbox.nodes import al2023
from joiner_sandbox.nodes.bootstrap import BootFailure, Bootstrap

_FAMILIES = [al2023]


def read_user_data(user_data: str) -> Bootstrap:
    for family in _FAMILIES:
        if family.recognises(user_data):
            bootstrap: Bootstrap = family.parse(user_data)
            return bootstrap
    raise BootFailure("the sandbox cannot read this user data: it boots only AL2023")
