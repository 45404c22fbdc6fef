"""One simulated AWS account, served from threads of this process."""

import json
import os
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from botocore.config import Config

from joiner_sandbox.aws.backend import Moto
from joiner_sandbox.aws.calls import ACCOUNT, ADMIN, REGION, Actions, ApiError, Call, Params, new_id
from joiner_sandbox.aws.codec import sdk
from joiner_sandbox.aws.ec2.images import Image
from joiner_sandbox.aws.ec2.instances import LINGER_SECONDS, SimInstance
from joiner_sandbox.aws.ec2.service import Ec2
from joiner_sandbox.aws.eks import Cluster
from joiner_sandbox.aws.events import envelope, put_events
from joiner_sandbox.aws.faults import Faults
from joiner_sandbox.aws.gateway import Gateway
from joiner_sandbox.aws.iam import Iam
from joiner_sandbox.aws.identity import Identities
from joiner_sandbox.aws.inspection import LAMBDA_QUOTA, Inspection
from joiner_sandbox.aws.inventory import Inventory
from joiner_sandbox.aws.pricing import get_products
from joiner_sandbox.aws.queues import Queues
from joiner_sandbox.aws.releases import Releases
from joiner_sandbox.aws.server import Server
from joiner_sandbox.aws.sqs import Sqs
from joiner_sandbox.aws.timeline import Timeline, Topic
from joiner_sandbox.aws.zonal_shift import ZonalShifts

_CLIENT_CONFIG = Config(retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=16)
# A botocore session cannot make clients from several threads at once.
_CLIENT_LOCK = threading.Lock()


