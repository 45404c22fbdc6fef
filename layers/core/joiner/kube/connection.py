"""HTTPS to an API server, found through EKS or a kubeconfig."""

import base64
import json
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.util import create_urllib3_context

from joiner.api.cluster import ClusterInfo
from joiner.aws.client import Aws
from joiner.aws.eks import ClusterToken
from joiner.kube.errors import Unreachable

# Eight batches side by side, each binding eight claims.
_MOST_CONNECTIONS = 64
# `Kube` decides what is safe to repeat.
_RETRIES = 0


@dataclass(frozen=True)
class Connection:
    host: str
    pool: urllib3.PoolManager
    # The headers that sign in. The argument says that the last were refused.
    credentials: Callable[[bool], dict[str, str]]

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: object, timeout: tuple[float, float]
    ) -> urllib3.BaseHTTPResponse:
        """The reply is not yet read. `timeout` is for connecting, and for each read."""
        return self.pool.urlopen(
            method,
            url,
            body=None if body is None else json.dumps(body),
            headers=headers,
            timeout=urllib3.Timeout(connect=timeout[0], read=timeout[1]),
            preload_content=False,
        )


def through_eks(aws: Aws, cluster: ClusterInfo) -> Connection:
    tls = _tls(verify=True)
    # Here, since urllib3 would parse it again for each connection, and every watch ends one.
    tls.load_verify_locations(cadata=base64.b64decode(cluster.certificate_authority).decode())
    options: dict[str, Any] = {"ssl_context": tls, "retries": _RETRIES, "maxsize": _MOST_CONNECTIONS}
    # botocore follows HTTPS_PROXY and NO_PROXY by itself, and urllib3 does not.
    proxy = None if proxy_bypass(urlsplit(cluster.endpoint).netloc) else getproxies().get("https")
    pool = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)
    token = ClusterToken(aws, cluster.name)
    return Connection(cluster.endpoint, pool, lambda renew: {"Authorization": f"Bearer {token(renew)}"})


def through_kubeconfig(path: Path | str | None, context: str | None) -> Connection:
    # Slow to import, and no function has a kubeconfig.
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject
    from kubernetes.config import ConfigException, load_kube_config

    configuration = Configuration()
    configuration.retries = _RETRIES
    configuration.connection_pool_maxsize = _MOST_CONNECTIONS
    try:
        load_kube_config(str(path) if path else None, context, configuration, persist_config=False)
    except (ConfigException, OSError) as error:
        raise Unreachable(0, f"cannot use the kubeconfig: {error}") from error
    tls = _tls(verify=configuration.verify_ssl)
    if not (configuration.ssl_ca_cert or configuration.ca_cert_data):
        # urllib3 does this only for a context of its own.
        tls.load_default_certs()
    pool = RESTClientObject(configuration).pool_manager
    # `Configuration` has no field for it.
    pool.connection_pool_kw["ssl_context"] = tls

    def credentials(_: bool) -> dict[str, str]:
        settings: Mapping[str, Any] = configuration.auth_settings()
        return {each["key"]: each["value"] for each in settings.values()}

    return Connection(configuration.host, pool, credentials)


def _tls(*, verify: bool) -> ssl.SSLContext:
    """Verifies chain and host. Python 3.13's default also demands extensions that older clusters' certificates lack."""
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls
