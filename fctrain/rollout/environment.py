"""What the rollout loop needs of an environment, and the thread on which one instance of it lives."""

import contextvars
import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from fctrain.chat.conversation import Conversation, System, ToolCall, ToolSpec, User
from fctrain.data.sources import RawRow, RowSource
from fctrain.errors import FctrainError, RequestError
from fctrain.rollout.judging import CallRecord, PlayedTurn, judge_turn
from fctrain.rollout.state import same_state
from fctrain.rollout.tasks import Task
from fctrain.verify.verdict import Verdict

R = TypeVar("R")


class Backend(Protocol):
    """One instance of an environment behind a uniform interface. All its methods are called from one thread."""

    def reset(self, setup: dict[str, Any]) -> str:
        """Prepares a task. Returns any text to append to the user's first message."""

    def system(self) -> str:
        """Returns the system prompt, or ""."""

    def tools(self, turn: int) -> tuple[ToolSpec, ...]:
        """Returns the tools that are offered in the user turn with this index."""

    def run(self, call: ToolCall) -> str:
        """Runs a call and returns its result. A failure is returned as a result too, for the model to read."""

    def state(self) -> Any:
        """Returns a snapshot of the state (see `state.snapshot`), or None if there is none."""

    def reward(self) -> float | None:
        """Returns the reward for the attempt so far, or None if the environment gives no rewards."""

    def close(self) -> None:
        """Releases what the instance holds."""


@dataclass(frozen=True)
class Environment:
    """A kind of environment, as `--env` names it: how to make an instance, read its tasks, and judge a turn."""

    name: str
    version: str  # a digest of its code, so that saved attempts are made again after an edit
    create: Callable[[], Backend]
    task_rows: Callable[[RowSource, int], Iterator[RawRow]]  # (a source of tasks, a seed) -> its tasks, as JSON rows
    judge_turn: Callable[[PlayedTurn], Verdict] = judge_turn
    judges_only_calls: bool = False  # an empty or malformed reply ends a turn like an answer, and calls may repeat
    is_benchmark: bool = False

    def require_trainable(self) -> None:
        if self.is_benchmark:
            raise FctrainError(
                f"{self.name} is a benchmark, and its score would mean nothing after training on its tasks. "
                "Use it with fctrain eval, and train in another environment."
            )


class EnvironmentFailure(RequestError):
    """The environment itself broke, as when `reset` raises. The attempt is then an error, and not a failure."""


class Instance:
    """A new instance of an environment, set up for one attempt at a task. Call `close` when the attempt is over.

    The instance is created, used and released on a thread of its own, as a SQLite connection requires. Its methods
    raise EnvironmentFailure if the environment breaks.
    """

    def __init__(self, environment: Environment, task: Task, tool_timeout: float | None) -> None:
        self._name = environment.name
        self._tool_timeout = tool_timeout
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._backend: Backend | None = None
        threading.Thread(target=contextvars.copy_context().run, args=[self._serve], daemon=True).start()
        try:
            self._backend = backend = self._on_thread("__init__", environment.create)
            observation = self._on_thread("reset", lambda: backend.reset(json.loads(task.setup_json)))
            system = self._on_thread("system", backend.system)
            self.tools = self._on_thread("tools", lambda: tuple(map(backend.tools, range(len(task.turns)))))
            self.state = self._on_thread("state", backend.state)
        except BaseException:
            self.close()
            raise
        self.preamble = (System(system),) if system.strip() else ()
        self.observation = observation

    def opening(self, request: str) -> Conversation:
        """Returns the prompt with which an attempt begins: the system prompt, the first request, and the tools."""
        return Conversation((*self.preamble, User(request + self.observation)), self.tools[0])

    def run(self, call: ToolCall) -> CallRecord:
        """Runs a call, and returns its result together with the state that it leaves."""
        backend = self._backend
        assert backend, "the instance is open"
        result = self._on_thread(call.name, lambda: backend.run(call), self._tool_timeout)
        state = self._on_thread("state", backend.state)
        changed = not same_state(self.state, state)
        if changed:
            self.state = state
        return CallRecord(call, result, self.state, changed)

    def read_state(self) -> Any:
        """Reads the state anew. `state` is only as it was after this instance's last call."""
        assert self._backend, "the instance is open"
        return self._on_thread("state", self._backend.state)

    def reward(self) -> float | None:
        assert self._backend, "the instance is open"
        return self._on_thread("get_reward", self._backend.reward)

    def close(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
        if self._backend:
            self._backend.close()

    def _on_thread(self, member: str, work: Callable[[], R], timeout: float | None = None) -> R:
        """Runs `work` on the instance's thread and returns its result. `member` names it in an error message."""
        future: Future[R] = Future()

        def job() -> None:
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 (it is raised again below, on the caller's thread)
                future.set_exception(error)

        self._jobs.put(job)
        if not wait([future], timeout).done:
            # The thread is still busy, so the state can no longer be read.
            raise EnvironmentFailure(f"{self._name}: {member} took more than {timeout:g} s (see --tool-timeout)")
        if error := future.exception():
            raise EnvironmentFailure(f"{self._name}: {member} raised {type(error).__name__}: {error}") from error
        return future.result()
