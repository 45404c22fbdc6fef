"""moto's server applications, called in this process, for every action that needs no mending."""

import itertools
import os
import threading
from functools import cache
from typing import Any
from urllib.parse import urlencode

from botocore.model import OperationModel
from botocore.parsers import create_parser
from botocore.serialize import create_serializer
from moto.backends import get_backend
from moto.core.model_instances import reset_model_data
from moto.core.request import Request as MotoRequest
from moto.dynamodb.responses import DynamoHandler
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.test import EnvironBuilder, run_wsgi_app

from joiner_sandbox.aws import shortcuts
from joiner_sandbox.aws.calls import ACCOUNT, REGION, ApiError, Params
from joiner_sandbox.aws.codec import Reply, Request, model

# Images are served by `ec2.images`, and moto would load 1,365 of its own for each account.
os.environ.setdefault("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
shortcuts.take()

# moto is not thread-safe: without this, two conditional writes to DynamoDB can both win.
_LOCK = threading.RLock()
_accounts = itertools.count(907_314_650_001)
# moto's Lambda would start Docker containers, its SQS and EKS hand out real AWS host names, and its EventBridge
# would deliver to queues other than ours.
_MODULES = {
    "dynamodb": "dynamodb",
    "ec2": "ec2",
    "iam": "iam",
    "resource-groups": "resourcegroups",
    "ssm": "ssm",
}
_READ_BY_DYNAMODB = ("content-type", "x-amz-target", "x-moto-account-id")


class Moto:
    """moto's state is global, so each of these keeps to an account of its own and shows it as `ACCOUNT`."""

    def __init__(self) -> None:
        self._account = str(next(_accounts))
        self._used: set[str] = set()
        self.lock = _LOCK

    def backend(self, service: str) -> Any:
        """For reads and writes that would be too slow through `call`. Hold `lock` meanwhile."""
        self._used.add(service)
        return _backends(service)[self._account]["aws" if service == "iam" else REGION]

    def clear(self) -> None:
        with _LOCK:
            for service in self._used:
                _backends(service)[self._account].clear()
            self._used.clear()

    def forward(self, service: str, action: str, request: Request) -> Reply:
        unknown = ApiError("NotSimulated", f"The sandbox does not simulate {service}:{action}.")
        if service not in _MODULES:
            raise unknown
        private, public = self._account.encode(), ACCOUNT.encode()
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        # An item's values are data, and must sort and add up as they were written.
        body = request.body if service == "dynamodb" else request.body.replace(public, private)
        request = request._replace(headers=headers | {"x-moto-account-id": self._account}, body=body)
        with _LOCK:
            self._used.add(service)
            try:
                reply = _ask_dynamodb(request) if service == "dynamodb" else _ask_application(service, request)
            except NotImplementedError as error:
                raise unknown from error
            finally:
                # For its dashboard, moto keeps every object that it ever made, down to each copy of an item.
                reset_model_data()
        found = {name.lower(): value for name, value in reply.headers.items()}
        kept = {name: found[name.lower()] for name in ("Content-Type", "x-amzn-errortype") if name.lower() in found}
        return Reply(reply.status, kept, reply.body.replace(private, public))

    def call(self, service: str, action: str, params: Params) -> Params:
        """For an action that moto gets nearly right."""
        operation = model(service).operation_model(action)
        wire = create_serializer(model(service).protocol, include_validation=False).serialize_to_request(
            params, operation
        )
        body = urlencode(wire["body"]).encode() if isinstance(wire["body"], dict) else wire["body"]
        headers = {name.lower(): value for name, value in wire["headers"].items()}
        reply = self.forward(service, action, Request(wire["method"], wire["url_path"], headers, body))
        result = parse(operation, reply)
        if reply.status >= 300:
            raise ApiError(result["Error"]["Code"], result["Error"]["Message"], reply.status)
        return result


def parse(operation: OperationModel, reply: Reply) -> Params:
    headers = {name.lower(): value for name, value in reply.headers.items()}
    response = {"status_code": reply.status, "headers": headers, "body": reply.body}
    parser: Any = create_parser(operation.service_model.protocol)
    result: Params = parser.parse(response, operation.output_shape)
    result.pop("ResponseMetadata", None)
    return result


def _ask_application(service: str, request: Request) -> Reply:
    given = list(request.headers.items())
    builder = EnvironBuilder(request.target, method=request.method, headers=given, data=request.body)
    chunks, status, headers = run_wsgi_app(_application(service), builder.get_environ(), buffered=True)
    return Reply(int(status[:3]), dict(headers), b"".join(chunks))


def _ask_dynamodb(request: Request) -> Reply:
    """The busiest service has one route, so it does without Flask."""
    headers = {name: value for name, value in request.headers.items() if name in _READ_BY_DYNAMODB}
    asked = MotoRequest.from_primitives(request.method, "http://127.0.0.1/", headers, request.body)
    status, reply_headers, body = DynamoHandler.dispatch(asked)
    return Reply(int(status), reply_headers, body.encode() if isinstance(body, str) else body)


def _backends(service: str) -> Any:
    return get_backend(_MODULES[service])  # type: ignore[call-overload]


@cache
def _application(service: str) -> Any:
    return create_backend_app(_MODULES[service])  # type: ignore[arg-type]
