"""A controller's context in this process, on the local cloud and, with `ctx`, a real control plane."""

from dataclasses import replace

import pytest

from joiner.api.clock import SYSTEM_CLOCK, Deadline
from joiner.api.crds.definitions import crds
from joiner.kube.client import connect_kubeconfig
from joiner.runtime.context import on_aws
from joiner.settings import Settings
from joiner_sandbox.access import Authenticator
from joiner_sandbox.control_plane import ControlPlane
from joiner_sandbox.loopback import Server
from tests.support.fakes.api_server import ENDPOINT, FakeApiServer
from tests.support.fakes.clock import FakeClock
from tests.support.waiting import await_served

_ADMINISTRATOR = {
    "PolicyArn": "arn:aws:eks::aws:policy/AmazonEKSClusterAdminPolicy",
    "AccessScope": {"Type": "cluster"},
}


class RecordingLog:
    def __init__(self):
        self.lines = []

    def info(self, message, **fields):
        self.lines.append(message)

    warning = exception = info


class Eks:
    """A control plane that admits IAM roles, as EKS does. `sign_ins` has the role behind each token that it checked."""

    def __init__(self, plane, authenticator, sign_ins):
        self.plane, self._authenticator, self.sign_ins = plane, authenticator, sign_ins

    def admit(self, role):
        entry = {"PrincipalArn": f"arn:aws:iam::1:role/{role}", "AccessPolicies": [_ADMINISTRATOR]}
        self._authenticator.admit([entry])


@pytest.fixture(scope="module")
def _eks_server(_cloud_server, tmp_path_factory):
    sign_ins = []

    def identify(token):
        sign_ins.append(role := _cloud_server.identify(token, _cloud_server.cluster_name))
        return role

    authenticator = Authenticator(identify)
    with Server(authenticator.review) as webhook:
        webhook.start()
        with ControlPlane(tmp_path_factory.mktemp("eks"), token_webhook=webhook.url) as plane:
            yield Eks(plane, authenticator, sign_ins)


@pytest.fixture
def eks(_eks_server, cloud):
    """The cloud's cluster, with nothing installed. The tests of one file share it, and the objects in it."""
    cloud.set_cluster(_eks_server.plane.url, _eks_server.plane.ca_file.read_text())
    return _eks_server


@pytest.fixture(scope="module")
def _crds(_eks_server):
    install_crds(_eks_server.plane)


@pytest.fixture
def ctx(_crds, eks, cloud, table, monkeypatch):
    """A cold function with an empty account and table, signed in to `eks` as an administrator, with Joiner's CRDs."""
    eks.admit("controller")
    return cold_context(cloud, table, monkeypatch)


@pytest.fixture
def cloud_ctx(cloud, table, monkeypatch):
    """As `ctx` with the fake API server, for rules that meet AWS and only keep their objects in the cluster."""
    cloud.set_cluster(ENDPOINT, "a certificate")
    server = FakeApiServer(FakeClock(SYSTEM_CLOCK.now()))
    return replace(cold_context(cloud, table, monkeypatch), connect=lambda _: server.connect())


def with_queue(ctx, cloud):
    """Its hints go to the queue `hints`."""
    url = cloud.client("sqs").create_queue(QueueName="hints")["QueueUrl"]
    urls = {"provisioning_queue_url": url, "lifecycle_queue_url": url}
    return replace(ctx, settings=ctx.settings.model_copy(update=urls))


def install_crds(plane, definitions=None):
    """Returns the administrator's client."""
    kube = connect_kubeconfig(plane.kubeconfig)
    for crd in definitions or crds():
        kube.apply(crd)
    await_served(kube)
    return kube


def cold_context(cloud, table, monkeypatch, **tuning):
    """Needs no cluster. It also sets the environment, so that a handler called here finds the same cloud and table."""
    environment = {
        "JOINER_CLUSTER_NAME": cloud.cluster_name,
        "JOINER_TABLE_NAME": table._name,
        "JOINER_PROVISIONING_QUEUE_URL": "unused",
        "JOINER_LIFECYCLE_QUEUE_URL": "unused",
        "JOINER_REFRESH_FUNCTION": "refresh",
    }
    for name, value in (cloud.credentials("controller") | environment).items():
        monkeypatch.setenv(name, value)
    return on_aws(Settings(**tuning), RecordingLog(), lambda *_: None, Deadline.after(300))
