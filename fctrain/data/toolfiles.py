"""Tools from a JSON, JSON Lines or YAML file of schemas, or from a Python file or module with `@tool` functions."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.data.formats.definitions import read_tools
from fctrain.data.sources import read_source
from fctrain.errors import FctrainError, RowError
from fctrain.files import read_yaml
from fctrain.tools.decorator import Tool
from fctrain.tools.toolbox import Toolbox


def load_tools(name: str) -> tuple[ToolSpec, ...]:
    try:
        return read_tools(load_definitions(name), "tools")
    except RowError as error:
        raise FctrainError(f"{name}: {error}.") from error


def load_definitions(name: str) -> list[Any]:
    """The tools as the file has them, unchecked."""
    path = Path(name).expanduser()
    listed: Any
    if _is_python(path):
        listed = [tool.schema for tool in _functions(name, path)]
    elif path.suffix.lower() in (".yaml", ".yml"):
        listed = read_yaml(path)
    else:
        rows = list(read_source(name))
        if faulty := next((row for row in rows if isinstance(row.value, RowError)), None):
            raise FctrainError(f"{name}:{faulty.line or faulty.number}: {faulty.value}.")
        listed = rows[0].value if len(rows) == 1 else [row.value for row in rows]
    if isinstance(listed, dict):
        listed = listed.get("tools", listed.get("functions", [listed]))
    if not listed or not isinstance(listed, list):
        raise FctrainError(f"{name} defines no tools.")
    return listed


def load_toolbox(name: str) -> Toolbox:
    path = Path(name).expanduser()
    if not _is_python(path):
        raise FctrainError(
            f"{name} holds only schemas. Running tools needs a Python file or module of @tool functions."
        )
    try:
        return Toolbox(_functions(name, path))
    except ValueError as error:
        raise FctrainError(f"{name}: {error}.") from error


def _is_python(path: Path) -> bool:
    is_module = all(map(str.isidentifier, str(path).split("."))) and not path.is_file()
    return path.suffix == ".py" or (is_module and path.suffix.lower() not in (".json", ".jsonl", ".yaml", ".yml"))


def _functions(name: str, path: Path) -> list[Tool[..., Any]]:
    # As under `python FILE` or `python -m MODULE`, the user's code can import what lies beside it.
    sys.path.insert(0, str(path.parent.resolve()))
    try:
        namespace = runpy.run_path(str(path)) if path.suffix == ".py" else vars(importlib.import_module(name))
    except Exception as error:
        raise FctrainError(f"Cannot load tools from {name}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent.resolve()))
    return list({id(value): value for value in namespace.values() if isinstance(value, Tool)}.values())
