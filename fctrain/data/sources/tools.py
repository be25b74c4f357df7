"""Loads tools from whatever `tools=` or `--tools` is given.

That may be a file of schemas (JSON, JSON Lines or YAML), an OpenAPI file, a configuration of MCP servers, a Python file
or module, the content of such a file as a dict, anything that a `Toolbox` takes, or a list of any of these. Files of
schemas are read as rows are, and in the same spellings, which is why this module is not in `fctrain.tools.sources`.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.console import log
from fctrain.data.formats.definitions import definitions_in, read_tools
from fctrain.data.sources import read_source
from fctrain.data.sources.memory import json_value
from fctrain.errors import FctrainError, RowError, wrap_os_errors
from fctrain.files import read_yaml
from fctrain.tools.decorator import Tool
from fctrain.tools.methods import has_methods, marks_tools
from fctrain.tools.picking import pick
from fctrain.tools.sources.documents import is_configuration, is_openapi, lists_mcp_servers, shown_to_model
from fctrain.tools.sources.names import SourceName, parse_source_name
from fctrain.tools.sources.python import load_namespace, tools_in_namespace, tools_of_holder
from fctrain.tools.toolbox import Toolbox, is_pair

# `object` stands for an object or a class whose methods are tools.
_OneSource = str | os.PathLike[str] | Mapping[str, Any] | Tool[..., Any] | Toolbox | object
ToolSource = _OneSource | Iterable[_OneSource]

_IN_MEMORY = "tools"  # stands for the file in messages about tools that a program passed


def load_tools(source: ToolSource) -> tuple[ToolSpec, ...]:
    """Loads tool definitions from any source, and converts them to OpenAI's format."""
    return read_definitions(load_entries(source), source)


def read_definitions(entries: list[Any], source: ToolSource) -> tuple[ToolSpec, ...]:
    """Checks and converts what `load_entries` has returned for `source`."""
    try:
        return read_tools([_definition(entry) for entry in entries], "tools")
    except RowError as error:
        raise FctrainError(f"{_prefix(source)}{error}.") from error


def load_definitions(source: ToolSource) -> list[Any]:
    """Loads tool definitions exactly as they are written, unchecked and unconverted, which the linter needs.

    An MCP server runs only for as long as it takes to list its tools.
    """
    return [_definition(entry) for entry in load_entries(source)]


def load_entries(source: ToolSource) -> list[Any]:
    """Like `load_definitions`, but a tool that is more than a schema stays a `Tool`, which knows its groups."""
    return [entry for part in _parts(source) for entry in _load(part, to_run=False, anew=False)]


def load_toolbox(source: ToolSource, *, anew: bool = False) -> Toolbox:
    """Loads tools into a `Toolbox` that can run them. Raises FctrainError if a source has only schemas.

    With `anew`, a module is run again as a file always is, so that its tools start from fresh global variables.
    """
    if isinstance(source, Toolbox):
        return source
    tools = [tool for part in _parts(source) for tool in _load(part, to_run=True, anew=anew)]
    try:
        return Toolbox(tools)
    except ValueError as error:
        raise FctrainError(f"{_prefix(source)}{error}. Leave one out, as in FILE:-NAME.") from error


def can_be_reloaded(source: ToolSource) -> bool:
    """Whether the source names only Python files and modules. Objects and servers would keep their state."""
    return all(isinstance(part, str | os.PathLike) and parse_source_name(part).is_python for part in _parts(source))


def runs_code(name: str) -> bool:
    """Whether loading the tools that `name` gives would run Python code or start an MCP server. This does neither."""
    with suppress(FctrainError):  # loading would fail in the same way
        source = parse_source_name(name)
        return source.is_python or lists_mcp_servers(_read_file(source))
    return False


def _definition(entry: Any) -> Any:
    return entry.schema if isinstance(entry, Tool) else entry


def _parts(source: ToolSource) -> list[Any]:
    is_one = isinstance(source, str | bytes | Mapping) or is_pair(source) or marks_tools(type(source))
    return list(source) if isinstance(source, Iterable) and not is_one else [source]


def _prefix(source: ToolSource) -> str:
    """Returns "PATH: " to begin an error message, or "" if the tools did not come from a file or module."""
    return f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""


