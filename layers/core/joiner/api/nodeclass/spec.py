"""What a node class asks for. Fields marked as an `extension` are not in Karpenter's schema."""

from typing import Annotated, Literal

from pydantic import Field

from joiner.api import labels
from joiner.api.base import BUILT_ONCE, Json
from joiner.api.nodeclass.devices import (
    INTERFACE_RULES,
    MAX_INTERFACES,
    ONE_ROOT_VOLUME,
    BlockDeviceMapping,
    ConnectionTracking,
    CpuOptions,
    MetadataOptions,
    NetworkInterface,
    with_addresses,
)
from joiner.api.nodeclass.kubelet import Kubelet
from joiner.api.nodeclass.selectors import (
    FAMILY_BY_ALIAS,
    CapacityReservationTerm,
    Family,
    HostResourceGroupTerm,
    ImageTerm,
    LicenseTerm,
    PlacementGroupTerm,
    SecurityGroupTerm,
    SubnetTerm,
    stands_alone,
)
from joiner.api.schema import NOT_EMPTY, Int32, Rule, Schema, Spec, excludes, one_of

_TERMS = Schema(minItems=1, maxItems=30)

_OWN_TAGS = [labels.CLUSTER_NAME_TAG, labels.NODE_POOL, labels.NODE_CLAIM, labels.NODE_CLASS]
_CLUSTER_TAGS = "kubernetes.io/cluster"
_TAG_RULES = (
    Rule("a tag's key cannot be empty", "!('' in self)", lambda tags: "" not in tags),
    Rule(
        f"Joiner sets these tags itself: {', '.join(_OWN_TAGS)}",
        f"{_OWN_TAGS}.all(key, !(key in self))",
        lambda tags: tags.keys().isdisjoint(_OWN_TAGS),
    ),
    Rule(
        f"Joiner sets the {_CLUSTER_TAGS} tag itself",
        f"self.all(key, !key.startsWith('{_CLUSTER_TAGS}'))",
        lambda tags: not any(key.startswith(_CLUSTER_TAGS) for key in tags),
    ),
)

_ALIAS_ALONE = Rule(
    "an alias must be the only term",
    "self.size() < 2 || self.all(term, !has(term.alias))",
    lambda terms: len(terms) < 2 or not any("alias" in term for term in terms),
)


def _aliases(spec: Json) -> list[str]:
    return [term["alias"] for term in spec["amiSelectorTerms"] if "alias" in term]


def _agrees_on_public_ip(spec: Json) -> bool:
    key = "associatePublicIPAddress"
    return key not in spec or all(
        nic.get(key, spec[key]) == spec[key] for nic in with_addresses(spec.get("networkInterfaces", []))
    )


_NOT_ON_HOSTS = ("placementGroupSelector", "placementGroupSelectorTerms", "capacityReservationSelectorTerms")


