"""The part of a Deployment that Joiner reads, and what a surge writes down on a pod."""

from typing import Literal

from pydantic import Field

from joiner.api.base import Conditioned, KubeObject, Model, OwnerReference, Time
from joiner.api.records import Record
from joiner.api.requirements import LabelSelector

# A Deployment adds this to the selector of each of its ReplicaSets. Its own selector, and a Service's, lack it.
TEMPLATE_HASH = "pod-template-hash"


class RollingUpdate(Model):
    max_surge: int | str = "25%"


class Strategy(Model):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = Field(default_factory=RollingUpdate)


class DeploymentSpec(Model):
    replicas: int = 1
    selector: LabelSelector = Field(default_factory=LabelSelector)
    strategy: Strategy = Field(default_factory=Strategy)
    min_ready_seconds: int = 0


class Deployment(KubeObject):
    API_VERSION = "apps/v1"
    KIND = "Deployment"
    PLURAL = "deployments"

    spec: DeploymentSpec = Field(default_factory=DeploymentSpec)
    status: Conditioned = Field(default_factory=Conditioned)


class Detached(Record):
    """On a pod that has been taken from its ReplicaSet, with all that is needed to give it back."""

    ANNOTATION = "joiner/detached"

    version: Literal[1] = 1
    since: Time
    deployment: str
    template_hash: str
    replica_set: OwnerReference
