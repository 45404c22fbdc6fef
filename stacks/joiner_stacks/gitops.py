"""What `install` would apply, worked out from the settings alone."""

import re

from botocore.session import Session

import joiner_shim
from joiner.api.base import Json
from joiner.api.manifests import SHIM_IMAGE, Rights, Shim, manifests
from joiner_stacks.names import name_for, shim_role_name
from joiner_stacks.settings import BadSettings, Cluster


def manifests_for(cluster: Cluster) -> list[Json]:
    rights = Rights(cluster.mode == "observe", cluster.surge, cluster.steering)
    return manifests(rights, _shim(cluster) if cluster.shim else None, "gitops")


def _shim(cluster: Cluster) -> Shim:
    name, account, region = cluster.cluster_name, cluster.account, cluster.region
    if not account or not region:
        raise BadSettings(f"give cluster {name} its account and region: the shim's queue URLs contain them")
    # botocore's own data, so nothing is asked of AWS.
    partitions = Session().get_data("partitions")["partitions"]
    known = (each["outputs"] for each in partitions if re.fullmatch(each["regionRegex"], region))
    if (partition := next(known, None)) is None:
        raise BadSettings(f"{region} is not an AWS region")
    provisioning, lifecycle = (
        f"https://sqs.{region}.{partition['dnsSuffix']}/{account}/{name_for(name, queue)}"
        for queue in ("provisioning", "lifecycle")
    )
    role = f"arn:{partition['name']}:iam::{account}:role/{shim_role_name(name, region)}"
    image = cluster.shim_image or SHIM_IMAGE
    return Shim(
        joiner_shim.sources(), region, provisioning, lifecycle, image, role if cluster.shim_oidc_provider_arn else None
    )
