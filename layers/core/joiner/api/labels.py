"""Names of labels, annotations, taints, finalizers and tags. Those not under `joiner/` are shared with Karpenter."""

ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
WINDOWS_BUILD = "node.kubernetes.io/windows-build"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
REGION = "topology.kubernetes.io/region"
ZONE = "topology.kubernetes.io/zone"
ZONE_ID = "topology.k8s.aws/zone-id"

NODE_POOL = "karpenter.sh/nodepool"
NODE_CLAIM = "karpenter.sh/nodeclaim"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
DO_NOT_SYNC_TAINTS = "karpenter.sh/do-not-sync-taints"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
MIN_VALUES_RELAXED = "karpenter.sh/nodeclaim-min-values-relaxed"
UNREGISTERED_TAINT = "karpenter.sh/unregistered"
DISRUPTED_TAINT = "karpenter.sh/disrupted"
UNSCHEDULABLE_TAINT = "node.kubernetes.io/unschedulable"
PRICE_OVERLAY_APPLIED = "karpenter.sh/price-overlay-applied"
CAPACITY_OVERLAY_APPLIED = "karpenter.sh/capacity-overlay-applied"
TERMINATION_FINALIZER = "karpenter.sh/termination"
TERMINATION_TIMESTAMP = "karpenter.sh/nodeclaim-termination-timestamp"

ON_DEMAND = "on-demand"
SPOT = "spot"
RESERVED = "reserved"
CAPACITY_TYPES = (RESERVED, SPOT, ON_DEMAND)  # in order of preference

NODE_CLASS = "karpenter.k8s.aws/ec2nodeclass"
NODE_CLASS_FINALIZER = "karpenter.k8s.aws/termination"
INSTANCE_PROFILE = "karpenter.k8s.aws/instance-profile-name"
TENANCY = "karpenter.k8s.aws/instance-tenancy"
RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"
RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-type"
RESERVATION_INTERRUPTIBLE = "karpenter.k8s.aws/capacity-reservation-interruptible"
PLACEMENT_GROUP_ID = "karpenter.k8s.aws/placement-group-id"
PLACEMENT_GROUP_PARTITION = "karpenter.k8s.aws/placement-group-partition"

INSTANCE_CATEGORY = "karpenter.k8s.aws/instance-category"
INSTANCE_FAMILY = "karpenter.k8s.aws/instance-family"
INSTANCE_GENERATION = "karpenter.k8s.aws/instance-generation"
INSTANCE_SIZE = "karpenter.k8s.aws/instance-size"
INSTANCE_FLEX = "karpenter.k8s.aws/instance-capability-flex"
INSTANCE_CPU = "karpenter.k8s.aws/instance-cpu"
INSTANCE_CPU_MANUFACTURER = "karpenter.k8s.aws/instance-cpu-manufacturer"
INSTANCE_CLOCK_SPEED = "karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz"
INSTANCE_MEMORY = "karpenter.k8s.aws/instance-memory"
INSTANCE_HYPERVISOR = "karpenter.k8s.aws/instance-hypervisor"
INSTANCE_ENCRYPTION = "karpenter.k8s.aws/instance-encryption-in-transit-supported"
NITRO_SANDBOX = "karpenter.k8s.aws/nitro-sandbox"
INSTANCE_LOCAL_NVME = "karpenter.k8s.aws/instance-local-nvme"
INSTANCE_EBS_BANDWIDTH = "karpenter.k8s.aws/instance-ebs-bandwidth"
INSTANCE_NETWORK_BANDWIDTH = "karpenter.k8s.aws/instance-network-bandwidth"
GPU_NAME = "karpenter.k8s.aws/instance-gpu-name"
GPU_MANUFACTURER = "karpenter.k8s.aws/instance-gpu-manufacturer"
GPU_COUNT = "karpenter.k8s.aws/instance-gpu-count"
GPU_MEMORY = "karpenter.k8s.aws/instance-gpu-memory"
ACCELERATOR_NAME = "karpenter.k8s.aws/instance-accelerator-name"
ACCELERATOR_MANUFACTURER = "karpenter.k8s.aws/instance-accelerator-manufacturer"
ACCELERATOR_COUNT = "karpenter.k8s.aws/instance-accelerator-count"

# The labels whose value, or absence, follows from the instance type alone.
INSTANCE_TYPE_LABELS = frozenset(
    {
        ARCH,
        OS,
        INSTANCE_TYPE,
        WINDOWS_BUILD,
        INSTANCE_CATEGORY,
        INSTANCE_FAMILY,
        INSTANCE_GENERATION,
        INSTANCE_SIZE,
        INSTANCE_FLEX,
        INSTANCE_CPU,
        INSTANCE_CPU_MANUFACTURER,
        INSTANCE_CLOCK_SPEED,
        INSTANCE_MEMORY,
        INSTANCE_HYPERVISOR,
        INSTANCE_ENCRYPTION,
        NITRO_SANDBOX,
        INSTANCE_LOCAL_NVME,
        INSTANCE_EBS_BANDWIDTH,
        INSTANCE_NETWORK_BANDWIDTH,
        GPU_NAME,
        GPU_MANUFACTURER,
        GPU_COUNT,
        GPU_MEMORY,
        ACCELERATOR_NAME,
        ACCELERATOR_MANUFACTURER,
        ACCELERATOR_COUNT,
    }
)
# The labels that follow from where and how the instance is bought.
OFFERING_LABELS = frozenset(
    {
        REGION,
        ZONE,
        ZONE_ID,
        CAPACITY_TYPE,
        TENANCY,
        RESERVATION_ID,
        RESERVATION_TYPE,
        RESERVATION_INTERRUPTIBLE,
        PLACEMENT_GROUP_ID,
        PLACEMENT_GROUP_PARTITION,
    }
)

ALIASES = {
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "topology.ebs.csi.aws.com/zone": ZONE,
}

# A label on claims and a tag on their instances.
LAUNCH_ID = "joiner/launch-id"
# A label on launched claims, since Kubernetes cannot select by provider id.
INSTANCE_ID = "joiner/instance-id"
# A label that the claims of one plan share.
PLAN = "joiner/plan"
# Labels on a claim with a reservation: its node is not ready yet; it waits for pods whose place binds other pods.
BOOTING = "joiner/booting"
CONSTRAINED = "joiner/constrained"
# The taint that keeps a node for its planned pods, and the annotation that marks a node's cordon as Joiner's.
RESERVED_TAINT = "joiner/reserved"
CORDONED = "joiner/cordoned"
# EKS puts it on each pod that Fargate is to run.
FARGATE_PROFILE = "eks.amazonaws.com/fargate-profile"
# Marks the shim's pod, which is neither demand nor occupancy.
SHIM = "joiner/shim"
# An annotation on that pod. A watch of pods has caught up when it shows the value that was just written.
WATCH_BARRIER = "joiner/watch-barrier"

CLUSTER_NAME_TAG = "eks:eks-cluster-name"


def cluster_tag(cluster: str) -> str:
    """The key of the tag whose value is `owned` on everything that Joiner creates in EC2."""
    return f"kubernetes.io/cluster/{cluster}"
