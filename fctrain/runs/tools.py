"""loaded_tools.json: a run's copy of the tool schemas that it loaded from each of the user's tool files.

A tool file may be Python, or start an MCP server. With this copy, the run's data can be read again without that.
"""

from collections.abc import Mapping
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.files import read_json, write_json
from fctrain.runs.folder import RunFolder
from fctrain.runs.typed_json import parse_as


def write_loaded_tools(tools: Mapping[str, tuple[ToolSpec, ...]], folder: RunFolder) -> None:
    if tools:
        write_json(folder.tools, {source: [tool.definition for tool in specs] for source, specs in tools.items()})


def read_loaded_tools(folder: RunFolder) -> dict[str, tuple[ToolSpec, ...]]:
    """Returns the tool schemas that the run saved, keyed by the tool file that they were loaded from.

    The result is empty if the run named no tool file, or is from a release that did not save them.
    """
    if not folder.tools.exists():
        return {}
    stored = parse_as(dict[str, list[dict[str, Any]]], read_json(folder.tools), folder.tools)
    return {source: tuple(map(ToolSpec.of, definitions)) for source, definitions in stored.items()}
