"""Amazon Linux 2023: a MIME archive. nodeadm merges its NodeConfigs in order, so the generated one goes last."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import yaml

from joiner.api.base import Json
from joiner.catalog.kubelet import nodeconfig
from joiner.launch.userdata import mime
from joiner.launch.userdata.bootstrap import Bootstrap, label_flag, taint_flag
from joiner.launch.userdata.refusals import CGROUPS


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that Go's parser, unlike Python's, reads as booleans or numbers: `y`, `1e3`."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"[yYnN]$|[0-9]"), list("yYnN0123456789"))


@dataclass(frozen=True)
class _Document:
    text: str
    value: Json = field(compare=False)


# Every launch renders it for each shape of node, and PyYAML is slow.
@lru_cache(maxsize=256)
def _as_yaml(document: _Document) -> str:
    return yaml.dump(document.value, Dumper=_Dumper, width=float("inf"))


def render(bootstrap: Bootstrap) -> str:
    config = _node_config(bootstrap)
    generated = _as_yaml(_Document(repr(config), config))
    return mime.archive([*_custom_parts(bootstrap.custom), mime.part(nodeconfig.CONTENT_TYPE, generated)])


def _custom_parts(custom: str) -> list[mime.Part]:
    text = custom.replace("\r", "")
    if nodeconfig.is_bare(text):
        return [mime.part(nodeconfig.CONTENT_TYPE, text)]
    return mime.custom_parts(text)


def _node_config(bootstrap: Bootstrap) -> Json:
    cluster = bootstrap.cluster
    taints = [
        {"key": taint.key, "effect": taint.effect} | ({"value": taint.value} if taint.value else {})
        for taint in bootstrap.taints
    ]
    dns = {"clusterDNS": bootstrap.dns} if bootstrap.dns else {}
    # nodeadm names these cgroups by default, and the kubelet refuses them beside reserved CPUs.
    cgroups = dict.fromkeys(CGROUPS, "") if bootstrap.merged.reserved_cpus else {}
    flags = [label_flag(bootstrap)]
    # The user's flag would outrank the configuration, and only a later flag outranks that.
    if theirs := bootstrap.merged.user_data.taints:
        others = (each for each in theirs if not any(map(each.same_as, bootstrap.taints)))
        flags.append(taint_flag((*bootstrap.taints, *others)))
    spec: Json = {
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.certificate_authority,
            "cidr": cluster.service_cidr,
        },
        "kubelet": {
            "config": {**bootstrap.kubelet, **dns, **cgroups, "registerWithTaints": taints},
            "flags": flags,
        },
    }
    if bootstrap.raid0:
        spec["instance"] = {"localStorage": {"strategy": "RAID0"}}
    return {"apiVersion": nodeconfig.API_VERSION, "kind": nodeconfig.KIND, "spec": spec}
