"""EC2's instances: client tokens, shortages, and Describe calls that lag. Its replies go through Joiner's parser."""

import base64
import math
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

from joiner.api import labels
from joiner.aws import fleet
from joiner.aws.errors import AwsError, OutcomeUnknown, Throttled, translated
from joiner.aws.instances import Instance, StateReason
from joiner.catalog.catalog import bundled
from tests.support.fakes.faults import Faults
from tests.support.fakes.table import client_error

PENDING_SECONDS, SHUTDOWN_SECONDS, LINGER_SECONDS = 5, 20, 3600


@dataclass
class Machine:
    """An instance as it really is, whatever EC2 shows. It has the fields of a `LaunchedInstance` too."""

    launched: object
    clock: object
    launched_at: object
    private_dns_name: str
    launch_data: dict
    tags: dict
    terminated_at: float | None = None
    reason: str | None = None

    def __post_init__(self):
        # Read in every simulated second, which is too often for `__getattr__`.
        self.id = self.launched.id

    def __getattr__(self, name):
        return getattr(self.launched, name)

    @property
    def user_data(self):
        return base64.b64decode(self.launch_data["UserData"]).decode()

    @property
    def state(self):
        now = self.clock.time()
        if self.terminated_at is not None:
            return "shutting-down" if now < self.terminated_at else "terminated"
        return "pending" if now < self.launched_at.timestamp() + PENDING_SECONDS else "running"

    def end(self, reason, seconds):
        if self.terminated_at is None:
            self.terminated_at, self.reason = self.clock.time() + seconds, reason

    def described(self):
        data = self.launch_data
        interfaces = data.get("NetworkInterfaces", ())
        groups = {
            *data.get("SecurityGroupIds", ()),
            *(group for each in interfaces for group in each.get("Groups", ())),
        }
        gone = self.state == "terminated"
        return Instance(
            **dict(self.launched) | ({"subnet_id": None} if gone else {}),
            state=self.state,
            state_reason=self.reason and StateReason(code=self.reason),
            launch_time=self.launched_at,
            tags=dict(self.tags),
            security_group_ids=() if gone else tuple(sorted(groups)),
        )


