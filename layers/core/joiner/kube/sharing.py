"""Lets parsed objects share their parts. The models are frozen, so only the memory shows it."""

from functools import cache, lru_cache
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import UNSET

from joiner.api.base import Model

M = TypeVar("M", bound=Model)


@cache
def unparsed(annotation: Any) -> Any:
    """A type for msgspec with a model's fields and no others, whose values stay as the bytes that were sent."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        own: dict[str, Any] = annotation.model_fields
        fields = [(name, unparsed(each.annotation), UNSET) for name, each in own.items()]
        aliases = {name: each.alias or name for name, each in own.items()}
        return msgspec.defstruct(annotation.__name__, fields, rename=aliases, gc=False)
    if (arguments := get_args(annotation)) and (inner := unparsed(arguments[0])) is not msgspec.Raw:
        if get_origin(annotation) is tuple:
            return list[inner]  # type: ignore[valid-type]
        if arguments[1:] == (type(None),):
            return inner | None
    return msgspec.Raw


def copy_with(model: M, changes: dict[str, Any], given: set[str] | None = None) -> M:
    """Unlike `model_copy`, it shares the set of the fields that were given, and checks nothing."""
    new, put = object.__new__(type(model)), object.__setattr__
    put(new, "__dict__", model.__dict__ | changes)
    put(new, "__pydantic_fields_set__", model.__pydantic_fields_set__ if given is None else given)
    put(new, "__pydantic_extra__", None)
    put(new, "__pydantic_private__", None)
    return new


def share_field_names(model: Model) -> None:
    """Each model has a set of the fields that it was given. Those are two fifths of a node's or a claim's memory."""
    object.__setattr__(model, "__pydantic_fields_set__", shared_set(frozenset(model.__pydantic_fields_set__)))
    for value in vars(model).values():
        held = value if type(value) is tuple else (value,)
        kind: type = type(held[0]) if held else tuple
        for each in held if _is_model(kind) else ():
            share_field_names(each)


@cache
def _is_model(kind: type) -> bool:
    return issubclass(kind, Model)


@lru_cache(maxsize=1024)
def shared_set(names: frozenset[str]) -> set[str]:
    return set(names)
