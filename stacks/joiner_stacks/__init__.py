"""Joiner for the AWS CDK. The three names exported here are public; every module beneath is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from joiner_stacks.settings import JoinerSettings

if TYPE_CHECKING:
    from joiner_stacks.construct import Joiner, JoinerStack

__all__ = ["Joiner", "JoinerSettings", "JoinerStack"]


def __getattr__(name: str) -> object:
    # Importing the CDK starts Node and takes seconds, which checking the settings should not need.
    if name in __all__:
        return getattr(import_module("joiner_stacks.construct"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
