"""NodeClaim: one instance, from the decision to launch it until it is gone, and what is written down when it must go.

A claim that could not be read would hide its instance, so whatever the API server admits must parse.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from joiner.api import labels
from joiner.api.base import Condition, Conditioned, KubeObject, Model, Time, TimeIfReadable
from joiner.api.duration import parse_duration
from joiner.api.nodepool import NodeSpec
from joiner.api.quantity import Parsed, ResourceList, parse_amount
from joiner.api.records import Record
from joiner.api.requirements import Requirements
from joiner.api.schema import KEYED_BY_TYPE, ClaimConditionSchema, CustomResource, Rule, Schema, Spec


def _readable_amounts(written: object) -> object:
    if isinstance(written, Parsed) or not isinstance(written, Mapping):
        return written
    amounts = Parsed()
    for name, text in written.items():
        try:
            amounts[name] = parse_amount(name, str(text))
        except ValueError:
            # The CRD's pattern admits a few things that are not quantities, such as 1e1.5.
            continue
    return amounts


_Amounts = Annotated[ResourceList, BeforeValidator(_readable_amounts)]


class ClaimResources(Spec):
    requests: Annotated[_Amounts, Schema("What the pods planned onto the node need, with its DaemonSets.")] = Field(
        default_factory=dict
    )


class NodeClaimSpec(NodeSpec):
    resources: Annotated[ClaimResources, Schema("The least that the node must offer.")] = Field(
        default_factory=ClaimResources
    )

    RULES = (Rule("a claim's spec cannot be changed; delete the claim instead", "self == oldSelf", None),)


class NodeClaimStatus(Conditioned):
    conditions: Annotated[
        tuple[Annotated[Condition, Schema(like=ClaimConditionSchema)], ...],
        KEYED_BY_TYPE,
        Schema("How far the claim has come."),
    ] = ()
    provider_id: Annotated[str | None, Schema("The instance, as aws:///zone/id.")] = Field(None, alias="providerID")
    image_id: Annotated[str | None, Schema("The AMI that the instance runs.")] = Field(None, alias="imageID")
    node_name: Annotated[str | None, Schema("The node, once it has registered.")] = None
    capacity: Annotated[_Amounts, Schema("The node's expected capacity.")] = Field(default_factory=dict)
    allocatable: Annotated[_Amounts, Schema("The part of it that pods can use.")] = Field(default_factory=dict)
    last_pod_event_time: Annotated[TimeIfReadable, Schema("When a pod last came or went.")] = None


class NodeClaim(CustomResource):
    """Stands for one instance and its node. Deleting it drains the node and terminates the instance."""

    API_VERSION = "karpenter.sh/v1"
    KIND = "NodeClaim"
    PLURAL = "nodeclaims"

    spec: Annotated[NodeClaimSpec, Schema("The node that was asked for.")]
    status: Annotated[NodeClaimStatus, Schema("The node that was launched.")] = Field(default_factory=NodeClaimStatus)

    @property
    def node_class_name(self) -> str:
        return self.spec.node_class_ref.name

    @property
    def pool_name(self) -> str | None:
        """None for a claim that was made without a pool."""
        return self.metadata.labels.get(labels.NODE_POOL)

    @property
    def instance_id(self) -> str | None:
        return (self.status.provider_id or "").rpartition("/")[2] or None

    @property
    def requirements(self) -> Requirements:
        return Requirements.from_expressions(self.spec.requirements)


class AnyClaimStatus(Model):
    provider_id: str | None = Field(None, alias="providerID")


class AnyClaim(KubeObject):
    API_VERSION = NodeClaim.API_VERSION
    KIND = NodeClaim.KIND
    PLURAL = NodeClaim.PLURAL

    status: AnyClaimStatus = Field(default_factory=AnyClaimStatus)

    @property
    def instance_ids(self) -> set[str]:
        """The label is written a moment before the status, and survives a restore that drops the status."""
        return {(self.status.provider_id or "").rpartition("/")[2], self.labels.get(labels.INSTANCE_ID, "")} - {""}


class Interruption(Record):
    """On a deleted claim whose machine will stop serving, whether or not its drain has ended."""

    ANNOTATION = "joiner/interruption"

    version: Literal[1] = 1
    reason: str
    deadline: Time
    # Whether the machine is sure to be gone at the deadline. Maintenance may be put off, and a failed check may pass.
    final: bool = False

    def outranks(self, other: "Interruption") -> bool:
        return (not self.final, self.deadline) < (not other.final, other.deadline)


class Orphaned(Record):
    """On a node that is being drained without a claim."""

    ANNOTATION = "joiner/orphaned"

    version: Literal[1] = 1
    closed: Time
    awaiting_volumes: Time | None = None


def stamped_termination(claim: NodeClaim) -> datetime | None:
    """The time in Karpenter's annotation, if there is one that can be read."""
    try:
        moment = datetime.fromisoformat(claim.annotations.get(labels.TERMINATION_TIMESTAMP, ""))
    except ValueError:
        return None
    return moment if moment.tzinfo else None


def termination_time(claim: NodeClaim) -> datetime | None:
    """When a deleted claim's instance is terminated, whatever still runs on it."""
    deleted, written = claim.metadata.deletion_timestamp, claim.spec.termination_grace_period
    if deleted is None:
        return None
    if stamped := stamped_termination(claim):
        return stamped
    grace = parse_duration(written) if written else None
    return None if grace is None else deleted + grace
