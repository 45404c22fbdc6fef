"""The kubelet's command line, for the families whose bootstrap scripts take no configuration file."""

import json

from joiner.launch.userdata.bootstrap import Bootstrap

_SCALARS = {
    "maxPods": "max-pods",
    "podsPerCore": "pods-per-core",
    "evictionMaxPodGracePeriod": "eviction-max-pod-grace-period",
    "imageGCHighThresholdPercent": "image-gc-high-threshold",
    "imageGCLowThresholdPercent": "image-gc-low-threshold",
    "cpuCFSQuota": "cpu-cfs-quota",
}
# The flag, and what it puts between a key and its value.
_MAPS = {
    "systemReserved": ("system-reserved", "="),
    "kubeReserved": ("kube-reserved", "="),
    "evictionHard": ("eviction-hard", "<"),
    "evictionSoft": ("eviction-soft", "<"),
    "evictionSoftGracePeriod": ("eviction-soft-grace-period", "="),
}


def label_flag(bootstrap: Bootstrap) -> str:
    return _listing("node-labels", [f"{key}={value}" for key, value in bootstrap.labels.items()])


def kubelet_flags(bootstrap: Bootstrap) -> str:
    """Everything but the DNS server, which each script takes as an argument of its own."""
    kubelet = bootstrap.kubelet
    taints = [f"{each.key}{f'={each.value}' if each.value else ''}:{each.effect}" for each in bootstrap.taints]
    flags = [label_flag(bootstrap), _listing("register-with-taints", taints)]
    flags += [f"--{flag}={json.dumps(kubelet[name])}" for name, flag in _SCALARS.items() if name in kubelet]
    flags += [
        _listing(flag, [f"{key}{joint}{value}" for key, value in sorted(kubelet[name].items())])
        for name, (flag, joint) in _MAPS.items()
        if name in kubelet
    ]
    return " ".join(flags)


def _listing(flag: str, items: list[str]) -> str:
    return f'--{flag}="{",".join(items)}"'
