"""Which certificates the client accepts, where urllib3's default is as strict as on Python 3.13."""

import base64
import json
import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import urllib3.connection

from joiner.aws.client import Aws
from joiner.kube import client, connection
from joiner.kube.errors import Unreachable
from joiner_sandbox.certificates import write_keys
from joiner_sandbox.loopback import Reply, Server


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    lenient = urllib3.util.create_urllib3_context

    def create(*args, **options):
        context = lenient(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", create)
    monkeypatch.setattr(connection, "create_urllib3_context", create)


@pytest.fixture
def old_cluster(tmp_path):
    write_keys(tmp_path, key_identifiers=False)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with ExitStack() as stack:
        server = stack.enter_context(Server(lambda *_: Reply("answered")))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.start()
        yield f"https://{server.address}"


def authority(folder):
    return base64.b64encode((folder / "ca.crt").read_bytes()).decode()


def as_a_function(url, trusted, _):
    cluster = SimpleNamespace(name="demo", endpoint=url, certificate_authority=trusted)
    return client.connect_eks(Aws("us-east-1"), cluster)


def as_a_person(url, trusted, folder, **more):
    cluster = {"server": url, **({"certificate-authority-data": trusted} if trusted else {}), **more}
    config = {
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"token": "a"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return client.connect_kubeconfig(folder / "kubeconfig")


@pytest.mark.parametrize("client", [as_a_function, as_a_person])
def test_a_certificate_without_key_identifiers_is_accepted(client, old_cluster, tmp_path):
    assert client(old_cluster, authority(tmp_path), tmp_path).request("GET", "/") == b'"answered"'


@pytest.mark.parametrize("client", [as_a_function, as_a_person])
def test_another_authoritys_certificate_is_refused(client, old_cluster, tmp_path):
    write_keys(tmp_path, key_identifiers=False)

    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        client(old_cluster, authority(tmp_path), tmp_path).request("GET", "/")


@pytest.mark.parametrize("client", [as_a_function, as_a_person])
def test_the_environments_proxy_is_used_unless_the_host_is_exempt(client, old_cluster, tmp_path, monkeypatch):
    with Server(lambda *_: Reply("no tunnel")) as proxy:
        proxy.start()
        monkeypatch.setenv("https_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        with pytest.raises(Unreachable, match="Tunnel connection failed"):
            client(old_cluster, authority(tmp_path), tmp_path).request("GET", "/")

        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert client(old_cluster, authority(tmp_path), tmp_path).request("GET", "/") == b'"answered"'


def test_a_certificate_for_another_host_is_refused(old_cluster, tmp_path):
    kube = as_a_person(old_cluster, authority(tmp_path), tmp_path, **{"tls-server-name": "other.invalid"})

    with pytest.raises(Unreachable, match=r"not valid for 'other\.invalid'"):
        kube.request("GET", "/")


def test_a_kubeconfig_without_an_authority_is_verified_unless_it_says_not_to(old_cluster, tmp_path):
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        as_a_person(old_cluster, None, tmp_path).request("GET", "/")
    with pytest.warns(urllib3.exceptions.InsecureRequestWarning):
        assert as_a_person(old_cluster, None, tmp_path, **{"insecure-skip-tls-verify": True}).request("GET", "/")
