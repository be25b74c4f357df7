"""`load_toolbox`, and what `fctrain tools list` does."""

from typing import Any, NamedTuple

from fctrain.data.sources import tools as sources
from fctrain.data.sources.tools import ToolSource
from fctrain.tools.decorator import Tool
from fctrain.tools.toolbox import Toolbox


def load_toolbox(source: ToolSource) -> Toolbox:
    """Load tools that can be run. This runs Python files and starts MCP servers, until the toolbox is closed.

    Args:
        source: What `--tools` takes, a configuration of servers as a dict, anything that `Toolbox` takes, or a list
            of these.

    Raises:
        FctrainError: If a source cannot be loaded, or has only schemas.
    """
    return sources.load_toolbox(source)


class ListedTool(NamedTuple):
    name: str
    description: str
    groups: tuple[str, ...]  # its server and its OpenAPI tags, which also pick it
    definition: dict[str, Any]


def list_tools(source: ToolSource) -> list[ListedTool]:
    """Return each tool of a source as a model is shown it."""
    entries = sources.load_entries(source)
    groups = {entry._spec.name: entry._groups for entry in entries if isinstance(entry, Tool)}
    specs = sources.read_definitions(entries, source)
    return [ListedTool(spec.name, spec.description, groups.get(spec.name, ()), spec.definition) for spec in specs]
