"""`Toolbox` validates a call and runs it. It always returns JSON text, even when the tool raises."""

import asyncio
import hashlib
import inspect
import marshal
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.tools.background import in_background
from fctrain.tools.decorator import Tool
from fctrain.tools.failures import error_result, result_of_exception
from fctrain.tools.schema import argument_error, find_tool, no_such_tool


class ToolError(Exception):
    """Raise this in a tool to tell the model why it failed, and whether trying again can help."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class Toolbox:
    """A set of `@tool` functions that a model may call. Their names must be different."""

    def __init__(self, tools: Iterable[Tool[..., Any]]) -> None:
        self._tools: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise TypeError(f"{tool!r} is not a tool; decorate it with @tool")
            if self._tools.setdefault(tool._spec.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool._spec.name}")

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools' definitions, in the format of OpenAI's `tools` list."""
        return [tool.schema for tool in self._tools.values()]

    def run(self, name: str, arguments: Mapping[str, Any]) -> str:
        """Validates the arguments, runs the named tool, and returns its result as JSON text.

        A failure is not raised. It is returned as `{"error": {"type", "message", "retryable"}}`, for the model to read.
        """
        call = ToolCall.of(name, arguments)
        return invalid_call_result(call, specs_of(self)) or run_tool(self._tools[name], call, _wait)


def run_tool(tool: Tool[..., Any], call: ToolCall, wait: Callable[[Awaitable[Any]], Any]) -> str:
    """Runs a call that fits the tool's schema, and returns its result or its failure as JSON text.

    `wait` runs an async tool to its end. A tool that returns the text of a JSON object or array is not encoded again.
    """
    try:
        typed = tool._arguments.model_validate_json(call.arguments_json)
    except ValidationError as error:
        details = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        return error_result("invalid_arguments", f"{call} — {details}", retryable=True)
    except Exception as error:  # noqa: BLE001 (a validator in the tool's own types is broken)
        return result_of_exception(error)
    try:
        result = tool(**{str(field.alias): getattr(typed, key) for key, field in type(typed).model_fields.items()})
        if inspect.isawaitable(result):
            result = wait(result)
        if isinstance(result, str) and isinstance(strict_json.parsed(result), dict | list):
            return result
        return strict_json.dumps(to_jsonable_python(result))
    except ToolError as error:
        return error_result("tool_error", str(error), retryable=error.retryable)
    except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001 (it goes back to the model)
        return result_of_exception(error)


def specs_of(toolbox: Toolbox) -> tuple[ToolSpec, ...]:
    """Returns a `ToolSpec` for each tool. This is not a method, to keep it out of `Toolbox`'s public API."""
    return tuple(tool._spec for tool in toolbox._tools.values())


def merge_toolboxes(toolboxes: Iterable[Toolbox]) -> Toolbox:
    """Puts the tools of several toolboxes into one. Raises ValueError if two different tools share a name."""
    return Toolbox(tool for toolbox in toolboxes for tool in toolbox._tools.values())


def source_digest(toolbox: Toolbox) -> str:
    """Returns a hash of the Python files that define the tools, so that saved episodes are run again after an edit."""
    return code_digest(tool._function for tool in toolbox._tools.values())


def code_digest(functions: Iterable[Callable[..., Any]]) -> str:
    """Returns a hash of the files that define the functions. One from a notebook adds its bytecode."""
    codes = [code for function in functions if (code := getattr(inspect.unwrap(function), "__code__", None))]
    files = sorted(filter(Path.is_file, {Path(code.co_filename) for code in codes}))
    contents = [path.read_bytes() for path in files]
    contents += [marshal.dumps(code) for code in codes if Path(code.co_filename) not in files]
    return hashlib.sha256(b"".join(contents)).hexdigest()


def invalid_call_result(call: ToolCall, tools: Sequence[ToolSpec]) -> str | None:
    """Returns the error result for a call with an unknown tool or invalid arguments, or None if the call may run."""
    if not (tool := find_tool(tools, call.name)):
        return error_result("unknown_tool", no_such_tool(tools, call.name), retryable=True)
    message = argument_error(tool, call)
    return error_result("invalid_arguments", message, retryable=True) if message else None


def _wait(awaitable: Awaitable[Any]) -> Any:
    async def result() -> Any:
        return await awaitable

    # `asyncio.run` fails on a thread whose event loop is already running, as in a notebook, so it gets a new thread.
    return in_background(lambda: asyncio.run(result())).result()