class EC2NodeClassSpec(Spec):
    model_config = BUILT_ONCE

    ami_selector_terms: Annotated[
        tuple[ImageTerm, ...], _TERMS, Schema("The images. Each type gets the newest that it can run.", _ALIAS_ALONE)
    ]
    ami_family: Annotated[
        Family | None, Schema("Decides the format of user data and the default disks. An alias implies it.")
    ] = None
    subnet_selector_terms: Annotated[
        tuple[SubnetTerm, ...], _TERMS, Schema("The subnets: those that match any term.", stands_alone("id", "tags"))
    ]
    security_group_selector_terms: Annotated[
        tuple[SecurityGroupTerm, ...],
        _TERMS,
        Schema(
            "The security groups: all that match any term are attached.",
            stands_alone("id", "name", "tags"),
            stands_alone("name", "id", "tags"),
        ),
    ]
    role: Annotated[str | None, Schema("The nodes' IAM role. Joiner makes its instance profile.", NOT_EMPTY)] = None
    instance_profile: Annotated[str | None, Schema("An instance profile of your own, instead of role.", NOT_EMPTY)] = (
        None
    )
    user_data: Annotated[str | None, Schema("Merged with the family's own user data; under Custom, used as is.")] = None
    kubelet: Annotated[Kubelet | None, Schema("Kubelet settings, which also decide what fits on a node.")] = None
    tags: Annotated[dict[str, str], Schema("Tags for instances and what is created with them.", *_TAG_RULES)] = Field(
        default_factory=dict
    )
    block_device_mappings: Annotated[
        tuple[BlockDeviceMapping, ...], Schema("Disks, which replace all the family's.", ONE_ROOT_VOLUME, maxItems=50)
    ] = ()
    instance_store_policy: Annotated[
        Literal["RAID0"] | None, Schema("RAID0 puts ephemeral storage on the instance's local disks.")
    ] = None
    metadata_options: Annotated[MetadataOptions, Schema("Access to the instance metadata service.")] = Field(
        default_factory=MetadataOptions
    )
    detailed_monitoring: Annotated[bool | None, Schema("Whether EC2 reports metrics every minute.")] = None
    cpu_options: Annotated[CpuOptions | None, Schema("Processor features.")] = None
    context: Annotated[str | None, Schema("Passed to EC2 Fleet as its reserved Context field.")] = None

    associate_public_ip_address: Annotated[
        bool | None, Schema("Whether instances get a public IPv4 address. Unset: as the subnet says.")
    ] = Field(None, alias="associatePublicIPAddress")
    ip_prefix_count: Annotated[Int32 | None, Schema("IP prefixes for the primary interface.", minimum=0)] = None
    connection_tracking: Annotated[ConnectionTracking | None, Schema("When idle connections are forgotten.")] = None
    network_interfaces: Annotated[
        tuple[NetworkInterface, ...],
        Schema("The interfaces that an instance starts with.", *INTERFACE_RULES, maxItems=MAX_INTERFACES),
    ] = ()

    capacity_reservation_selector_terms: Annotated[
        tuple[CapacityReservationTerm, ...],
        _TERMS,
        Schema("Capacity reservations to use.", stands_alone("id", "instanceMatchCriteria", "ownerID", "tags")),
    ] = ()
    placement_group_selector: Annotated[PlacementGroupTerm | None, Schema("The placement group.")] = None
    placement_group_selector_terms: Annotated[
        tuple[PlacementGroupTerm, ...], _TERMS, Schema("The placement group, as terms that find one.", extension=True)
    ] = ()
    license_selector: Annotated[LicenseTerm | None, Schema("Licence configurations to attach.", extension=True)] = None
    license_selector_terms: Annotated[
        tuple[LicenseTerm, ...], _TERMS, Schema("Licence configurations to attach, as terms.", extension=True)
    ] = ()
    host_resource_group: Annotated[
        HostResourceGroupTerm | None, Schema("The group of dedicated hosts to launch on, on demand.", extension=True)
    ] = None
    host_resource_group_selector_terms: Annotated[
        tuple[HostResourceGroupTerm, ...], _TERMS, Schema("The group of hosts, as terms that find one.", extension=True)
    ] = ()

    RULES = (
        one_of("role", "instanceProfile"),
        Rule(
            "is required unless amiSelectorTerms has an alias",
            "has(self.amiFamily) || self.amiSelectorTerms.exists(term, has(term.alias))",
            lambda spec: "amiFamily" in spec or _aliases(spec),
            field="amiFamily",
        ),
        Rule(
            "must be the alias's family or Custom, or be left out",
            "!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(term,"
            " !has(term.alias) || term.alias.find('^[^@]+') == self.amiFamily.lowerAscii())",
            lambda spec: all(
                spec.get("amiFamily") in (None, "Custom", FAMILY_BY_ALIAS[alias.partition("@")[0]])
                for alias in _aliases(spec)
            ),
            field="amiFamily",
        ),
        Rule(
            "contradicts associatePublicIPAddress in networkInterfaces",
            "!has(self.associatePublicIPAddress) || !has(self.networkInterfaces) || self.networkInterfaces.all(nic,"
            " nic.interfaceType != 'interface' || !has(nic.associatePublicIPAddress)"
            " || nic.associatePublicIPAddress == self.associatePublicIPAddress)",
            _agrees_on_public_ip,
            field="associatePublicIPAddress",
        ),
        Rule(
            "cannot be true with several IP interfaces, because EC2 refuses that",
            None,
            lambda spec: (
                not spec.get("associatePublicIPAddress") or len(with_addresses(spec.get("networkInterfaces", []))) < 2
            ),
            field="associatePublicIPAddress",
        ),
        excludes("placementGroupSelector", "placementGroupSelectorTerms"),
        excludes("licenseSelector", "licenseSelectorTerms"),
        excludes("hostResourceGroup", "hostResourceGroupSelectorTerms"),
        excludes("hostResourceGroup", *_NOT_ON_HOSTS),
        excludes("hostResourceGroupSelectorTerms", *_NOT_ON_HOSTS),
    )

    @property
    def placement_group_terms(self) -> tuple[PlacementGroupTerm, ...]:
        return (
            (self.placement_group_selector,) if self.placement_group_selector else self.placement_group_selector_terms
        )

    @property
    def license_terms(self) -> tuple[LicenseTerm, ...]:
        return (self.license_selector,) if self.license_selector else self.license_selector_terms

    @property
    def host_resource_group_terms(self) -> tuple[HostResourceGroupTerm, ...]:
        return (self.host_resource_group,) if self.host_resource_group else self.host_resource_group_selector_terms

    @property
    def interfaces(self) -> tuple[NetworkInterface, ...]:
        """`network_interfaces`, each with its device index."""
        return tuple(
            nic.model_copy(update={"device_index": position}) if nic.device_index is None else nic
            for position, nic in enumerate(self.network_interfaces)
        )
