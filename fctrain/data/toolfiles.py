"""Tools from a JSON or YAML file of schemas, or from a Python file or module with `@tool` functions."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.data.fields import read_tools
from fctrain.errors import FctrainError, RowError
from fctrain.files import read_json, read_yaml
from fctrain.tools.decorator import Tool


def load_tools(name: str) -> tuple[ToolSpec, ...]:
    path = Path(name).expanduser()
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        listed = read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
        listed = listed.get("tools", [listed]) if isinstance(listed, dict) else listed
    else:
        found = {id(value): value for value in _namespace(name, path).values() if isinstance(value, Tool)}
        listed = [tool.schema for tool in found.values()]
    try:
        tools = read_tools(listed, "tools")
    except RowError as error:
        raise FctrainError(f"{name}: {error}.") from error
    if not tools:
        raise FctrainError(f"{name} defines no tools.")
    return tools


def _namespace(name: str, path: Path) -> dict[str, Any]:
    # As under `python FILE` or `python -m MODULE`, the user's code can import what lies beside it.
    sys.path.insert(0, str(path.parent.resolve()))
    try:
        return runpy.run_path(str(path)) if path.suffix == ".py" else vars(importlib.import_module(name))
    except Exception as error:
        raise FctrainError(f"Cannot load tools from {name}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent.resolve()))
