"""Windows Server: the PowerShell block calls Start-EKSBootstrap.ps1. Only quoted arguments are understood."""

import re
import shlex

from joiner_sandbox.nodes.bootstrap import BootFailure, Bootstrap, with_kubelet_flags

_BLOCK = re.compile(r"<powershell>(.*?)</powershell>", re.DOTALL)
_ARGUMENT = re.compile(r""" -(\w+) +(?:'((?:[^']|'')*)'|"([^"]*)")""")


def recognises(user_data: str) -> bool:
    return user_data.lstrip().startswith("<") and _BLOCK.search(user_data) is not None


def parse(user_data: str) -> Bootstrap:
    script = _BLOCK.findall(user_data)[0]
    calls = [line for line in script.splitlines() if line.lstrip().startswith("&") and " -EKSClusterName " in line]
    if "Start-EKSBootstrap.ps1" not in script or not calls:
        raise BootFailure("the PowerShell block does not call Start-EKSBootstrap.ps1 with a cluster name")
    given = {name: single.replace("''", "'") or double for name, single, double in _ARGUMENT.findall(calls[0])}
    boot = Bootstrap(
        given.get("EKSClusterName", ""),
        given.get("APIServerEndpoint"),
        given.get("Base64ClusterCA"),
        max_pods=110,
        data_device="/dev/sda1",
        os="windows",
        reserves_for_pod_limit=True,
    )
    return with_kubelet_flags(boot, shlex.split(given.get("KubeletExtraArgs", "")))
