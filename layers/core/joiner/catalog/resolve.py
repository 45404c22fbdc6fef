"""From a catalogue and a node class to the instance types that the class can launch, with their labels."""

import re
from collections import Counter, deque
from collections.abc import Collection, Mapping

from joiner.api import labels
from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodeclass.spec import EC2NodeClassSpec
from joiner.api.requirements import Requirement, Requirements
from joiner.catalog.catalog import Catalog
from joiner.catalog.facts import Facts, network
from joiner.catalog.families import Family
from joiner.catalog.offerings import ClassOfferings, with_unavailable
from joiner.catalog.resources import EFA, Sizing
from joiner.catalog.types import InstanceType, OfferingKey

_NVIDIA, _AMD = (Requirement.of(labels.GPU_MANUFACTURER, "In", [name]) for name in ("nvidia", "amd"))
# The keys, and the types whose nodes may get them.
_FOLLOWING = (
    (r"nvidia\.com/gpu\.(present|deploy\..+)", _NVIDIA),
    (r"feature\.node\.kubernetes\.io/pci-(\w+_)?10de\.present", _NVIDIA),
    (r"feature\.node\.kubernetes\.io/amd-gpu", _AMD),
)
# The terabytes in a name such as u-6tb1 are not its generation.
_CATEGORY_AND_GENERATION = re.compile(r"([a-z]+)(?:-\d+tb)?(\d+)")
# The types of the latest few classes, with the catalogue and all else that they came from. Classes often differ only
# in role, tags or security groups, and the scheduler indexes the same objects once.
_resolved: deque[tuple[Catalog, object, list[InstanceType]]] = deque(maxlen=8)


def with_device_labels(terms: tuple[Requirements, ...], decided: Collection[str]) -> tuple[Requirements, ...]:
    """Where a DaemonSet may come to run. The labels in `decided` are the pool's own, and so are known beforehand.

    Not for pods: a label that fails to come costs a DaemonSet's room here, and would cost a pod a whole node.
    """
    by_type = (Requirements(each if each.key in decided else _of_type(each) for each in term) for term in terms)
    return tuple(dict.fromkeys((*terms, *by_type)))


def _of_type(requirement: Requirement) -> Requirement:
    having = (types for keys, types in _FOLLOWING if re.fullmatch(keys, requirement.key))
    return next(having, requirement) if requirement.allows("true") else requirement


def efa_only_count(spec: EC2NodeClassSpec) -> int:
    return sum(each.interface_type == "efa-only" for each in spec.network_interfaces)


def can_run(spec: EC2NodeClassSpec, facts: Facts) -> bool:
    if (spec.connection_tracking or spec.ip_prefix_count) and facts.hypervisor == "xen":
        return False
    # A prefix takes the place of one secondary address.
    if spec.ip_prefix_count and spec.ip_prefix_count >= facts.ipv4_per_interface:
        return False
    nested = spec.cpu_options and spec.cpu_options.nested_virtualization == "enabled"
    if nested and "nested-virtualization" not in facts.cpu_features:
        return False
    return not spec.network_interfaces or _takes_interfaces(spec, facts)


def _takes_interfaces(spec: EC2NodeClassSpec, facts: Facts) -> bool:
    cards, interfaces = facts.card_interfaces, spec.network_interfaces
    wanted = Counter(each.network_card_index for each in interfaces)
    return (
        all(card < len(cards) and count <= cards[card] for card, count in wanted.items())
        and efa_only_count(spec) <= facts.efa_interfaces
        and all((each.ipv6_address_count or 0) <= facts.ipv6_per_interface for each in interfaces)
    )


def efa_cards(facts: Facts) -> tuple[int, ...]:
    """The network cards that take an EFA."""
    # On types such as p6-b300, the first card is for IP traffic only and each of the others takes one.
    first = 1 if 1 < facts.efa_interfaces == len(facts.card_interfaces) - 1 else 0
    return tuple(range(len(facts.card_interfaces)))[first : first + facts.efa_interfaces]


