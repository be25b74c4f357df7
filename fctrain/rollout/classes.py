"""Turns a user's plain class into an `Environment`. The class has the shape that TRL's `environment_factory` takes.

`reset(**setup)` prepares a task, and every other public method is a tool. `state`, `system`, `get_reward()` and the
class method `generate_task(split, rng)` are optional. Any method may be async.
"""

import asyncio
import inspect
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from types import MethodType
from typing import Any

from pydantic import PydanticUserError

from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.data.sources import RawRow, RowSource
from fctrain.data.sources.memory import json_row
from fctrain.errors import FctrainError
from fctrain.rollout.environment import Environment
from fctrain.rollout.state import snapshot
from fctrain.rollout.task_sources import generated_source, stored_rows
from fctrain.tools.decorator import Tool, tool
from fctrain.tools.earlier_descriptions import with_earlier_descriptions
from fctrain.tools.toolbox import code_digest, invalid_call_result, run_tool

_NOT_TOOLS = ("reset", "get_reward", "state", "system", "generate_task")


def environment_of_class(cls: type, name: str, *, earlier_descriptions: bool = False) -> Environment:
    """Checks that the class is an environment, and builds its tools' schemas. Messages call it `name`."""
    if not callable(getattr(cls, "reset", None)):
        raise FctrainError(f"{name} has no reset method. An environment needs reset(self, **setup).")
    # In alphabetical order, as TRL lists them. `@tool` on a method is allowed, and changes nothing.
    members = {key: value._function if isinstance(value, Tool) else value for key, value in inspect.getmembers(cls)}
    functions = {key: value for key, value in members.items() if inspect.isfunction(value)}
    tools = {}
    for key, function in functions.items():
        if key.startswith("_") or key in _NOT_TOOLS:
            continue
        is_static = isinstance(inspect.getattr_static(cls, key), staticmethod)
        try:  # Binding the function to a stand-in leaves `self` out of its schema.
            tools[key] = tool(function if is_static else MethodType(function, cls))
        except (TypeError, NameError, PydanticUserError) as error:
            advice = "Every public method is a tool; start a helper's name with an underscore"
            raise FctrainError(f"{name}.{key} cannot be a tool: {error}. {advice}.") from error
    if not tools:
        raise FctrainError(f"{name} has no tools. Its public methods other than reset are the tools.")
    if earlier_descriptions:
        tools = {key: with_earlier_descriptions(made) for key, made in tools.items()}
    create = partial(_ClassBackend, cls, {made._spec.name: made for made in tools.values()})
    return Environment(name, code_digest(functions.values()), create, partial(_task_rows, cls, name))


class _ClassBackend:
    """One instance of a user's class, as a `Backend`."""

    def __init__(self, cls: type, tools: Mapping[str, Tool[..., Any]]) -> None:
        self._instance: Any = cls()
        self._tools = tools
        self._specs = tuple(made._spec for made in tools.values())
        self._runner = asyncio.Runner()  # one event loop for all calls, because async connections are tied to theirs

    def reset(self, setup: dict[str, Any]) -> str:
        observation = self._awaited(self._instance.reset(**setup))
        return observation if isinstance(observation, str) else ""

    def system(self) -> str:
        system = self._optional("system") or ""
        if not isinstance(system, str):
            raise TypeError(f"it must be text, not {type(system).__name__}")
        return system

    def tools(self, turn: int) -> tuple[ToolSpec, ...]:
        return self._specs

    def run(self, call: ToolCall) -> str:
        if rejection := invalid_call_result(call, self._specs):
            return rejection
        bound = replace(self._tools[call.name], _function=getattr(self._instance, call.name))
        return run_tool(bound, call, self._awaited)

    def state(self) -> Any:
        return snapshot(self._optional("state"))

    def reward(self) -> float | None:
        if not hasattr(type(self._instance), "get_reward"):
            return None
        reward = float(self._awaited(self._instance.get_reward()))
        if not math.isfinite(reward):
            raise ValueError(f"the reward is {reward}")
        return reward

    def close(self) -> None:
        self._instance = None  # so that its connections are released on the thread that opened them
        self._runner.close()

    def _optional(self, name: str) -> Any:
        """Returns the value of an attribute, property or method, or None if the instance has none of that name."""
        # `hasattr` would hide an AttributeError that a property raises.
        if inspect.getattr_static(self._instance, name, None) is None:
            return None
        value = getattr(self._instance, name)
        return self._awaited(value() if callable(value) else value)

    def _awaited(self, value: Any) -> Any:
        async def result() -> Any:
            return await value

        return self._runner.run(result()) if inspect.isawaitable(value) else value


def _task_rows(cls: Any, name: str, source: RowSource, seed: int) -> Iterator[RawRow]:
    """Yields the tasks in a file, or for a source such as `test:500`, as many generated tasks as are asked for."""
    generated = generated_source(source)
    if not generated:
        yield from stored_rows(source)
        return
    if not hasattr(cls, "generate_task"):
        raise FctrainError(f"There is no file {source}, and {name} has no generate_task method. Give a file of tasks.")
    split = generated.split
    for number in count(1):
        # The held-out tasks do not depend on the seed, so that any two models can be compared on them.
        rng = random.Random(f"{split} {number} {seed if split == 'train' else 0}")
        try:
            row = json_row(cls.generate_task(split, rng))
        except Exception as error:
            raise FctrainError(f"{name}.generate_task(split, rng) raised {type(error).__name__}: {error}") from error
        yield RawRow(split, number, None, {"id": f"{split}-{number}"} | row if isinstance(row, dict) else row)
