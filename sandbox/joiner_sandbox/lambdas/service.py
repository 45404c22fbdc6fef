"""Runs functions on demand, reusing warm environments."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from joiner_sandbox.errors import SandboxError
from joiner_sandbox.forks import Forks
from joiner_sandbox.isolation import child_environment
from joiner_sandbox.lambdas.environment import Environment, Function, Invocation
from joiner_sandbox.stack import FUNCTION, Stack, name_in

log = logging.getLogger(__name__)


def functions_of(stack: Stack) -> list[Function]:
    return [
        Function(
            name=function["Handler"].split(".")[-2],
            arn=stack.arn(logical_id),
            handler=function["Handler"],
            role=name_in(function["Role"]),
            timeout=function.get("Timeout", 3),
            memory=function.get("MemorySize", 128),
            concurrency=function.get("ReservedConcurrentExecutions"),
            variables=function.get("Environment", {}).get("Variables", {}),
        )
        for logical_id, function in stack.all(FUNCTION).items()
    ]


class Lambdas:
    """A function is named by its handler's module, its name in AWS or its ARN. None means all of them."""

    def __init__(
        self,
        functions: list[Function],
        credentials: Callable[[str], Mapping[str, str]],
        forks: Forks,
        logs: Path,
    ) -> None:
        self.functions = {function.name: function for function in functions}
        # The latest invocations, oldest first; those under way have no `ended`.
        self.invocations: deque[Invocation] = deque(maxlen=10_000)
        self._credentials = credentials
        self._forks = forks
        self._logs = logs
        self._overrides: Mapping[str, str] = {}
        self._changed = threading.Condition()
        self._idle: dict[str, list[Environment]] = {name: [] for name in self.functions}
        self._busy: dict[str, set[Environment]] = {name: set() for name in self.functions}
        self._stale: set[Environment] = set()
        self._paused: set[str] = set()
        self._triggered: Counter[str] = Counter()
        self._halted = False
        self._halts = 0

    def find(self, name: str) -> Function:
        for function in self.functions.values():
            if name in (function.name, function.aws_name, function.arn):
                return function
        raise SandboxError(f"No function is called {name!r}. There are: {', '.join(self.functions)}.")

    def log_file(self, name: str) -> Path:
        return self._logs / f"{self.find(name).name}.log"

    def invoke(self, name: str, event: Any) -> Invocation:
        """Waits for the function's turn, if its concurrency is reserved, and then for its end."""
        function = self.find(name)
        invocation = Invocation(function.name, event)
        environment = self._acquire(function)
        if environment is None:
            invocation.error = "The sandbox is stopping or resetting"
            return invocation
        self.invocations.append(invocation)
        try:
            environment.run(invocation)
        finally:
            self._release(function, environment, reusable=invocation.ended is not None)
        if invocation.error:
            log.warning("%s failed: %s", function.name, invocation.error)
        return invocation

    def invoke_later(self, name: str, event: Any) -> None:
        threading.Thread(target=self.invoke, args=[self.find(name).name, event], daemon=True).start()

    def running(self, name: str | None = None) -> int:
        """Work that a trigger has taken counts from that moment, though its invocation starts later."""
        return sum(max(len(self._busy[each]), self._triggered[each]) for each in self._names(name))

    def make_cold(self, name: str | None = None) -> None:
        """The next invocation starts a new process. Those under way finish."""
        with self._changed:
            for each in self._names(name):
                self._stale |= self._busy[each]
                while self._idle[each]:
                    self._idle[each].pop().close()

    def kill(self, name: str | None = None) -> None:
        """Like `make_cold`, but invocations under way die where they are."""
        with self._changed:
            self.make_cold(name)
            for each in self._names(name):
                for environment in self._busy[each]:
                    environment.kill()

    def set_variables(self, overrides: Mapping[str, str]) -> None:
        """Lays these over every function's environment, in place of the previous overrides."""
        with self._changed:
            self._overrides = overrides
            self.make_cold()

    def deploy(self, functions: list[Function], forks: Forks) -> None:
        """New invocations run the code that `forks` has loaded. As on Lambda, those under way finish on the old."""
        with self._changed:
            self.make_cold()
            self.functions, self._forks = {function.name: function for function in functions}, forks
            for name in self.functions:
                self._idle.setdefault(name, [])
                self._busy.setdefault(name, set())

    def pause(self, name: str | None = None) -> None:
        """The function's queue and schedule stop invoking it. `invoke` still does."""
        with self._changed:
            self._paused |= set(self._names(name))

    def resume(self, name: str | None = None) -> None:
        with self._changed:
            self._paused -= set(self._names(name))
            self._changed.notify_all()

    def await_resumed(self, name: str, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.is_paused(name), seconds)

    def is_paused(self, name: str) -> bool:
        return self._halted or self.find(name).name in self._paused

    @contextmanager
    def triggering(self, name: str) -> Iterator[bool]:
        """Whether a trigger may take work for the function, which stays true until the block ends."""
        with self._changed:
            yield not self.is_paused(name)

    def dispatch(self, name: str, work: Callable[[], object]) -> threading.Thread:
        """Call it while `triggering`. The function is `running` until `work` has ended, in its own thread."""

        def run() -> None:
            try:
                work()
            finally:
                with self._changed:
                    self._triggered[name] -= 1
                    self._changed.notify_all()

        self._triggered[name] += 1
        (thread := threading.Thread(target=run, name=name, daemon=True)).start()
        return thread

    def halt(self) -> None:
        """Kills everything, and refuses invocations, those already waiting included."""
        with self._changed:
            self._halted = True
            self._halts += 1
            self.kill()
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self.running(), timeout=30)

    def restart(self) -> None:
        with self._changed:
            self._halted = False
            self._changed.notify_all()

    def _names(self, name: str | None) -> list[str]:
        return [self.find(name).name] if name else list(self.functions)

    def _acquire(self, function: Function) -> Environment | None:
        idle, busy = self._idle[function.name], self._busy[function.name]
        with self._changed:
            halts = self._halts
            self._changed.wait_for(lambda: self._halts != halts or len(busy) != function.concurrency)
            if self._halted or self._halts != halts:
                return None
            if idle:
                environment = idle.pop()
            else:
                variables = child_environment({**function.variables, **self._overrides})
                variables |= self._credentials(function.role)
                environment = Environment(function, variables, self._forks, self.log_file(function.name))
            busy.add(environment)
            return environment

    def _release(self, function: Function, environment: Environment, *, reusable: bool) -> None:
        with self._changed:
            self._busy[function.name].remove(environment)
            if reusable and environment.alive and environment not in self._stale:
                self._idle[function.name].append(environment)
            else:
                self._stale.discard(environment)
                environment.close()
            self._changed.notify_all()