def type_labels(facts: Facts, family: Family) -> dict[str, str]:
    instance_family, _, size = facts.name.partition(".")
    found = {
        labels.INSTANCE_TYPE: facts.name,
        labels.ARCH: facts.arch,
        labels.OS: family.os,
        labels.INSTANCE_FAMILY: instance_family,
        labels.INSTANCE_SIZE: size,
        labels.INSTANCE_FLEX: "true" if "-flex" in instance_family else "false",
        labels.INSTANCE_CPU: str(facts.vcpus),
        labels.INSTANCE_MEMORY: str(facts.memory_mib),
        # As in Karpenter, these two are present where EC2 gives no value: zero on old types, and empty on metal.
        labels.INSTANCE_CLOCK_SPEED: str(facts.clock_mhz),
        labels.INSTANCE_HYPERVISOR: facts.hypervisor,
        labels.INSTANCE_ENCRYPTION: "true" if facts.encrypts_in_transit else "false",
        labels.NITRO_SANDBOX: "true" if facts.enclaves else "false",
    }
    if match := _CATEGORY_AND_GENERATION.match(instance_family):
        found[labels.INSTANCE_CATEGORY], found[labels.INSTANCE_GENERATION] = match.groups()
    where_known = (
        (labels.WINDOWS_BUILD, family.windows_build),
        (labels.INSTANCE_CPU_MANUFACTURER, facts.cpu_manufacturer),
        (labels.INSTANCE_LOCAL_NVME, facts.store_gb if facts.store_nvme else 0),
        (labels.INSTANCE_EBS_BANDWIDTH, facts.ebs_mbps),
        (labels.INSTANCE_NETWORK_BANDWIDTH, network(facts.name).bandwidth_mbps),
    )
    found.update((key, str(value)) for key, value in where_known if value)
    if facts.gpu_name:
        found[labels.GPU_NAME] = facts.gpu_name
        found[labels.GPU_MANUFACTURER] = facts.gpu_manufacturer
        found[labels.GPU_COUNT] = str(facts.gpu_count)
        found[labels.GPU_MEMORY] = str(facts.gpu_memory_mib)
    if facts.accelerator_name:
        found[labels.ACCELERATOR_NAME] = facts.accelerator_name
        found[labels.ACCELERATOR_MANUFACTURER] = facts.accelerator_manufacturer
        found[labels.ACCELERATOR_COUNT] = str(facts.accelerator_count)
    return found


def instance_types(
    catalog: Catalog,
    node_class: EC2NodeClass,
    *,
    zones: Mapping[str, str] | None = None,
    unavailable: Collection[OfferingKey] = (),
    vm_memory_overhead: float = 0.075,
    reserved_enis: int = 0,
    dedicated: bool = False,
    ipv6: bool = False,
) -> list[InstanceType]:
    """The types, by name, that the class's family and images can run and that are sold in one of `zones`.

    `zones` maps names to ids. It defaults to the zones of the class's subnets or, for a class that has not been
    resolved, to those of the catalogue, without ids: they differ from account to account.
    `dedicated` adds offerings of that tenancy; see `offerings.asks_for_dedicated`.
    """
    if zones is None:
        zones = subnet_zones(node_class) or dict.fromkeys(catalog.zone_names, "")
    sizing = Sizing.of(node_class, vm_memory_overhead, reserved_enis)
    family = sizing.family
    images = {Requirements.from_expressions(image.requirements) for image in node_class.status.amis}
    offered = ClassOfferings(catalog, node_class, zones, dedicated=dedicated)
    disks, interfaces = _ebs_disks(node_class, family), max(1, len(node_class.spec.network_interfaces))
    spec = node_class.spec
    needs = spec.connection_tracking, spec.ip_prefix_count, spec.cpu_options, spec.network_interfaces
    inputs = sizing, images, offered.inputs, disks, needs, ipv6
    for known_catalog, known_inputs, types in tuple(_resolved):
        if known_catalog is catalog and known_inputs == inputs:
            return with_unavailable(types, unavailable)
    found = []
    for name, facts in sorted(catalog.facts.items()):
        own = type_labels(facts, family)
        if (
            facts.arch not in family.architectures
            or own[labels.INSTANCE_FAMILY] in family.unsupported_instance_families
        ):
            continue
        # In an IPv6 cluster pods get their addresses from prefixes, which Xen types cannot hold.
        if ipv6 and facts.hypervisor == "xen":
            continue
        if images and not any(image.matches(own) for image in images):
            continue
        if can_run(node_class.spec, facts) and (offerings := offered.offerings(facts)):
            capacity = sizing.capacity(facts)
            if configured := efa_only_count(node_class.spec):
                capacity[EFA] = configured
            allocatable = sizing.allocatable(facts, capacity)
            found.append(InstanceType(name, own, capacity, allocatable, offerings, facts, disks, interfaces))
    _resolved.append((catalog, inputs, found))
    return with_unavailable(found, unavailable)


def _ebs_disks(node_class: EC2NodeClass, family: Family) -> int:
    """The image's own disks are attached even where the class's mappings leave them out."""
    mapped = {each.device_name for each in node_class.spec.block_device_mappings}
    return max(1, len(mapped | {each.device_name for each in family.disks}))


def subnet_zones(node_class: EC2NodeClass) -> dict[str, str]:
    return {subnet.zone: subnet.zone_id or "" for subnet in node_class.status.subnets}