class FakeInstances:
    def __init__(self, clock, account):
        self.faults, self.machines, self.calls = Faults(clock), account.machines, []
        self._clock, self._account, self._tokens, self._lock = clock, account, {}, threading.RLock()
        self.shutdown_seconds = SHUTDOWN_SECONDS

    def launch(self, request, *, token, count):
        if request.host_group or request.capacity_type == labels.RESERVED:
            raise NotImplementedError("hosts and reservations need the sandbox")
        parameters = fleet.parameters(request, token, count)
        try:
            with self._call("CreateFleet", parameters):
                if not (replay := token in self._tokens):
                    self._tokens[token] = parameters, self._fill(request, count, parameters)
        except (Throttled, OutcomeUnknown):
            raise
        except AwsError as error:
            refusal = {"ErrorCode": error.code, "ErrorMessage": error.message}
            return fleet._result(request, {"Errors": [refusal]}, turned_away=True)
        first, reply = self._tokens[token]
        if first != parameters:
            raise fleet.TokenMismatch("IdempotentParameterMismatch", "The token was used with other parameters.")
        if replay:
            reply = {key: value for key, value in reply.items() if key not in self.faults.replays_omit}
        return fleet._result(request, reply, turned_away=False)

    def by_ids(self, ids):
        wanted = set(ids)
        return self._describe(lambda each: each.id in wanted) if wanted else []

    def by_launch_id(self, cluster, launch_id):
        tags = {labels.cluster_tag(cluster): "owned", labels.LAUNCH_ID: launch_id}
        return self._describe(lambda each: tags.items() <= each.tags.items())

    def owned(self, cluster):
        return [each for each in self._describe() if each.belongs_to(cluster)]

    def impaired(self):
        with self._call("DescribeInstanceStatus", {}):
            running = {id_ for id_, each in self._shown().items() if each.state == "running"}
            return {id_: since for id_, since in self.faults.impaired.items() if id_ in running}

    def terminate(self, instance_id):
        try:
            with self._call("TerminateInstances", {"InstanceIds": [instance_id]}):
                machine = self._find(instance_id)
                machine.end("Client.UserInitiatedShutdown", self.shutdown_seconds)
        except AwsError as error:
            if error.code == "InvalidInstanceID.NotFound":
                return None
            raise
        return machine.state

    def tag(self, instance_id, tags):
        with self._call("CreateTags", {"Resources": [instance_id]}):
            self._find(instance_id).tags.update(tags)

    @contextmanager
    def _call(self, action, params):
        with self._lock, translated():
            call = SimpleNamespace(time=self._clock.time(), role="joiner", action=action, params=params, error=None)
            self.calls.append(call)
            self.faults.run_hooks("before", call)
            failure = self.faults.next_failure(action)
            if failure and failure.code:
                call.error = failure.code
                raise client_error(failure.code, failure.message, failure.status)
            try:
                yield
            except AwsError as error:
                call.error = error.code
                raise
            self.faults.run_hooks("after", call)
            if failure:
                raise OutcomeUnknown("ConnectionClosedError", "The connection was closed before a reply came.")

    def _shown(self):
        oldest = self._clock.time() - LINGER_SECONDS
        return {
            id_: each
            for id_, each in self.machines.items()
            if not self.faults.is_hidden(id_) and (each.terminated_at is None or each.terminated_at > oldest)
        }

    def _find(self, instance_id):
        if (machine := self._shown().get(instance_id)) is None:
            raise AwsError("InvalidInstanceID.NotFound", f"The instance ID '{instance_id}' does not exist")
        return machine

    def _describe(self, wanted=lambda _: True):
        with self._call("DescribeInstances", {}):
            return [each.described() for each in self._shown().values() if wanted(each)]

    def _fill(self, request, count, parameters):
        templates, prices = self._account.templates, bundled().on_demand
        if missing := [each.name for each in request.templates if each.name not in templates]:
            raise AwsError("InvalidLaunchTemplateName.NotFoundException", f"{missing[0]} does not exist")
        options = [(each, templates[use.name]["Data"]) for use in request.templates for each in use.overrides]
        reply = {"Instances": [], "Errors": []}
        strategy = (parameters.get("SpotOptions") or parameters["OnDemandOptions"])["AllocationStrategy"]
        sent = (each for config in parameters["LaunchTemplateConfigs"] for each in config["Overrides"])
        priorities = {
            (each["InstanceType"], each["SubnetId"]): each.get("Priority", math.inf)
            for each in (sent if strategy.endswith("prioritized") else ())
        }

        def order(option):
            name = option[0].instance_type
            return priorities.get((name, option[0].subnet_id), 0), prices[name]

        contrary = self.faults.spot_against_priorities and strategy == "capacity-optimized-prioritized"
        for override, data in sorted(options, key=order, reverse=contrary):
            given, code = self.faults.take_capacity(
                (override.instance_type, override.zone, request.capacity_type), count
            )
            echo = {"InstanceType": override.instance_type, "SubnetId": override.subnet_id}
            entry = {"LaunchTemplateAndOverrides": {"Overrides": echo}}
            if given:
                reply["Instances"].append(
                    entry | {"InstanceIds": [self._start(request, override, data) for _ in range(given)]}
                )
            if not (count := count - given):
                break
            reply["Errors"].append(entry | {"ErrorCode": code, "ErrorMessage": "There is not enough capacity."})
        return reply

    def _start(self, request, override, data):
        serial = len(self.machines) + 1
        launched = request.launched(f"i-{serial:017x}", override)
        name = f"ip-10-0-{serial // 256}-{serial % 256}.ec2.internal"
        self.machines[launched.id] = Machine(launched, self._clock, self._clock.now(), name, data, dict(request.tags))
        self.faults.note_launch(launched.id)
        if reason := self.faults.death_at_boot():
            self.machines[launched.id].end(reason, PENDING_SECONDS)
        return launched.id
