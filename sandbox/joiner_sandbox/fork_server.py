"""The process behind `Forks`. It imports libraries but no handler, so a fork starts with no client and no cache."""

import gc
import importlib
import importlib.util
import os
import pkgutil
import platform
import runpy
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import botocore.hooks
import botocore.session
from botocore.client import ClientCreator
from botocore.loaders import create_loader
from pydantic import BaseModel

import joiner

# Not awslambdaric's client, which reads the Runtime API's address as it is imported.
_LIBRARIES = (
    "aws_lambda_powertools",
    "aws_lambda_powertools.utilities.batch",
    "aws_lambda_powertools.utilities.data_classes",
    "aws_lambda_powertools.utilities.typing",
    "awslambdaric.lambda_context",
    "awslambdaric.lambda_runtime_log_utils",
    "awslambdaric.lambda_runtime_marshaller",
    "encodings.idna",
)
_SERVICES = ("dynamodb", "ec2", "eks", "iam", "lambda_", "sqs", "ssm", "sts")
_ITEM = {"pk": {"S": "-"}}
# The calls that most cold starts make.
_CALLS: dict[str, dict[str, dict[str, Any]]] = {
    "dynamodb": {
        "get_item": {"TableName": "table", "Key": _ITEM},
        "put_item": {"TableName": "table", "Item": _ITEM},
        "query": {"TableName": "table"},
    },
    "ec2": {"describe_instances": {}, "describe_subnets": {}, "describe_security_groups": {}, "describe_images": {}},
    "eks": {"describe_cluster": {"name": "cluster"}},
    "sqs": {"send_message": {"QueueUrl": "queue", "MessageBody": "-"}},
    "ssm": {"get_parameter": {"Name": "name"}},
    "sts": {"get_caller_identity": {}},
}
_DERIVED = (
    (ClientCreator, "_load_service_model"),
    (ClientCreator, "_create_methods"),
    (ClientCreator, "_create_name_mapping"),
    (botocore.hooks.EventAliaser, "_alias_event_name"),
)


def main(descriptor: int) -> None:
    _preload()
    connection = Connection(descriptor)
    # Forks go by number, since the id of a process that has been waited for may come to mean another.
    pids: list[int] = []
    statuses: dict[int, int] = {}
    while True:
        try:
            verb, *arguments = connection.recv()
        except EOFError:
            return
        if verb == "start":
            if not (pid := os.fork()):
                connection.close()
                _become(*arguments)
            pids.append(pid)
            connection.send(len(pids) - 1)
            continue
        (number,) = arguments
        if number not in statuses:
            if verb == "kill":
                os.kill(pids[number], signal.SIGKILL)
            ended, status = os.waitpid(pids[number], 0 if verb == "kill" else os.WNOHANG)
            if ended:
                statuses[number] = os.waitstatus_to_exitcode(status)
        connection.send(statuses.get(number))


def _preload() -> None:
    gc.disable()
    for name in (*_LIBRARIES, *(module.name for module in pkgutil.walk_packages(joiner.__path__, "joiner."))):
        try:
            importlib.import_module(name)
        except Exception:
            # A function that needs the module then fails as it would on Lambda.
            traceback.print_exc()
    _build_models(BaseModel)
    _prepare_clients()
    _read_settings()
    # Or each fork's collector would copy every page.
    gc.freeze()
    gc.enable()


def _build_models(base: type[BaseModel]) -> None:
    """Joiner's models build their validators on first use, which every fork would repeat."""
    for model in base.__subclasses__():
        if model.__module__.startswith("joiner."):
            model.model_rebuild(raise_errors=False)
        _build_models(model)


def _prepare_clients() -> None:
    """Making a client is mostly deriving things from its service's description, which are the same in every fork."""
    loader = create_loader()
    botocore.session.create_loader = lambda search_path_string=None: loader
    for owner, method in _DERIVED:
        setattr(owner, method, _shared(getattr(owner, method)))
    # Each handler that a session registers is checked for `**kwargs`.
    botocore.hooks.accepts_kwargs = cache(botocore.hooks.accepts_kwargs)
    aws = importlib.import_module("joiner.aws.client").Aws("us-east-1")
    for service in _SERVICES:
        client = getattr(aws, service)
        client.meta.service_model.shape_for_error_code("")
        _rehearse(client, _CALLS.get(service, {}))
        client.close()


def _rehearse(client: Any, calls: dict[str, dict[str, Any]]) -> None:
    """Takes each call as far as it goes before anything is sent."""

    def stop(**_: object) -> NoReturn:
        raise InterruptedError

    client.meta.events.register_last("request-created", stop)
    for method, params in calls.items():
        client.can_paginate(method)
        with suppress(InterruptedError):
            getattr(client, method)(**params)


def _read_settings() -> None:
    """The first reading works out how to read each field. Here it then fails, for want of a function's variables."""
    with suppress(ValueError):
        importlib.import_module("joiner.settings").Settings()


def _shared(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method whose result follows from its arguments, whichever object is asked."""
    results: dict[tuple[Any, ...], Any] = {}

    def recall(self: object, *arguments: Any) -> Any:
        if arguments not in results:
            results[arguments] = method(self, *arguments)
        found = results[arguments]
        # botocore adds to a client's methods.
        return dict(found) if isinstance(found, dict) else found

    return recall


def _become(arguments: list[str], log: str, env: dict[str, str]) -> NoReturn:
    status = 1
    try:
        output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ.clear()
        os.environ.update(env)
        # Last, or the handlers could come from another Joiner than the library that is already loaded.
        sys.path += filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
        if "AWS_LAMBDA_RUNTIME_API" in env:
            _log_cold_start()
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            sys.path.insert(0, str(Path(sys.argv[0]).parent))
            runpy.run_path(sys.argv[0], run_name="__main__")
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _log_cold_start() -> None:
    specs = map(importlib.util.find_spec, ("joiner", "joiner_functions", "botocore"))
    print("INIT_START", platform.python_version(), *(spec.origin for spec in specs if spec), sep="\t", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
