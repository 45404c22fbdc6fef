"""The server's side of AWS's wire protocols, driven by botocore's service models.

moto has a codec too, but its query parser scans every key for every structure, which is quadratic in the overrides of
a fleet request.
"""

import base64
import json
import re
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import botocore.session
from botocore.model import OperationModel, OperationNotFoundError, ServiceModel
from botocore.utils import parse_timestamp

from joiner_sandbox.aws.calls import ApiError, Params

# botocore's shape classes differ in their attributes, and are told apart here by `type_name`.
Shape = Any

_XML = {"Content-Type": "text/xml;charset=UTF-8"}
_JSON = {"Content-Type": "application/x-amz-json-1.1"}
# SQS speaks JSON, but SDKs report the codes of its older protocol, which travel in a header.
_SQS_QUERY_CODES = {"QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue"}


class Request(NamedTuple):
    method: str
    target: str
    headers: Mapping[str, str]  # Names in lower case.
    body: bytes


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


@cache
def sdk() -> botocore.session.Session:
    """One session, so that each service's model is read from disk once."""
    return botocore.session.get_session()


@cache
def model(service: str) -> ServiceModel:
    return sdk().get_service_model(service)


def decode(service: str, request: Request) -> tuple[OperationModel, Params]:
    try:
        match model(service).protocol:
            case "ec2" | "query":
                form = _nest(request.body.decode() or urlsplit(request.target).query)
                operation = model(service).operation_model(form.get("Action", ""))
                shape = operation.input_shape
                return operation, _from_form(shape, form, service == "ec2") if shape else {}
            case "json":
                operation = model(service).operation_model(request.headers.get("x-amz-target", "").rpartition(".")[2])
                shape = operation.input_shape
                return operation, _from_json(shape, json.loads(request.body or b"{}")) if shape else {}
            case _:
                return _decode_rest(service, request)
    except OperationNotFoundError as error:
        raise ApiError("InvalidAction", f"The action '{error}' is not valid for {service}.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise ApiError("MalformedInput", f"The request could not be read: {error}") from error


def encode(operation: OperationModel, result: Params) -> Reply:
    shape: Shape = operation.output_shape
    protocol = operation.service_model.protocol
    if protocol in ("ec2", "query"):
        out: list[str] = []
        if shape:
            _to_xml(shape, result, out)
        name, fields = operation.name, "".join(out)
        if protocol == "ec2":
            fields = f"<requestId>{uuid.uuid4()}</requestId>{fields}"
        else:
            fields = f"<{name}Result>{fields}</{name}Result>"
        return Reply(200, _XML, f"<{name}Response>{fields}</{name}Response>".encode())
    status, headers, body = operation.http.get("responseCode", 200), dict(_JSON), dict(result)
    for name in result:
        where = shape.members[name].serialization
        if where.get("location") == "statusCode":
            status = body.pop(name)
        elif where.get("location") == "header":
            headers[where["name"]] = body.pop(name)
    if shape and (payload := shape.serialization.get("payload")):
        return Reply(status, headers, body.get(payload, b""))
    return Reply(status, headers, json.dumps(_to_json(shape, body) if shape else {}).encode())


def encode_error(service: str | None, error: ApiError) -> Reply:
    fields = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    match model(service).protocol if service else "json":
        case "ec2":
            body = f"<Response><Errors>{fields}</Errors><RequestID>{uuid.uuid4()}</RequestID></Response>"
            return Reply(error.status, _XML, body.encode())
        case "query":
            return Reply(error.status, _XML, f"<ErrorResponse>{fields}</ErrorResponse>".encode())
    headers = {**_JSON, "x-amzn-errortype": error.code}
    if service == "sqs":
        headers["x-amzn-query-error"] = f"{_SQS_QUERY_CODES.get(error.code, error.code)};Sender"
    return Reply(error.status, headers, json.dumps({"__type": error.code, "message": error.message}).encode())


def _nest(form: str) -> Params:
    """`A.1.B=x` becomes `{"A": {"1": {"B": "x"}}}`."""
    tree: Params = {}
    for key, value in parse_qsl(form, keep_blank_values=True):
        *path, last = key.split(".")
        node = tree
        for step in path:
            node = node.setdefault(step, {})
        node[last] = value
    return tree


@cache
def _members_by_wire_name(shape: Shape, ec2: bool) -> dict[str, tuple[str, Shape]]:
    members = {}
    for name, member in shape.members.items():
        wire = member.serialization.get("name", name)
        if ec2:
            wire = member.serialization.get("queryName", wire[0].upper() + wire[1:])
        members[wire] = (name, member)
    return members


def _from_form(shape: Shape, node: Any, ec2: bool) -> Any:
    match shape.type_name:
        case "structure":
            known = _members_by_wire_name(shape, ec2)
            return {known[key][0]: _from_form(known[key][1], item, ec2) for key, item in node.items() if key in known}
        case "list":
            items = (node if ec2 else node.get("member", {})) if node else {}
            return [_from_form(shape.member, items[index], ec2) for index in sorted(items, key=int)]
        case "boolean":
            return node == "true"
        case "integer" | "long":
            return int(node)
        case "float" | "double":
            return float(node)
    return _from_json(shape, node)


def _from_json(shape: Shape, value: Any) -> Any:
    match shape.type_name:
        case "structure":
            known = _members_by_wire_name(shape, False)
            return {known[key][0]: _from_json(known[key][1], item) for key, item in value.items() if key in known}
        case "list":
            return [_from_json(shape.member, item) for item in value]
        case "map":
            return {key: _from_json(shape.value, item) for key, item in value.items()}
        case "blob":
            return base64.b64decode(value)
        case "timestamp":
            return parse_timestamp(value)
    return value


@cache
def _routes(service: str) -> list[tuple[re.Pattern[str], OperationModel]]:
    routes = []
    for name in model(service).operation_names:
        operation = model(service).operation_model(name)
        path = operation.http["requestUri"].partition("?")[0].rstrip("/")
        pattern = re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", path)
        routes.append((re.compile(f"{operation.http['method']} {pattern}/?"), operation))
    return routes


def _decode_rest(service: str, request: Request) -> tuple[OperationModel, Params]:
    url = urlsplit(request.target)
    line = f"{request.method} {url.path}"
    route = next(((found, operation) for path, operation in _routes(service) if (found := path.fullmatch(line))), None)
    if route is None:
        raise OperationNotFoundError(line)
    found, operation = route
    shape: Shape = operation.input_shape
    if not shape:
        return operation, {}
    payload = shape.serialization.get("payload")
    params = {payload: request.body} if payload else _from_json(shape, json.loads(request.body or b"{}"))
    places: dict[str, Mapping[str, str]] = {
        "uri": {name: unquote(value) for name, value in found.groupdict().items()},
        "querystring": dict(parse_qsl(url.query)),
        "header": request.headers,
    }
    for wire, (name, member) in _members_by_wire_name(shape, False).items():
        place = member.serialization.get("location")
        value = places.get(place, {}).get(wire.lower() if place == "header" else wire)
        if value is not None:
            params[name] = value.split(",") if member.type_name == "list" else _from_form(member, value, False)
    return operation, params


@cache
def _wire_names(shape: Shape) -> dict[str, tuple[str, Shape]]:
    return {name: (member.serialization.get("name", name), member) for name, member in shape.members.items()}


def _to_xml(shape: Shape, value: Any, out: list[str]) -> None:
    """Fields that the reply's shape lacks are left out, so a request's structure can be echoed as it came."""
    match shape.type_name:
        case "structure":
            known = _wire_names(shape)
            for name, item in value.items():
                if item is not None and name in known:
                    tag, member = known[name]
                    out.append(f"<{tag}>")
                    _to_xml(member, item, out)
                    out.append(f"</{tag}>")
        case "list":
            tag = shape.member.serialization.get("name", "member")
            for item in value:
                out.append(f"<{tag}>")
                _to_xml(shape.member, item, out)
                out.append(f"</{tag}>")
        case "boolean":
            out.append("true" if value else "false")
        case "timestamp":
            out.append(iso_time(value))
        case _:
            out.append(escape(str(value)))


def _to_json(shape: Shape, value: Any) -> Any:
    match shape.type_name:
        case "structure":
            known = _wire_names(shape)
            return {known[name][0]: _to_json(known[name][1], item) for name, item in value.items() if item is not None}
        case "list":
            return [_to_json(shape.member, item) for item in value]
        case "map":
            return {key: _to_json(shape.value, item) for key, item in value.items()}
        case "blob":
            return base64.b64encode(value).decode()
        case "timestamp":
            return value.timestamp()
    return value


def iso_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
