"""Bottlerocket: one TOML document, the user's with the generated settings written over it.

The user's is never fitted to a model, so settings that are newer than Joiner survive.
"""

import re
import tomllib

import tomli_w

from joiner.api.base import Json
from joiner.launch.userdata.bootstrap import Bootstrap, UserDataError

_SCALARS = {
    "maxPods": "max-pods",
    "evictionMaxPodGracePeriod": "eviction-max-pod-grace-period",
    "cpuCFSQuota": "cpu-cfs-quota-enforced",
}
# Every release reads these as strings; only later ones also take numbers.
_STRINGS = {
    "imageGCHighThresholdPercent": "image-gc-high-threshold-percent",
    "imageGCLowThresholdPercent": "image-gc-low-threshold-percent",
}
_TABLES = {
    "systemReserved": "system-reserved",
    "kubeReserved": "kube-reserved",
    "evictionHard": "eviction-hard",
    "evictionSoft": "eviction-soft",
    "evictionSoftGracePeriod": "eviction-soft-grace-period",
}
_KUBERNETES = ("settings", "kubernetes")
_STORAGE = ["apiclient", "ephemeral-storage"]
# From this release on, `bind` has a list of its own, which also covers snapshotters' directories.
_BINDS_BY_ITSELF = (1, 46)
_DIRECTORIES = ["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]


def render(bootstrap: Bootstrap) -> str:
    try:
        document = tomllib.loads(bootstrap.custom)
        _configure_kubelet(document, bootstrap)
        _add_taints(_table(document, *_KUBERNETES, "node-taints"), bootstrap)
        if bootstrap.raid0:
            _table(document, "settings", "bootstrap-commands")["000-mount-instance-storage"] = _mount(bootstrap.release)
        return tomli_w.dumps(document)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"\(at (line \d+), column \d+\)$", str(error))
        where = f" at {line[1]}" if line else ""
        # No cause is attached, because the parser's message may quote the text.
        raise UserDataError(f"spec.userData is not valid TOML{where}, and Bottlerocket reads nothing else") from None


def _configure_kubelet(document: Json, bootstrap: Bootstrap) -> None:
    cluster, kubelet, settings = bootstrap.cluster, bootstrap.kubelet, _table(document, *_KUBERNETES)
    settings["api-server"] = cluster.endpoint
    settings["cluster-certificate"] = cluster.certificate_authority
    settings["cluster-name"] = cluster.name
    # The discovered address is only a default.
    if bootstrap.dns and ("clusterDNS" in kubelet or "cluster-dns-ip" not in settings):
        settings["cluster-dns-ip"] = bootstrap.dns if len(bootstrap.dns) > 1 else bootstrap.dns[0]
    settings |= {key: kubelet[name] for name, key in _SCALARS.items() if name in kubelet}
    settings |= {key: str(kubelet[name]) for name, key in _STRINGS.items() if name in kubelet}
    for name, key in _TABLES.items():
        if name in kubelet:
            _table(document, *_KUBERNETES, key).update(sorted(kubelet[name].items()))
    _table(document, *_KUBERNETES, "node-labels").update(bootstrap.labels)


def _add_taints(taints: Json, bootstrap: Bootstrap) -> None:
    for taint in bootstrap.taints:
        given = taints.get(taint.key, [])
        # Early releases took one string for each key, and later ones still read that.
        listed = given if isinstance(given, list) else [given]
        others = [each for each in listed if not str(each).endswith(f":{taint.effect}")]
        taints[taint.key] = [*others, f"{taint.value or ''}:{taint.effect}"]


def _mount(release: str | None) -> Json:
    numbers = tuple(map(int, re.findall(r"[0-9]+", release or "")))
    directories = [] if release == "latest" or numbers >= _BINDS_BY_ITSELF else _DIRECTORIES
    return {"commands": [[*_STORAGE, "init"], [*_STORAGE, "bind", *directories]], "mode": "always", "essential": True}


def _table(document: Json, *path: str) -> Json:
    table = document
    for depth, key in enumerate(path, 1):
        table = table.setdefault(key, {})
        if not isinstance(table, dict):
            raise UserDataError(f"{'.'.join(path[:depth])} in spec.userData must be a TOML table")
    return table
