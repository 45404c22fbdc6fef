"""Kinds behind Karpenter's feature gates. Their CRDs let a set of manifests apply whole; Joiner acts on neither."""

from typing import Annotated

from pydantic import Field

from joiner.api.base import Conditioned
from joiner.api.nodepool import NodeRequirement
from joiner.api.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, ResourceList
from joiner.api.requirements import Requirements
from joiner.api.schema import KEYED_BY_TYPE, Conditions, CustomResource, Int32, Int64, Rule, Schema, Spec, excludes

_OWN_RESOURCES = [CPU, MEMORY, EPHEMERAL_STORAGE, PODS]
_EXTENDED_ONLY = Rule(
    f"takes only extended resources, not {', '.join(_OWN_RESOURCES)}",
    f"{_OWN_RESOURCES}.all(name, !(name in self))",
    lambda amounts: amounts.keys().isdisjoint(_OWN_RESOURCES),
)
_NOT_IN_HAS_VALUES = Rule(
    "operator NotIn needs at least one value",
    "self.operator != 'NotIn' || (has(self.values) && self.values.size() > 0)",
    lambda entry: entry["operator"] != "NotIn" or entry.get("values"),
)


class NodeOverlaySpec(Spec):
    requirements: Annotated[
        tuple[Annotated[NodeRequirement, Schema("", _NOT_IN_HAS_VALUES)], ...],
        Schema("The instance types and pools that the overlay is for.", maxItems=100, listType="atomic"),
    ]
    price: Annotated[
        str | None, Schema("A price to take instead of EC2's.", pattern=r"^\d+(\.\d+)?$", hint='a number such as "0.5"')
    ] = None
    price_adjustment: Annotated[
        str | None,
        Schema(
            "A change to EC2's price.",
            pattern=r"^([+-]\d*\.?\d+|\+\d*\.?\d+%|-\d{1,2}(\.\d+)?%|-100%)$",
            hint='a signed amount or percentage, such as "+0.1" or "-20%"',
        ),
    ] = None
    capacity: Annotated[ResourceList, Schema("Extended resources that the nodes will have.", _EXTENDED_ONLY)] = Field(
        default_factory=dict
    )
    weight: Annotated[Int32 | None, Schema("The heavier overlay wins a conflict.", minimum=1, maximum=10000)] = None

    RULES = (excludes("price", "priceAdjustment"),)


class NodeOverlayStatus(Conditioned):
    conditions: Annotated[Conditions, KEYED_BY_TYPE, Schema("Whether the overlay is in effect.")] = ()


class NodeOverlay(CustomResource):
    """Changes the price or capacity of some instance types. Joiner stores it and does not act on it."""

    API_VERSION = "karpenter.sh/v1alpha1"
    KIND = "NodeOverlay"
    PLURAL = "nodeoverlays"

    spec: Annotated[NodeOverlaySpec, Schema("What to change, and where.")]
    status: Annotated[NodeOverlayStatus, Schema("The overlay as it is.")] = Field(default_factory=NodeOverlayStatus)

    @property
    def requirements(self) -> Requirements:
        return Requirements.from_expressions(self.spec.requirements)


class TemplateRef(Spec):
    name: Annotated[str, Schema("The PodTemplate's name.", minLength=1)]


class ScalableRef(Spec):
    api_group: Annotated[str | None, Schema("The workload's API group.")] = None
    kind: Annotated[str, Schema("Its kind.", minLength=1)]
    name: Annotated[str, Schema("Its name.", minLength=1)]


class CapacityBufferSpec(Spec):
    pod_template_ref: Annotated[TemplateRef | None, Schema("The shape of one unit of spare room.")] = None
    scalable_ref: Annotated[ScalableRef | None, Schema("A workload whose pods give that shape.")] = None
    replicas: Annotated[Int32 | None, Schema("How many units to keep.", minimum=0)] = None
    percentage: Annotated[Int32 | None, Schema("How many to keep, as a share of the workload.", minimum=0)] = None
    limits: Annotated[ResourceList, Schema("The most that the units may add up to.")] = Field(default_factory=dict)
    provisioning_strategy: Annotated[str, Schema("How the room is kept.")] = "buffer.x-k8s.io/active-capacity"

    RULES = (
        excludes("podTemplateRef", "scalableRef"),
        Rule(
            "podTemplateRef needs replicas or limits",
            "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",
            lambda spec: "podTemplateRef" not in spec or "replicas" in spec or "limits" in spec,
        ),
    )


class CapacityBufferStatus(Conditioned):
    conditions: Annotated[Conditions, KEYED_BY_TYPE, Schema("Whether the room is being kept.")] = ()
    pod_template_ref: Annotated[TemplateRef | None, Schema("The template in use.")] = None
    pod_template_generation: Annotated[Int64 | None, Schema("That template's generation.")] = None
    provisioning_strategy: Annotated[str | None, Schema("The strategy in use.")] = None
    replicas: Annotated[Int32 | None, Schema("How many units are kept.")] = None


class CapacityBuffer(CustomResource):
    """Asks for spare room ahead of demand. Joiner stores it and does not act on it."""

    API_VERSION = "autoscaling.x-k8s.io/v1beta1"
    KIND = "CapacityBuffer"
    PLURAL = "capacitybuffers"

    spec: Annotated[CapacityBufferSpec, Schema("The room that is wanted.")]
    status: Annotated[CapacityBufferStatus, Schema("The room that is kept.")] = Field(
        default_factory=CapacityBufferStatus
    )
