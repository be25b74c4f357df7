"""Loads tools from whatever `tools=` or `--tools` is given.

That may be a file of schemas (JSON, JSON Lines or YAML), a Python file or module of `@tool` functions, a schema,
a `@tool` function, a `Toolbox`, or a list of any of these. Files of schemas are read as rows are, and in the same
spellings, which is why this module is here and not in `fctrain.tools.sources`.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.data.formats.definitions import read_tools
from fctrain.data.sources import read_source
from fctrain.data.sources.memory import json_value
from fctrain.errors import FctrainError, RowError
from fctrain.files import read_yaml
from fctrain.tools.decorator import Tool
from fctrain.tools.sources.python import imports_python, load_functions
from fctrain.tools.toolbox import Toolbox, merge_toolboxes

_OneSource = str | os.PathLike[str] | Mapping[str, Any] | Tool[..., Any] | Toolbox
ToolSource = _OneSource | Iterable[_OneSource]


def load_tools(source: ToolSource) -> tuple[ToolSpec, ...]:
    """Loads tool definitions from files, modules, functions or dicts, and converts them to OpenAI's format."""
    try:
        return read_tools(load_definitions(source), "tools")
    except RowError as error:
        raise FctrainError(f"{_prefix(source)}{error}.") from error


def load_definitions(source: ToolSource) -> list[Any]:
    """Loads tool definitions exactly as they are written, unchecked and unconverted, which the linter needs."""
    definitions = []
    for index, part in enumerate(_parts(source)):
        if isinstance(part, Toolbox):
            definitions += part.schemas
        elif isinstance(part, Tool):
            definitions.append(part.schema)
        elif isinstance(part, Mapping):
            definitions += _as_list(json_value(part, f"tools[{index}]"), "tools")
        else:
            definitions += _read_definitions(os.fspath(part))
    return definitions


def load_toolbox(source: ToolSource, *, anew: bool = False) -> Toolbox:
    """Loads `@tool` functions into a `Toolbox` that can run them. Raises FctrainError if a source has only schemas.

    With `anew`, a module is run again as a file always is, so that its tools start from fresh global variables.
    """
    if isinstance(source, Toolbox):
        return source
    try:
        return merge_toolboxes(_toolbox_of(part, anew) for part in _parts(source))
    except ValueError as error:
        raise FctrainError(f"{_prefix(source)}{error}.") from error


def can_be_reloaded(source: ToolSource) -> bool:
    """Whether the source names only files and modules, and holds no Python objects that would keep their state."""
    return all(isinstance(part, str | os.PathLike) for part in _parts(source))


def _parts(source: ToolSource) -> list[_OneSource]:
    kinds = (str, os.PathLike, Mapping, Tool, Toolbox)
    parts: list[Any] = list(source) if isinstance(source, Iterable) and not isinstance(source, kinds) else [source]
    for part in parts:
        if isinstance(part, kinds):
            continue
        if callable(part):
            raise FctrainError(f"{getattr(part, '__name__', part)} is not a tool. Decorate it with @fctrain.tool.")
        raise FctrainError(f"tools must be paths, schemas, @tool functions or a Toolbox, not {type(part).__name__}.")
    return parts


def _prefix(source: ToolSource) -> str:
    """Returns "PATH: " to begin an error message, or "" if the tools did not come from a file or module."""
    return f"{os.fspath(source)}: " if isinstance(source, str | os.PathLike) else ""


def _toolbox_of(part: _OneSource, anew: bool) -> Toolbox:
    if isinstance(part, Toolbox):
        return part
    if isinstance(part, Tool):
        return Toolbox([part])
    if isinstance(part, Mapping):
        raise FctrainError("A schema cannot be run. Running tools needs @tool functions or a Toolbox.")
    if not imports_python(part):
        raise FctrainError(
            f"{part} holds only schemas. Running tools needs a Python file or module of @tool functions."
        )
    return Toolbox(load_functions(os.fspath(part), anew=anew))


def _read_definitions(name: str) -> list[Any]:
    path = Path(name).expanduser()
    if imports_python(name):
        return _as_list([tool.schema for tool in load_functions(name)], name)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _as_list(read_yaml(path), name)
    rows = list(read_source(name))
    for row in rows:
        if isinstance(row.value, RowError):
            raise FctrainError(f"{name}:{row.line or row.number}: {row.value}.")
    return _as_list(rows[0].value if len(rows) == 1 else [row.value for row in rows], name)


def _as_list(value: Any, name: str) -> list[Any]:
    """Takes a list of tools, one tool, or an object with the list under `tools` or `functions`."""
    if isinstance(value, dict):
        value = value.get("tools", value.get("functions", [value]))
    if not value or not isinstance(value, list):
        raise FctrainError(f"{name} defines no tools.")
    return value
