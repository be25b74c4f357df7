"""What `fctrain tools lint` does. It is not exported from `fctrain`, so it is not part of the public API."""

from dataclasses import asdict, dataclass
from typing import Any

from fctrain.chat.conversation import ToolSpec
from fctrain.data.formats.definitions import read_tool
from fctrain.data.formats.fields import invalid
from fctrain.data.sources.tools import ToolSource, load_definitions
from fctrain.errors import RowError
from fctrain.tools.lint import Finding, lint


@dataclass(frozen=True, slots=True)
class LintReport:
    """The problems found in a list of tool definitions."""

    tool_count: int
    problems: tuple[Finding, ...]

    def as_dict(self) -> dict[str, Any]:
        """Return what `fctrain tools lint --json` prints."""
        return {"tools": self.tool_count, "problems": [asdict(problem) for problem in self.problems]}


def lint_tools(source: ToolSource) -> LintReport:
    """Loads tool definitions, and returns the problems in their names, descriptions and schemas.

    A definition that cannot be read is reported as a problem, and the others are still checked.
    """
    definitions = load_definitions(source)
    tools: list[ToolSpec] = []
    problems: list[Finding] = []
    for index, definition in enumerate(definitions):
        try:
            if not isinstance(definition, dict):
                raise invalid(f"tools[{index}]", "must be an object")
            tools.append(read_tool(definition, f"tools[{index}]"))
        except RowError as error:
            problems.append(Finding(_printable_name(definition, index), "error", "invalid_schema", str(error)))
    return LintReport(len(definitions), (*problems, *lint(tools)))


def _printable_name(definition: Any, index: int) -> str:
    """Returns a label for a broken tool definition in messages: its name, escaped, or else its index in the list."""
    function = definition.get("function", definition) if isinstance(definition, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return ascii(name or index).strip("'")
