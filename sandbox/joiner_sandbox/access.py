"""EKS's side of signing in: the API server's token webhook, which maps a role to its access entry."""

from collections.abc import Callable, Iterable

from joiner.api.base import Json
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.loopback import Reply
from joiner_sandbox.stack import name_in


class Authenticator:
    def __init__(self, identify: Callable[[str], str | None]) -> None:
        """`identify` verifies a token and gives the role that signed it."""
        self._identify = identify
        self._users: dict[str, Json] = {}

    def admit(self, access_entries: Iterable[Json]) -> None:
        for entry in access_entries:
            groups = [*entry.get("KubernetesGroups", []), *map(_group_for, entry.get("AccessPolicies", []))]
            user = {"username": entry.get("Username", entry["PrincipalArn"]), "groups": groups}
            self._users[name_in(entry["PrincipalArn"])] = user

    def review(self, path: str, review: Json | None) -> Reply:
        token = (review or {}).get("spec", {}).get("token", "")
        user = self._users.get(self._identify(token) or "")
        status = {"authenticated": True, "user": user} if user else {"authenticated": False}
        return Reply({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status})


def _group_for(policy: Json) -> str:
    if (name_in(policy["PolicyArn"]), policy["AccessScope"]["Type"]) != ("AmazonEKSClusterAdminPolicy", "cluster"):
        raise SandboxError(f"The sandbox does not know the access policy {policy['PolicyArn']}.")
    return "system:masters"
