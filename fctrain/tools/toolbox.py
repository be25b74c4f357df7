"""The executor: validate a call, run it, and answer with JSON whatever happens."""

import asyncio
import hashlib
import inspect
from collections.abc import Awaitable, Iterable, Mapping, Sequence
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
    """A set of `@tool` functions that a model may call."""

    def __init__(self, tools: Iterable[Tool[..., Any]]) -> None:
        self._tools: dict[str, Tool[..., Any]] = {}
        for tool in tools:
            if not isinstance(tool, Tool):
                raise TypeError(f"{tool!r} is not a tool; decorate it with @tool")
            if self._tools.setdefault(tool._spec.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool._spec.name}")

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools' definitions, as OpenAI's `tools` list takes them."""
        return [tool.schema for tool in self._tools.values()]

    def run(self, name: str, arguments: Mapping[str, Any]) -> str:
        """The tool's result as JSON, or `{"error": {"type", "message", "retryable"}}`."""
        call = ToolCall.of(name, arguments)
        if refusal := invalid_call_result(call, specs_of(self)):
            return refusal
        tool = self._tools[name]
        try:
            typed = tool._arguments.model_validate_json(call.arguments_json)
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            return error_result("invalid_arguments", f"{call} — {faults}", retryable=True)
        except Exception as error:  # noqa: BLE001 (a validator in the tool's own types is broken)
            return result_of_exception(error)
        try:
            result = tool(**{str(field.alias): getattr(typed, key) for key, field in type(typed).model_fields.items()})
            return strict_json.dumps(to_jsonable_python(_wait(result) if inspect.isawaitable(result) else result))
        except ToolError as error:
            return error_result("tool_error", str(error), retryable=error.retryable)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001 (it goes back to the model)
            return result_of_exception(error)


def specs_of(toolbox: Toolbox) -> tuple[ToolSpec, ...]:
    return tuple(tool._spec for tool in toolbox._tools.values())


def merge_toolboxes(toolboxes: Iterable[Toolbox]) -> Toolbox:
    return Toolbox(tool for toolbox in toolboxes for tool in toolbox._tools.values())


def source_digest(toolbox: Toolbox) -> str:
    """Changes when a file that defines one of the tools does."""
    codes = (getattr(inspect.unwrap(tool._function), "__code__", None) for tool in toolbox._tools.values())
    files = sorted({Path(code.co_filename) for code in codes if code})
    return hashlib.sha256(b"".join(path.read_bytes() for path in files if path.is_file())).hexdigest()


def invalid_call_result(call: ToolCall, tools: Sequence[ToolSpec]) -> str | None:
    """The result of a call that must not run."""
    if not (tool := find_tool(tools, call.name)):
        return error_result("unknown_tool", no_such_tool(tools, call.name), retryable=True)
    fault = argument_error(tool, call)
    return error_result("invalid_arguments", fault, retryable=True) if fault else None


def _wait(awaitable: Awaitable[Any]) -> Any:
    async def result() -> Any:
        return await awaitable

    # On a thread of its own, since the caller may be inside an event loop, as a notebook is.
    return in_background(lambda: asyncio.run(result())).result()
