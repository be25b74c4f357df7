"""The agent's default system prompt, and the tool list to show a model that was trained on one fixed list."""

from collections.abc import Sequence

from fctrain.chat.conversation import ToolSpec
from fctrain.console import log

DEFAULT_SYSTEM = (
    "You are a helpful assistant. Call a tool when the request needs one, and answer from its result. "
    "If you are unsure what the user wants, or a required value is missing, ask; never make a value up. "
    "If a result is an error, try again only if it is retryable, and otherwise say what went wrong. "
    "Reply in the user's language."
)


def fixed_tool_list(trained: Sequence[ToolSpec], tools: Sequence[ToolSpec]) -> tuple[ToolSpec, ...]:
    """Return the tool list that the model was trained on, or an empty one if `tools` lacks any of its tools.

    The trained order and wording are kept, because the model has seen no others. A tool whose parameters have changed
    is shown with its new definition. Missing tools, extra tools and changed parameters are each logged as a warning.
    """
    given = {tool.name: tool for tool in tools}
    if lacking := [tool.name for tool in trained if tool.name not in given]:
        log.warning("The run was trained with %s, which these tools lack. It may do worse.", ", ".join(lacking))
    if lacking or not trained:
        return ()
    if new := [name for name in given if name not in {tool.name for tool in trained}]:
        advice = "--route-anyway (route_anyway=True) offers them"
        log.warning("The run is shown the tools that it was trained on, and not %s. %s.", ", ".join(new), advice)
    if changed := [tool.name for tool in trained if _signature(tool) != _signature(given[tool.name])]:
        log.warning("The parameters of %s have changed since training. The new ones are shown.", ", ".join(changed))
    return tuple(given[tool.name] if tool.name in changed else tool for tool in trained)


def _signature(tool: ToolSpec) -> object:
    """Return the parts of a schema that a call must obey: names, types, enums and which arguments are required."""
    rules = {
        name: (schema.get("type"), schema.get("enum")) if isinstance(schema, dict) else schema
        for name, schema in tool.parameters.get("properties", {}).items()
    }
    return rules, set(tool.parameters.get("required", ()))
