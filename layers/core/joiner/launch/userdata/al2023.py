"""Amazon Linux 2023: a MIME archive. nodeadm merges its NodeConfigs in order, so the generated one goes last."""

import re

import yaml

from joiner.api.base import Json
from joiner.launch.userdata import mime
from joiner.launch.userdata.bootstrap import Bootstrap, UserDataError
from joiner.launch.userdata.flags import label_flag

_NODE_CONFIG = "application/node.eks.aws"
_NODE_CONFIG_VERSION = re.compile(r"""apiVersion["']?\s*:\s*["']?node\.eks\.aws/""")


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that Go's parser, unlike Python's, reads as booleans or numbers: `y`, `1e3`."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"[yYnN]$|[0-9]"), list("yYnN0123456789"))


def render(bootstrap: Bootstrap) -> str:
    generated = yaml.dump(_node_config(bootstrap), Dumper=_Dumper, width=float("inf"))
    return mime.archive([*_custom_parts(bootstrap.custom), mime.part(_NODE_CONFIG, generated)])


def _custom_parts(custom: str) -> list[mime.Part]:
    text = custom.replace("\r", "")
    if not mime.is_archive(text) and _is_node_config(text):
        return [mime.part(_NODE_CONFIG, text)]
    return mime.custom_parts(text)


def _is_node_config(text: str) -> bool:
    if text.lstrip().startswith(("#!", "#cloud-config")) or not _NODE_CONFIG_VERSION.search(text):
        return False
    try:
        return all(isinstance(document, yaml.MappingNode) for document in yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        # No cause is attached, because the parser's message quotes the text.
        raise UserDataError(
            f"spec.userData looks like a NodeConfig but is not valid YAML{where}; if it is a script, begin it with #!"
        ) from None


def _node_config(bootstrap: Bootstrap) -> Json:
    cluster = bootstrap.cluster
    taints = [
        {"key": taint.key, "effect": taint.effect} | ({"value": taint.value} if taint.value else {})
        for taint in bootstrap.taints
    ]
    dns = {"clusterDNS": bootstrap.dns} if bootstrap.dns else {}
    spec: Json = {
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.certificate_authority,
            "cidr": cluster.service_cidr,
        },
        "kubelet": {
            "config": {**bootstrap.kubelet, **dns, "registerWithTaints": taints},
            "flags": [label_flag(bootstrap)],
        },
    }
    if bootstrap.raid0:
        spec["instance"] = {"localStorage": {"strategy": "RAID0"}}
    return {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
