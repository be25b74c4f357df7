"""loaded_tools.json: a run's copy of the tool schemas that it loaded from each of the user's tool files.

A tool file may be Python, or start an MCP server. With this copy, the run's data can be read again without that.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.console import log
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


def keeping_descriptions(
    load_tools: Callable[[str], tuple[ToolSpec, ...]], folder: RunFolder
) -> Callable[[str], tuple[ToolSpec, ...]]:
    """Wraps `load_tools` for a resumed run, which keeps its copy of tools whose descriptions have only grown or shrunk.

    Earlier releases read less of a docstring, and a run that one of them began must still find its data unchanged.
    """
    stored = read_loaded_tools(folder)

    def load(name: str) -> tuple[ToolSpec, ...]:
        tools, before = load_tools(name), stored.get(name, ())
        definitions = [tool.definition for tool in before], [tool.definition for tool in tools]
        if tools == before or not _same_but_for_endings(*definitions):
            return tools
        log.warning("Descriptions in %s differ from those that the run began with. It keeps its own.", name)
        return before

    return load


def _same_but_for_endings(before: Any, after: Any, key: str = "") -> bool:
    """Whether two JSON values differ only in descriptions, of which one is the beginning of the other."""
    if isinstance(before, dict) and isinstance(after, dict):
        keys = before.keys() | after.keys()
        return all(_same_but_for_endings(before.get(key, ""), after.get(key, ""), key) for key in keys)
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(_same_but_for_endings, before, after))
    if key == "description" and isinstance(before, str) and isinstance(after, str):
        return before.startswith(after) or after.startswith(before)
    return bool(before == after)
