"""`Toolbox` validates a call and runs it. It always returns JSON text, even when the tool raises."""

import asyncio
import hashlib
import inspect
import marshal
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from fctrain.chat import strict_json
from fctrain.chat.conversation import ToolCall, ToolSpec
from fctrain.tools.background import in_background
from fctrain.tools.decorator import Connection, Tool, tool
from fctrain.tools.failures import error_result, result_of_exception
from fctrain.tools.methods import has_methods, method_tools
from fctrain.tools.picking import pick
from fctrain.tools.schema import argument_error, find_tool, no_such_tool


class ToolError(Exception):
    """Raise this in a tool to tell the model why it failed, and whether trying again can help."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class Toolbox:
    """A set of tools that a model may call. Their names must be different.

    Each item is a `@tool` function, a pair of a schema and a callable, another `Toolbox`, or an object whose methods
    are tools. As a context manager, a toolbox closes itself at the end of the block.
    """

    def __init__(self, tools: Iterable[Any]) -> None:
        self._tools: dict[str, Tool[..., Any]] = {}
        for item in tools if isinstance(tools, Iterable) and not is_pair(tools) else [tools]:
            for made in tools_of(item):
                if self._tools.setdefault(made._spec.name, made) != made:
                    raise ValueError(f"two tools are named {made._spec.name}")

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

    def pick(self, *names: str) -> "Toolbox":
        """Returns a toolbox of some of these tools. Raises FctrainError if a name matches none.

        A name is that of a tool, an MCP server or an OpenAPI tag, and may have the wildcards `*` and `?`. With a
        leading `-`, it leaves those tools out.
        """
        return Toolbox(pick_tools(list(self._tools.values()), names))

    def close(self) -> None:
        """Stops the tools' MCP servers, and closes their HTTP connections. A later call opens them again."""
        for connection in connections_of(self):
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_pair(item: object) -> bool:
    """Whether the item is `(schema, callable)`."""
    match item:
        case [Mapping(), function]:
            return callable(function) and not isinstance(function, Tool)
    return False


def tools_of(item: Any) -> list[Tool[..., Any]]:
    """Returns the tools that one item of a `Toolbox` stands for. Raises TypeError if it stands for none."""
    if isinstance(item, Tool):
        if item._needs_self:
            raise TypeError(f"{item._spec.name} is a method; take it from an object, and not from its class")
        return [item]
    if isinstance(item, Toolbox):
        return list(item._tools.values())
    if is_pair(item):
        return [tool(item[1], schema=item[0])]
    if isinstance(item, type):
        raise TypeError(f"{item.__name__} is a class; give an object of it")
    if not has_methods(item):
        raise TypeError(f"{item!r} is not a tool; decorate it with @tool")
    return method_tools(item)


def pick_tools(tools: Sequence[Tool[..., Any]], patterns: Sequence[str]) -> list[Tool[..., Any]]:
    return pick(tools, patterns, lambda made: (made._spec.name, *made._groups))


def run_tool(tool: Tool[..., Any], call: ToolCall, wait: Callable[[Awaitable[Any]], Any]) -> str:
    """Runs a call that fits the tool's schema, and returns its result or its failure as JSON text.

    `wait` runs an async tool to its end. A tool that returns the text of a JSON object or array is not encoded again.
    """
    try:
        arguments = _typed_arguments(tool, call)
    except ValidationError as error:
        details = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        return error_result("invalid_arguments", f"{call} — {details}", retryable=True)
    except Exception as error:  # noqa: BLE001 (a validator in the tool's own types is broken)
        return result_of_exception(error)
    try:
        result = tool(**arguments)
        if inspect.isawaitable(result):
            result = wait(result)
        if isinstance(result, str) and isinstance(strict_json.parsed(result), dict | list):
            return result
        return strict_json.dumps(to_jsonable_python(result))
    except ToolError as error:
        return error_result("tool_error", str(error), retryable=error.retryable)
    except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001 (it goes back to the model)
        return result_of_exception(error)


def _typed_arguments(tool: Tool[..., Any], call: ToolCall) -> dict[str, Any]:
    if not tool._arguments:
        return call.arguments
    typed = tool._arguments.model_validate_json(call.arguments_json)
    return {str(field.alias): getattr(typed, key) for key, field in type(typed).model_fields.items()}


def specs_of(toolbox: Toolbox) -> tuple[ToolSpec, ...]:
    """Returns a `ToolSpec` for each tool. This is not a method, to keep it out of `Toolbox`'s public API."""
    return tuple(tool._spec for tool in toolbox._tools.values())


def connections_of(toolbox: Toolbox) -> list[Connection]:
    """Returns the MCP servers and HTTP APIs behind the tools, each once."""
    return list(dict.fromkeys(tool._connection for tool in toolbox._tools.values() if tool._connection))


def source_digest(toolbox: Toolbox) -> str:
    """Returns a hash of the tools' Python files and servers, so that saved episodes are run again after an edit."""
    digest = code_digest(tool._function for tool in toolbox._tools.values() if not tool._connection)
    versions = "".join(connection.version for connection in connections_of(toolbox))
    return hashlib.sha256((digest + versions).encode()).hexdigest() if versions else digest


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
