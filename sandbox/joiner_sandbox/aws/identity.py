"""Dummy credentials that tell roles apart, and the check that EKS makes of a bearer token."""

import base64
import hashlib
import hmac
import secrets
import time
from datetime import datetime
from urllib.parse import parse_qsl, quote, urlsplit

_TOKEN_PREFIX = "k8s-aws-v1."
# EKS applies these itself, whatever expiry the URL asks for.
_TOKEN_SECONDS = 900
_CLOCK_SKEW_SECONDS = 300


class Identities:
    def __init__(self) -> None:
        self._roles: dict[str, str] = {}
        self._seed = secrets.token_bytes(16)

    def keys(self, role: str) -> tuple[str, str]:
        access_key = "SANDBOX" + hashlib.sha256(role.encode()).hexdigest()[:13].upper()
        self._roles[access_key] = role
        return access_key, hmac.digest(self._seed, role.encode(), "sha1").hex()

    def role(self, access_key: str) -> str | None:
        return self._roles.get(access_key)

    def identify(self, token: str, cluster: str) -> str | None:
        """The URL in the token is only ever read, never fetched."""
        if not token.startswith(_TOKEN_PREFIX) or token.endswith("="):
            return None
        try:
            url = urlsplit(base64.urlsafe_b64decode(token.removeprefix(_TOKEN_PREFIX) + "==").decode())
            query = dict(parse_qsl(url.query))
            signature = query.pop("X-Amz-Signature")
            access_key, scope = query["X-Amz-Credential"].split("/", 1)
            age = time.time() - datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%S%z").timestamp()
            role = self._roles[access_key]
        except (ValueError, KeyError):
            return None
        if query.get("Action") != "GetCallerIdentity" or not scope.endswith("/sts/aws4_request"):
            return None
        if not -_CLOCK_SKEW_SECONDS <= age <= _TOKEN_SECONDS:
            return None
        canonical = [
            "GET",
            url.path or "/",
            "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in sorted(query.items())),
            f"host:{url.netloc}\nx-k8s-aws-id:{cluster}\n",
            "host;x-k8s-aws-id",
            hashlib.sha256(b"").hexdigest(),
        ]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{self.keys(role)[1]}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return role if hmac.compare_digest(key.hex().encode(), signature.encode()) else None
