"""Namespaces, and the defaults that they put on pods."""

from pydantic import Field

from joiner.api.base import KubeObject, Model
from joiner.api.quantity import ResourceList


class Namespace(KubeObject):
    API_VERSION = "v1"
    KIND = "Namespace"
    PLURAL = "namespaces"


class LimitRangeItem(Model):
    type: str
    default: ResourceList = Field(default_factory=dict)
    default_request: ResourceList = Field(default_factory=dict)
    min: ResourceList = Field(default_factory=dict)
    max: ResourceList = Field(default_factory=dict)


class LimitRangeSpec(Model):
    # The API server writes an empty list as null.
    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(KubeObject):
    API_VERSION = "v1"
    KIND = "LimitRange"
    PLURAL = "limitranges"

    spec: LimitRangeSpec = Field(default_factory=LimitRangeSpec)