def _load(part: Any, *, to_run: bool, anew: bool) -> list[Any]:
    """Returns the tools of one source. Unless they are `to_run`, some may be bare definitions."""
    if isinstance(part, Mapping):
        try:
            value = part if is_openapi(part) else json_value(part, _IN_MEMORY)
        except RowError as error:
            raise FctrainError(f"{error}.") from error
        return _load_document(value, SourceName(_IN_MEMORY), None, to_run)
    if not isinstance(part, str | os.PathLike):
        return _load_object(part, to_run)
    source = parse_source_name(part)
    if source.is_python:
        return _load_module(load_namespace(source.location, "tools", anew=anew), source, to_run)
    return _load_document(_read_file(source), source, source.path, to_run)


def _load_object(part: Any, to_run: bool) -> list[Tool[..., Any]]:
    if isinstance(part, ModuleType):
        return _load_module(vars(part), SourceName(part.__name__), to_run)
    if not has_methods(part) and not is_pair(part):
        if callable(part):
            raise FctrainError(f"{getattr(part, '__name__', part)} is not a tool. Decorate it with @fctrain.tool.")
        raise FctrainError(f"tools must be paths, schemas, @tool functions or a Toolbox, not {type(part).__name__}.")
    try:
        return tools_of_holder(part, to_run=to_run)
    except TypeError as error:
        raise FctrainError(f"{error}.") from error


def _load_module(namespace: Mapping[str, Any], source: SourceName, to_run: bool) -> list[Tool[..., Any]]:
    try:
        tools = tools_in_namespace(namespace, source.patterns, to_run=to_run)
    except (TypeError, ValueError) as error:
        raise FctrainError(f"{source.location}: {error}.") from error
    if not tools:
        raise FctrainError(
            f"{source.location} defines no tools. Decorate functions or methods with @fctrain.tool, or name a class or "
            f"an object whose public methods are the tools, as in {source.location}:NAME."
        )
    return tools


def _load_document(value: Any, source: SourceName, path: Path | None, to_run: bool) -> list[Any]:
    label = source.location
    if source.base_url and not is_openapi(value):
        raise FctrainError(f"{label} is not an OpenAPI file, so it takes no base URL after @.")
    if is_openapi(value) or is_configuration(value):
        from fctrain.tools.sources.servers import document_tools

        return _some(document_tools(value, source, path, to_run=to_run), label)
    definitions = _as_list(value, label)
    if to_run:
        what = f"{label} holds only schemas" if path else "A schema cannot be run"
        raise FctrainError(
            f"{what}. Running tools needs Python functions, a configuration of MCP servers, or an OpenAPI file."
        )
    return pick(definitions, source.patterns, lambda definition: [_name_in(definition) or ""])


def _name_in(definition: Any) -> str | None:
    """Returns the name in a definition that has not been checked, if it has one."""
    match definition:
        case {"function": {"name": str(name)}} | {"name": str(name)} | {"api_name": str(name)}:
            return name
    return None


@wrap_os_errors()
def _read_file(source: SourceName) -> Any:
    if source.path.suffix.lower() in (".yaml", ".yml"):
        return read_yaml(source.path)
    rows = list(read_source(source.location))
    for row in rows:
        if isinstance(row.value, RowError):
            hint = " JSON allows no comments, and no comma after a last item." if "valid JSON" in str(row.value) else ""
            raise FctrainError(f"{source.location}:{row.line or row.number}: {row.value}.{hint}")
    return rows[0].value if len(rows) == 1 else [row.value for row in rows]


def _as_list(value: Any, label: str) -> list[Any]:
    """Takes a list of tools, one tool, an object with the list under `tools` or `functions`, or MCP's reply."""
    match value:
        case {"nextCursor": str(cursor)} | {"result": {"nextCursor": str(cursor)}} if cursor:
            log.warning("%s is one page of a longer list of tools. Name the server's configuration for all.", label)
    if isinstance(value, dict):
        value = value.get("tools", value.get("functions", [value]))
    definitions = []
    for index, entry in enumerate(_some(value, label)):
        match entry:
            case {"result": {"tools": list(page)}}:
                definitions += [shown_to_model(listed) if isinstance(listed, dict) else listed for listed in page]
            case {"command": _} | {"env": _} | {"url": _, "headers": _}:  # as a tool, its keys would enter prompts
                raise FctrainError(f'{label} seems to describe a server. Write it as {{"mcpServers": {{"NAME": …}}}}.')
            case dict():
                try:
                    definitions += definitions_in(entry, f"tools[{index}]")
                except RowError as error:
                    raise FctrainError(f"{label}: {error}.") from error
            case _:
                definitions.append(entry)
    return definitions


def _some(tools: Any, label: str) -> list[Any]:
    if not tools or not isinstance(tools, list):
        raise FctrainError(f"{label} defines no tools.")
    return tools
