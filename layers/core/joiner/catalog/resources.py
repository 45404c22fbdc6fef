"""A node's capacity, and what kubelet leaves of it for pods."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from joiner.api.nodeclass import EC2NodeClass
from joiner.api.quantity import CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, PODS, Resources, parse_amount
from joiner.catalog.facts import Facts
from joiner.catalog.families import Family, family_of
from joiner.catalog.network import network

EFA = "vpc.amazonaws.com/efa"
POD_ENI = "vpc.amazonaws.com/pod-eni"
PRIVATE_IPV4 = "vpc.amazonaws.com/PrivateIPv4Address"
NEURON = "aws.amazon.com/neuron"
NEURON_CORE = "aws.amazon.com/neuroncore"
GPUS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}

_GRAVITON_RESERVED_MIB = 64
_ASSUMED_DISK = 20 * GIB
# Millicores from and to, and the parts per 10,000 of them that are reserved.
_CPU_BANDS = ((0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, 10**9, 25))
# EC2 now splits these types' interfaces over two cards. Karpenter v1.14 counts them all, and so may an image that is
# as old, so memory is reserved for that many pods.
_RESERVED_POD_SLOTS = {"i7ie.48xlarge": 737, "i7ie.metal-48xl": 737, "i8ge.48xlarge": 1178, "i8ge.metal-48xl": 1178}
_EVICTION_DEFAULTS = {MEMORY: ("memory.available", "100Mi"), EPHEMERAL_STORAGE: ("nodefs.available", "10%")}


@dataclass(frozen=True, slots=True)
class Sizing:
    """What a node class and the operator's settings change about resources, worked out once for all types."""

    family: Family
    vm_memory_overhead: float
    reserved_enis: int
    max_pods: int | None
    pods_per_core: int | None
    kube_reserved: Resources
    system_reserved: Resources
    # An amount, or a share of capacity.
    eviction: dict[str, int | Fraction]
    disk_bytes: int
    uses_instance_store: bool

    @classmethod
    def of(cls, node_class: EC2NodeClass, vm_memory_overhead: float, reserved_enis: int) -> Self:
        spec, family = node_class.spec, family_of(node_class)
        kubelet = spec.kubelet
        hard = kubelet.eviction_hard if kubelet else {}
        efa_only = sum(
            not each.network_card_index and each.interface_type == "efa-only" for each in spec.network_interfaces
        )
        return cls(
            family=family,
            vm_memory_overhead=vm_memory_overhead,
            reserved_enis=reserved_enis + efa_only,
            max_pods=kubelet.max_pods if kubelet and kubelet.max_pods is not None else family.max_pods,
            pods_per_core=kubelet.pods_per_core if kubelet and family.honours_pods_per_core else None,
            kube_reserved=_amounts(kubelet.kube_reserved) if kubelet else {},
            system_reserved=_amounts(kubelet.system_reserved) if kubelet else {},
            eviction={
                name: _threshold(name, hard.get(signal) or default)
                for name, (signal, default) in _EVICTION_DEFAULTS.items()
            },
            disk_bytes=_disk_bytes(node_class, family),
            uses_instance_store=spec.instance_store_policy == "RAID0" and family.mounts_instance_store,
        )

    def capacity(self, facts: Facts) -> Resources:
        mib = facts.memory_mib - (_GRAVITON_RESERVED_MIB if facts.arch == "arm64" else 0)
        store_bytes = facts.store_gb * 10**9 if self.uses_instance_store else 0
        found = {
            CPU: facts.vcpus * 1000,
            MEMORY: (mib - math.ceil(mib * self.vm_memory_overhead)) * MIB,
            EPHEMERAL_STORAGE: store_bytes or self.disk_bytes,
            PODS: self._pods(facts),
        }
        if facts.gpu_count and facts.gpu_manufacturer in GPUS:
            found[GPUS[facts.gpu_manufacturer]] = facts.gpu_count
        if facts.neuron_cores:
            found[NEURON], found[NEURON_CORE] = facts.accelerator_count, facts.neuron_cores
        if facts.efa_interfaces:
            found[EFA] = facts.efa_interfaces
        if pod_enis := network(facts.name).pod_enis:
            found[POD_ENI] = pod_enis
        if self.family.os == "windows":
            found[PRIVATE_IPV4] = facts.ipv4_per_interface - 1
        return found

    def allocatable(self, facts: Facts, capacity: Resources) -> Resources:
        slots = max(_eni_pods(facts, 0), _RESERVED_POD_SLOTS.get(facts.name, 0))
        pods = capacity[PODS] if self.family.reserves_for_pod_limit else slots
        kube_reserved = {
            CPU: _reserved_cpu(capacity[CPU]),
            MEMORY: (255 + 11 * pods) * MIB,
            EPHEMERAL_STORAGE: GIB,
        } | self.kube_reserved
        left = dict(capacity)
        for name, reserved in kube_reserved.items():
            eviction = self.eviction.get(name, 0)
            if not isinstance(eviction, int):
                eviction = -(-capacity[name] * eviction.numerator // eviction.denominator)
            left[name] = max(0, capacity[name] - reserved - self.system_reserved.get(name, 0) - eviction)
        return left

    def _pods(self, facts: Facts) -> int:
        pods = _eni_pods(facts, self.reserved_enis) if self.max_pods is None else self.max_pods
        return min(pods, self.pods_per_core * facts.vcpus) if self.pods_per_core else pods


def _eni_pods(facts: Facts, reserved_enis: int) -> int:
    # The VPC CNI uses only the default card. The two extra pods, aws-node and kube-proxy, use the host's network.
    interfaces = facts.card_interfaces[facts.default_card] - reserved_enis
    return interfaces * (facts.ipv4_per_interface - 1) + 2 if interfaces > 0 else 0


def _reserved_cpu(millicores: int) -> int:
    return sum(
        (min(millicores, end) - start) * share // 10_000 for start, end, share in _CPU_BANDS if millicores > start
    )


def _amounts(reserved: dict[str, str]) -> Resources:
    # kubelet also reserves `pid`, which is not a resource of the node.
    return {name: parse_amount(name, reserved[name]) for name in (CPU, MEMORY, EPHEMERAL_STORAGE) if name in reserved}


def _threshold(resource: str, text: str) -> int | Fraction:
    if not text.endswith("%"):
        return max(0, parse_amount(resource, text))
    share = Fraction(text[:-1]) / 100
    # To kubelet, 100% switches the threshold off.
    return 0 if share == 1 else share


def _disk_bytes(node_class: EC2NodeClass, family: Family) -> int:
    mappings = node_class.spec.block_device_mappings
    root = [each for each in mappings if each.root_volume]
    data = (
        [each for each in mappings if each.device_name == family.data_device] if family.data_device else mappings[-1:]
    )
    for mapping in (*root, *data):
        if mapping.ebs and mapping.ebs.volume_size:
            return parse_amount(EPHEMERAL_STORAGE, mapping.ebs.volume_size)
    return next((disk.size_gib * GIB for disk in family.disks if disk.device_name == family.data_device), _ASSUMED_DISK)
