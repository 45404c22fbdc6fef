"""One execution environment: a handler under awslambdaric, and the Runtime API that feeds it."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from joiner_sandbox.forks import Forks
from joiner_sandbox.loopback import Reply, Server

# Far more than Lambda's 10 s, because here every function shares a few cores with the cluster.
INIT_SECONDS = 120


@dataclass(frozen=True)
class Function:
    # The handler's module, such as "provision".
    name: str
    arn: str
    handler: str
    role: str
    timeout: float
    memory: int = 128
    concurrency: int | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def aws_name(self) -> str:
        return self.arn.rpartition(":")[2]


@dataclass
class Invocation:
    function: str
    event: Any
    cold: bool = False
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    # Seconds since the epoch; `started` is when the handler got the event, after any cold start.
    started: float | None = None
    ended: float | None = None
    result: Any = None
    error: str | None = None


class Environment:
    def __init__(self, function: Function, variables: Mapping[str, str], forks: Forks, log: Path) -> None:
        self._function = function
        self._log = log
        self._cold = True
        self._current = Invocation(function.name, None)
        # Nothing serves between invocations: the runtime's request for the next waits in the socket's backlog.
        self._server = Server(self._respond)
        runtime = {
            "AWS_LAMBDA_RUNTIME_API": self._server.address,
            "AWS_LAMBDA_FUNCTION_NAME": function.aws_name,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(function.memory),
            "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        }
        self._process = forks.python(["-m", "awslambdaric", function.handler], log=log, env={**variables, **runtime})

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, invocation: Invocation) -> None:
        invocation.cold, self._cold = self._cold, False
        self._current = invocation
        init_deadline = time.time() + INIT_SECONDS
        while invocation.ended is None:
            alive = self.alive
            self._server.handle_request()
            deadline = invocation.started + self._function.timeout if invocation.started else init_deadline
            if invocation.ended is None and not alive:
                self._end(f"Runtime exited with status {self._process.poll()}")
            elif invocation.ended is None and time.time() > deadline:
                self.kill()
                self._end(f"Task timed out after {self._function.timeout} seconds")
        seconds = invocation.ended - (invocation.started or invocation.ended)
        with self._log.open("a") as log:
            print(f"REPORT {invocation.id} {seconds * 1000:.0f} ms", invocation.error or "", file=log)

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._server.server_close()

    def _respond(self, path: str, body: Any) -> Reply:
        invocation = self._current
        if path.endswith("/invocation/next"):
            invocation.started = time.time()
            headers = {
                "Lambda-Runtime-Aws-Request-Id": invocation.id,
                "Lambda-Runtime-Deadline-Ms": str(int((invocation.started + self._function.timeout) * 1000)),
                "Lambda-Runtime-Invoked-Function-Arn": self._function.arn,
            }
            return Reply(invocation.event, headers=headers)
        if path.endswith("/error"):
            self._end(f"{body.get('errorType')}: {body.get('errorMessage')}")
            if path.endswith("/init/error"):
                self.kill()
        else:
            invocation.result = body
            self._end(None)
        return Reply({"status": "OK"}, 202)

    def _end(self, error: str | None) -> None:
        self._current.error, self._current.ended = error, time.time()
