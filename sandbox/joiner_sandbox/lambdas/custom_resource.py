"""CloudFormation's half of a custom resource: invoke its function, and take the answer at `ResponseURL`."""

import uuid
from typing import Literal

from joiner.api.base import Json
from joiner_sandbox.errors import SandboxError
from joiner_sandbox.lambdas.service import Lambdas
from joiner_sandbox.loopback import Reply, Server
from joiner_sandbox.processes import tail
from joiner_sandbox.stack import INSTALLATION, Stack
from joiner_stacks.synth import ACCOUNT, REGION


class Installation:
    def __init__(self, stack: Stack, lambdas: Lambdas) -> None:
        ((self._logical_id, self.properties),) = stack.all(INSTALLATION).items()
        self._lambdas = lambdas
        self._physical_id: str | None = None
        # Whether anything has been sent since the creation.
        self.changed = False

    def send(self, request_type: Literal["Create", "Update", "Delete"], **changes: str) -> Json:
        """Returns the function's answer, and raises where the stack would fail or hang."""
        self.changed = self._physical_id is not None
        function = self.properties["ServiceToken"]
        properties = self.properties | changes
        answers: list[Json] = []

        def record(path: str, answer: Json) -> Reply:
            answers.append(answer)
            return Reply({})

        with Server(record) as server:
            server.start()
            event = self._event(request_type, properties, server.url)
            invocation = self._lambdas.invoke(function, event)
        if not answers or answers[0].get("Status") != "SUCCESS":
            reason = answers[0].get("Reason") if answers else invocation.error or "it sent no answer"
            raise SandboxError(f"The install function failed: {reason}\n{tail(self._lambdas.log_file(function))}")
        answer = answers[0]
        if not answer.get("PhysicalResourceId") or any(
            answer.get(key) != event[key] for key in ("StackId", "RequestId", "LogicalResourceId")
        ):
            raise SandboxError(f"CloudFormation would refuse this answer from the install function: {answer}")
        self.properties, self._physical_id = properties, answer["PhysicalResourceId"]
        return answer

    def _event(self, request_type: str, properties: Json, url: str) -> Json:
        event = {
            "RequestType": request_type,
            "ServiceToken": properties["ServiceToken"],
            "ResponseURL": f"{url}/response",
            "StackId": f"arn:aws:cloudformation:{REGION}:{ACCOUNT}:stack/sandbox/{uuid.UUID(int=0)}",
            "RequestId": str(uuid.uuid4()),
            "LogicalResourceId": self._logical_id,
            "ResourceType": INSTALLATION,
            "ResourceProperties": properties,
        }
        if request_type != "Create":
            event["PhysicalResourceId"] = self._physical_id
        if request_type == "Update":
            event["OldResourceProperties"] = self.properties
        return event
