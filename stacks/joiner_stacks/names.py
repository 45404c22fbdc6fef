"""Physical names. Changing one replaces the resource in every deployed stack, so they never change."""

import hashlib

QUEUES = ("provisioning", "lifecycle", "interruption")

# Leaves room for the longest suffix within Lambda's 64 characters.
_LONGEST = 40


def name_for(cluster: str, part: str = "") -> str:
    """`joiner-<cluster>-<part>`, valid for a stack, queue, table or function, and distinct for each cluster."""
    if len(cluster) > _LONGEST or "_" in cluster:
        digest = hashlib.sha256(cluster.encode()).hexdigest()[:8]
        cluster = f"{cluster.replace('_', '-')[: _LONGEST - 9]}-{digest}"
    return f"joiner-{cluster}-{part}" if part else f"joiner-{cluster}"


def shim_role_name(cluster: str, region: str) -> str:
    """Roles are global and their names hold 64 characters, so this has the region and only a part of the cluster."""
    return f"joiner-shim-{cluster[:20]}-{hashlib.sha256(cluster.encode()).hexdigest()[:8]}-{region}"
