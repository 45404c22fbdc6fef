"""A node's capacity, and what kubelet leaves of it for pods."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Self

from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.quantity import CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, PODS, Resources, parse_amount
from joiner.catalog.facts import Facts, network
from joiner.catalog.families import Family, family_of
from joiner.catalog.kubelet import as_far_as_readable
from joiner.catalog.kubelet.settings import KubeletSettings, Threshold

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
_EVICTION_DEFAULTS: dict[str, Threshold] = {"memory.available": 100 * MIB, "nodefs.available": Fraction(1, 10)}
_RUNS_CODE = re.compile("#!|cloud-config|cloud-boothook|shellscript|bootstrap-co|localStorage")
_SIGNALS = {MEMORY: "memory.available", EPHEMERAL_STORAGE: "nodefs.available"}


@dataclass(frozen=True, slots=True)
class Sizing:
    """What a node class and the operator's settings change about resources, worked out once for all types."""

    family: Family
    vm_memory_overhead: float
    reserved_enis: int
    kubelet: KubeletSettings
    disk_bytes: int
    disk_is_known: bool
    uses_instance_store: bool

    @classmethod
    def of(cls, node_class: EC2NodeClass, vm_memory_overhead: float, reserved_enis: int) -> Self:
        spec, family = node_class.spec, family_of(node_class)
        kubelet = as_far_as_readable(node_class)
        raid0 = spec.instance_store_policy == "RAID0" or kubelet.user_data.raid0
        efa_only = sum(
            not each.network_card_index and each.interface_type == "efa-only" for each in spec.network_interfaces
        )
        return cls(
            family=family,
            vm_memory_overhead=vm_memory_overhead,
            reserved_enis=reserved_enis + efa_only,
            kubelet=kubelet,
            disk_bytes=_disk_bytes(node_class, family),
            disk_is_known=_disk_is_known(node_class),
            uses_instance_store=raid0 and family.mounts_instance_store,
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
        left = capacity | {name: capacity[name] - amount for name, amount in self._held_back(facts, capacity).items()}
        # The kubelet does not start if it is to hold back more than there is.
        known = (amount for name, amount in left.items() if name != EPHEMERAL_STORAGE or self.disk_is_known)
        if min(known) < 0 or any(cpu >= facts.vcpus for cpu in self.kubelet.reserved_cpus):
            left[PODS] = 0
        return {name: max(0, amount) for name, amount in left.items()}

    def _held_back(self, facts: Facts, capacity: Resources) -> Resources:
        kubelet, flags = self.kubelet, self.kubelet.user_data.flags
        slots = max(_eni_pods(facts, 0), _RESERVED_POD_SLOTS.get(facts.name, 0))
        pods = capacity[PODS] if self.family.reserves_for_pod_limit else slots
        usual = {CPU: _reserved_cpu(capacity[CPU]), MEMORY: (255 + 11 * pods) * MIB, EPHEMERAL_STORAGE: GIB}
        kube_reserved = ({} if "kubeReserved" in flags else usual) | kubelet.kube_reserved
        thresholds = ({} if "evictionHard" in flags else _EVICTION_DEFAULTS) | kubelet.eviction_hard
        held = {name: kube_reserved.get(name, 0) + kubelet.system_reserved.get(name, 0) for name in usual}
        for name, signal in _SIGNALS.items():
            held[name] += _margin(thresholds.get(signal, 0), capacity[name])
        return held | ({CPU: len(kubelet.reserved_cpus) * 1000} if kubelet.reserved_cpus else {})

    def _pods(self, facts: Facts) -> int:
        limits = (self.kubelet.max_pods, self.family.max_pods, _eni_pods(facts, self.reserved_enis))
        pods = next(each for each in limits if each is not None)
        per_core = self.kubelet.pods_per_core if self.family.honours_pods_per_core else None
        return min(pods, per_core * facts.vcpus) if per_core else pods


def _eni_pods(facts: Facts, reserved_enis: int) -> int:
    # The VPC CNI uses only the default card. The two extra pods, aws-node and kube-proxy, use the host's network.
    interfaces = facts.card_interfaces[facts.default_card] - reserved_enis
    return interfaces * (facts.ipv4_per_interface - 1) + 2 if interfaces > 0 else 0


@cache
def _reserved_cpu(millicores: int) -> int:
    return sum(
        (min(millicores, end) - start) * share // 10_000 for start, end, share in _CPU_BANDS if millicores > start
    )


def _margin(level: Threshold, capacity: int) -> int:
    return max(0, level) if isinstance(level, int) else -(-capacity * level.numerator // level.denominator)


def _disk_is_known(node_class: EC2NodeClass) -> bool:
    """An image or a snapshot has a size of its own, and a script can put the kubelet's directory on another disk."""
    spec = node_class.spec
    sized = all(each.ebs and each.ebs.volume_size for each in spec.block_device_mappings)
    eks_image = node_class.alias is not None and node_class.family != "Custom"
    readable = node_class.family in ("AL2023", "Bottlerocket") and not _RUNS_CODE.search(spec.user_data or "")
    return sized and eks_image and (readable or not spec.user_data)


def _disk_bytes(node_class: EC2NodeClass, family: Family) -> int:
    mappings = node_class.spec.block_device_mappings
    root = [each for each in mappings if each.root_volume and family.honours_root_volume]
    data = (
        [each for each in mappings if each.device_name == family.data_device] if family.data_device else mappings[-1:]
    )
    for mapping in (*root, *data):
        if mapping.ebs and mapping.ebs.volume_size:
            return parse_amount(EPHEMERAL_STORAGE, mapping.ebs.volume_size)
    return next((disk.size_gib * GIB for disk in family.disks if disk.device_name == family.data_device), _ASSUMED_DISK)