class Cloud:
    """Several can run in one process; they share nothing."""

    def __init__(self, cluster_name: str = "demo", kubernetes_version: str = "1.34") -> None:
        self.cluster_name = cluster_name
        self.node_role = f"KarpenterNodeRole-{cluster_name}"
        self.faults = Faults()
        self.queues = Queues()
        self._first_version = kubernetes_version
        self._server: Server | None = None
        self._clients: dict[str, Any] = {}
        self._invoke: Callable[[str, Any], Any] | None = None
        self._identities = Identities()
        self._timeline = Timeline()
        self._events: Topic[Params] = Topic(self._timeline)
        self._moto = Moto()
        self._iam = Iam(self._moto)
        self._ec2 = Ec2(self._moto, self._iam, self._timeline, self.faults)
        self._ec2.instances.changes.listeners.append(self._announce)
        self._releases = Releases(self._ec2.lock, self._ec2.images, self._moto)
        self.network = self._ec2.network
        self.sites = self._ec2.sites
        self.inventory = Inventory(self._ec2, self._moto)
        self.cluster = Cluster(cluster_name, kubernetes_version, self.network)
        self.inspection = Inspection()
        self.zonal_shifts = ZonalShifts(lambda: self.cluster.arn if self.cluster.zonal_shift else None)
        mended: dict[str, Actions] = {
            "arc-zonal-shift": self.zonal_shifts.actions,
            "ec2": self._ec2.actions,
            "eks": {
                "DescribeCluster": lambda params: self.cluster.describe(params),
                "DescribeAccessEntry": self.inspection.describe_access_entry,
            },
            "events": {"PutEvents": partial(put_events, self.emit)},
            "iam": self._iam.actions,
            "lambda": {
                "Invoke": self._invoke_function,
                "GetAccountSettings": self.inspection.get_account_settings,
                "GetFunctionConfiguration": self.inspection.get_function_configuration,
            },
            "license-manager": self._ec2.locked(self.sites.hosts.license_actions),
            "pricing": {"GetProducts": partial(get_products, self.faults)},
            "resource-groups": self._ec2.locked(self.sites.hosts.group_actions),
            "sqs": Sqs(self.queues, lambda: self.url).actions,
            "ssm": self._releases.actions,
        }
        self._gateway = Gateway(self._identities, self.faults, self._moto, mended)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        if self._server:
            raise RuntimeError("the cloud is already running")
        self._seed()
        self._timeline.start()
        self._server = Server(self._gateway.answer)
        return self

    def stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None
            self._timeline.stop()
            for client in self._clients.values():
                client.close()
            self._clients.clear()
            self._empty()

    def reset(self) -> None:
        """Forgets instances, templates, images, tokens, faults and calls, and tells no listener.

        Queues, tables, IAM, the network and the listeners stay.
        """
        with self._ec2.lock:
            self._timeline.clear()
            self._ec2.clear()
            self._releases.seed(self.cluster.version)
        self.set_delays()
        self.faults.clear()
        self.zonal_shifts.clear()
        self.inspection.lambda_quota, self.inspection.lambda_reserved = LAMBDA_QUOTA, 0
        self.queues.tamper = None
        self.calls.clear()

    def wipe(self) -> None:
        """As if newly made and started, but at the same address and with the same credentials."""
        self._events.listeners.clear()
        self._ec2.instances.changes.listeners[:] = [self._announce]
        self._invoke = self._gateway.authorizer = None
        self.cluster = Cluster(self.cluster_name, self._first_version, self.network)
        self._empty()
        self._seed()

    @property
    def url(self) -> str:
        if not self._server:
            raise RuntimeError("the cloud is not running")
        return self._server.url

    @property
    def calls(self) -> list[Call]:
        return self._gateway.calls

    def calls_to(self, action: str) -> list[Call]:
        return [call for call in self.calls if action in (call.action, f"{call.service}:{call.action}")]

    def credentials(self, role_name: str = ADMIN) -> dict[str, str]:
        """Environment variables that point an SDK here, and nowhere else."""
        access_key, secret = self._identities.keys(role_name)
        return {
            "AWS_ACCESS_KEY_ID": access_key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self, service: str) -> Any:
        """The administrator's. It never retries, so one call meets one fault."""
        with _CLIENT_LOCK:
            if service not in self._clients:
                access_key, secret = self._identities.keys(ADMIN)
                self._clients[service] = sdk().create_client(
                    service,
                    REGION,
                    endpoint_url=self.url,
                    aws_access_key_id=access_key,
                    aws_secret_access_key=secret,
                    config=_CLIENT_CONFIG,
                )
            return self._clients[service]

    def identify(self, token: str, cluster: str) -> str | None:
        return self._identities.identify(token, cluster)

    def authorize_with(self, authorizer: Callable[[Call], None] | None) -> None:
        """The authorizer sees each call before it has any effect, and denies it by raising `ApiError`."""
        self._gateway.authorizer = authorizer

    def set_cluster(self, endpoint: str, ca_pem: str | bytes) -> None:
        self.cluster.endpoint = endpoint
        self.cluster.ca_pem = ca_pem.encode() if isinstance(ca_pem, str) else ca_pem

    def set_delays(
        self, *, pending: float = 0.05, shutting_down: float = 0.2, terminated: float = LINGER_SECONDS
    ) -> None:
        """How many seconds an instance spends in these states, from its next change on."""
        self._ec2.instances.pending_seconds = pending
        self._ec2.instances.shutdown_seconds = shutting_down
        self._ec2.instances.linger_seconds = terminated

    def images(self, family: str = "al2023") -> dict[str, str]:
        """The ids, by name, of an alias family's latest images for the cluster's version."""
        return self._releases.latest(family, self.cluster.version)

    def publish_images(self, family: str = "al2023", release: str | None = None, at: datetime | None = None) -> str:
        """Points the family's `latest` parameters at new images, and returns their release, such as `v20260122`."""
        release = self._releases.publish(family, release, at or datetime.now(UTC))
        self.images(family)
        return release

    def publish_foreign_image(self, owner: str, tags: dict[str, str]) -> str:
        """Another account makes an image public. Returns its id."""
        image = Image(new_id("ami"), new_id("image"), "x86_64", datetime.now(UTC), owner, tags=tags, by_amazon=False)
        with self._ec2.lock:
            self._ec2.images.by_id[image.id] = image
        return image.id

    def instances(self, all: bool = False) -> list[SimInstance]:
        """In order of launch, hidden ones included."""
        with self._ec2.lock:
            return [each for each in self._ec2.instances.by_id.values() if all or each.state != "terminated"]

    def kill(self, instance_id: str, code: str = "Server.InternalError") -> None:
        """EC2 ends the instance by itself, with `code` as its StateReason."""
        self._ec2.instances.terminate(instance_id, code)

    def forget(self, instance_id: str) -> None:
        """As if the instance had been terminated hours ago. A live one ends at once."""
        self._ec2.instances.forget(instance_id)

    def on_instance_change(self, callback: Callable[[SimInstance], object]) -> None:
        """Called at launch and at each change of state. Listeners share one thread, so they should be brief."""
        self._ec2.instances.changes.listeners.append(callback)

    def on_event(self, callback: Callable[[Params], object]) -> None:
        self._events.listeners.append(callback)

    def on_invoke(self, callback: Callable[[str, Any], Any]) -> None:
        """Gets a function's name and parsed payload, in the request's thread. A synchronous caller gets its result."""
        self._invoke = callback

    def emit(self, source: str, detail_type: str, detail: Params, resources: Sequence[str] = ()) -> Params:
        event = envelope(source, detail_type, detail, resources)
        self._events.publish(event)
        return event

    def admits_as_node(self, instance: SimInstance) -> bool:
        """Whether EKS would let its kubelet sign in: the role of its profile has an access entry for nodes."""
        profile = self.inventory.profile((instance.instance_profile_arn or "").rpartition("/")[2])
        entries = (self.inspection.access_entries.get(role, {}) for role in (profile.role_arns if profile else ()))
        return any(each.get("type") in ("EC2_LINUX", "EC2_WINDOWS") for each in entries)

    def interrupt(self, instance_id: str, notice_seconds: float = 120) -> Params:
        """Sends a spot interruption warning, and takes the instance when the notice runs out."""
        instance = next((each for each in self.instances() if each.id == instance_id), None)
        if instance is None:
            raise ValueError(f"there is no live instance {instance_id}")
        event = self.emit(
            "aws.ec2",
            "EC2 Spot Instance Interruption Warning",
            {"instance-id": instance_id, "instance-action": "terminate"},
            # In this event alone, the ARN names the zone and no account.
            [f"arn:aws:ec2:{instance.zone}:instance/{instance_id}"],
        )
        self._timeline.after(notice_seconds, lambda: self.kill(instance_id, "Server.SpotInstanceTermination"))
        return event

    def _seed(self) -> None:
        self.network.seed(self.cluster_name)
        self._iam.seed(self.node_role)
        self.reset()

    def _empty(self) -> None:
        self._timeline.clear()
        self._ec2.clear()
        with self._moto.lock:
            self._moto.clear()
            self._gateway.table_reads.clear()
        for name in self.queues.names():
            self.queues.remove(name)

    def _announce(self, instance: SimInstance) -> None:
        detail = {"instance-id": instance.id, "state": instance.state}
        arn = f"arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{instance.id}"
        self.emit("aws.ec2", "EC2 Instance State-change Notification", detail, [arn])

    def _invoke_function(self, params: Params) -> Params:
        name = params["FunctionName"].rpartition("function:")[2].partition(":")[0]
        kind = params.get("InvocationType", "RequestResponse")
        try:
            payload = json.loads(params.get("Payload") or b"{}")
        except ValueError as error:
            raise ApiError("InvalidRequestContentException", f"The payload is not JSON: {error}") from error
        if kind == "DryRun":
            return {"StatusCode": 204}
        if kind == "Event":
            # With no Lambda service attached, the call log is the only trace.
            if self._invoke:
                self._invoke(name, payload)
            return {"StatusCode": 202}
        if not self._invoke:
            raise ApiError("ResourceNotFoundException", f"Function not found: {name}", 404)
        return {"StatusCode": 200, "Payload": json.dumps(self._invoke(name, payload)).encode()}
