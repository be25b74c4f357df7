"""tools.json: the definitions that a run loaded from each of its tool sources.

A source may be a Python file. With this copy, the run's data can be read again without importing that file.
"""

from collections.abc import Mapping
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.files import read_json, write_json
from fctrain.runs.folder import RunFolder
from fctrain.runs.typed_json import parse_as


def write_tools(tools: Mapping[str, tuple[ToolSpec, ...]], folder: RunFolder) -> None:
    if tools:
        write_json(folder.tools, {source: [tool.definition for tool in specs] for source, specs in tools.items()})


def read_tools(folder: RunFolder) -> dict[str, tuple[ToolSpec, ...]]:
    """The definitions by the name of their source. Empty if the run named no source, or is of format 1."""
    if not folder.tools.exists():
        return {}
    stored = parse_as(dict[str, list[dict[str, Any]]], read_json(folder.tools), folder.tools)
    return {source: tuple(map(ToolSpec.of, definitions)) for source, definitions in stored.items()}
