"""The path of every call: who is asking, for what, whether a fault strikes, and who answers."""

import logging
import re
import time
from collections.abc import Callable
from functools import partial

from botocore.model import OperationModel

from joiner_sandbox.aws import backend, codec
from joiner_sandbox.aws.calls import ACCOUNT, REGION, Actions, ApiError, Call
from joiner_sandbox.aws.codec import Reply, Request
from joiner_sandbox.aws.ec2.limits import check_limits
from joiner_sandbox.aws.faults import Faults
from joiner_sandbox.aws.identity import Identities
from joiner_sandbox.aws.table_reads import TableReads

log = logging.getLogger(__name__)

SERVICES = frozenset(
    "dynamodb ec2 eks events iam lambda license-manager pricing resource-groups sqs ssm sts".split()  # noqa: SIM905
) | {"arc-zonal-shift"}
# A sandbox may run for days.
_CALLS_KEPT = 200_000
_CREDENTIAL = re.compile(r"Credential=([^/]+)/\d+/([^/]+)/([^/]+)/")


class Gateway:
    def __init__(self, identities: Identities, faults: Faults, moto: backend.Moto, mended: dict[str, Actions]) -> None:
        self._identities = identities
        self._faults = faults
        self._moto = moto
        self._mended = mended
        self.table_reads = TableReads(moto)
        self.calls: list[Call] = []
        self.authorizer: Callable[[Call], None] | None = None

    def answer(self, request: Request) -> Reply | None:
        credential = _CREDENTIAL.search(request.headers.get("authorization", ""))
        if not credential:
            return codec.encode_error(None, ApiError("MissingAuthenticationToken", "The request is not signed.", 403))
        access_key, region, service = credential.groups()
        if service not in SERVICES:
            return codec.encode_error(None, ApiError("NotSimulated", f"The sandbox does not simulate {service}."))
        try:
            role = self._identities.role(access_key)
            if role is None:
                raise ApiError("InvalidClientTokenId", "The sandbox did not issue these credentials.", 403)
            if region != REGION:
                raise ApiError("NotSimulated", f"The sandbox has only the region {REGION}, not {region}.")
            operation, params = codec.decode(service, request)
        except ApiError as error:
            return codec.encode_error(service, error)

        call = Call(time.time(), role, service, operation.name, params, size=len(request.body))
        try:
            reply = self._perform(call, operation, request)
            self._faults.finish(call)
        except Exception as error:
            if not isinstance(error, ApiError):
                log.exception("The sandbox failed on %s:%s", service, call.action)
                error = ApiError("InternalFailure", f"The sandbox failed: {error!r}", 500)
            call.error, reply = error.code, codec.encode_error(service, error)
        # Logged last, so that whoever sees the call also sees its effect.
        self.calls.append(call)
        if len(self.calls) > _CALLS_KEPT:
            del self.calls[: _CALLS_KEPT // 10]
        return None if call.reply_lost else reply

    def _perform(self, call: Call, operation: OperationModel, request: Request) -> Reply:
        try:
            self._faults.begin(call)
            if self.authorizer:
                self.authorizer(call)
            if call.service == "ec2":
                check_limits(call)
            if (call.service, call.action) == ("sts", "GetCallerIdentity"):
                arn = f"arn:aws:sts::{ACCOUNT}:assumed-role/{call.role}/sandbox"
                return codec.encode(operation, {"Account": ACCOUNT, "Arn": arn, "UserId": f"{call.role}:sandbox"})
            if action := self._mended.get(call.service, {}).get(call.action):
                return codec.encode(operation, action(call.params))
            ask = partial(self._moto.forward, call.service, call.action, request)
            reply = self.table_reads.answer(call, request.body, ask) if call.service == "dynamodb" else ask()
        except ApiError as error:
            call.error = error.code
            return codec.encode_error(call.service, error)
        if reply.status >= 300:
            call.error = backend.parse(operation, reply)["Error"]["Code"]
        return reply
