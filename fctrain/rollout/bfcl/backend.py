"""Runs calls on instances of BFCL's classes as the leaderboard does, and takes snapshots of their state.

Some of those classes keep data in their modules, where one attempt would change it for all others. Here each attempt
has its own copy.
"""

import inspect
import json
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from copy import deepcopy
from typing import Any

from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.rollout.bfcl.package import BfclPackage

# These methods set a global value that their result depends on: mpmath's precision, and a long weather report.
_LOCKS = {"logarithm": threading.Lock(), "get_outside_temperature_from_google": threading.Lock()}


class BfclBackend:
    """The instances that one question involves, as a `Backend`. `questions` builds the setup that `reset` takes."""

    def __init__(self, package: BfclPackage) -> None:
        self._package = package
        self._instances: dict[str, Any] = {}  # by the name of their class
        self._class_by_method: dict[str, str] = {}
        self._held_out: dict[str, int] = {}  # the index of the turn from which each held-out tool is offered

    def reset(self, setup: dict[str, Any]) -> str:
        for name, config in setup["initial_config"].items():
            instance = self._package.classes[name]()
            if hasattr(instance, "_load_scenario"):
                instance._load_scenario(config, long_context=setup["long_context"])
            self._instances[name] = deepcopy(instance)  # the padding of a long context is shared until it is copied
        self._class_by_method = self._package.methods(list(self._instances))
        self._held_out = setup["held_out"]
        return ""

    def system(self) -> str:
        return ""

    def tools(self, turn: int) -> tuple[ToolSpec, ...]:
        """Returns the classes' tools. A held-out tool is left out until its turn, and is then added at the end."""
        tools = {tool.name: tool for name in self._instances for tool in self._package.tools[name]}
        from_the_start = [tool for name, tool in tools.items() if name not in self._held_out]
        added = [tools[name] for name, first_turn in self._held_out.items() if first_turn <= turn]
        return (*from_the_start, *added)

    def run(self, call: ToolCall) -> str:
        """Runs any public method, even a held-out one, without checking its arguments against a schema."""
        if call.name not in self._class_by_method:
            return _failure(f"name {call.name!r} is not defined")
        method = getattr(self._instances[self._class_by_method[call.name]], call.name)
        try:
            with _LOCKS.get(call.name) or nullcontext():
                return _result_text(method(**_copied_list_defaults(method) | call.arguments))
        except Exception as error:  # noqa: BLE001 (the model reads it as the call's result)
            return _failure(str(error))

    def state(self) -> Any:
        return _snapshot(self._instances)

    def reward(self) -> None:
        return None

    def close(self) -> None:
        self._instances = {}


def _copied_list_defaults(method: Callable[..., Any]) -> dict[str, Any]:
    """Returns a copy of each default that is a list. `post_tweet` stores its defaults, and `mention` edits them."""
    parameters = inspect.signature(method).parameters
    return {name: list(entry.default) for name, entry in parameters.items() if isinstance(entry.default, list)}


def _result_text(result: Any) -> str:
    """Writes a result as the leaderboard shows it: a dict as JSON if that is possible, and all else as Python does."""
    if isinstance(result, dict):
        with suppress(TypeError, ValueError):
            return json.dumps(result)
    return str(result)


def _failure(message: str) -> str:
    return f"Error during execution: {message}"


def _snapshot(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """Returns a copy in JSON's types. Two copies are equal if the leaderboard's checker finds the values equal.

    An object is compared by its public attributes, which leaves out the working directory and a file's time. A
    directory's `parent` is not compared either. `enclosing` holds the ids of the objects that contain this value.
    """
    if isinstance(value, dict):
        return {_key_text(key): _snapshot(item, enclosing) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_snapshot(item, enclosing) for item in value]
    if isinstance(value, set):
        return sorted(value, key=repr)
    if not hasattr(value, "__dict__"):
        return value
    if id(value) in enclosing:  # `cp` can copy a directory into itself
        return "(a directory that contains itself)"
    attributes = {name: item for name, item in vars(value).items() if not name.startswith("_") and name != "parent"}
    return _snapshot(attributes, (*enclosing, id(value)))


def _key_text(key: Any) -> str:
    """Writes a dict's key as text. As in Python, the key 7 equals 7.0 and differs from "7", so it becomes `[7]`."""
    if isinstance(key, str):
        return key
    is_whole = isinstance(key, int) or (isinstance(key, float) and key.is_integer())
    return f"[{int(key) if is_whole else key}]"
