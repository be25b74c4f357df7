"""The repairs that can have only one result: the same value, spelled as its schema wants it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolCall, ToolSpec
from fctrain.tools.schema import argument_error, find_tool, schema_error

Item = TypeVar("Item", bound=Conversation | Preference)

_TYPES = {bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, list: {"array"}, dict: {"object"}}


def repaired(item: Item) -> tuple[Item, list[str]]:
    """The row, and a line for each repair. Rejected turns and those of weight 0 may be wrong on purpose, and stay."""
    repairs: list[str] = []

    def mend(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> tuple[Message, ...]:
        return tuple(
            replace(m, calls=tuple(_mended(call, tools, repairs) for call in m.calls))
            if isinstance(m, Assistant) and m.trained
            else m
            for m in messages
        )

    made: Any
    if isinstance(item, Preference):
        made = replace(item, chosen=mend(item.chosen, item.prompt.tools))
        return (item, []) if made.chosen == item.rejected else (made, repairs)
    made = Conversation(mend(item.messages, item.tools), item.tools)
    return made, repairs


def _mended(call: ToolCall, tools: Sequence[ToolSpec], repairs: list[str]) -> ToolCall:
    tool = find_tool(tools, call.name)
    if not tool or schema_error(tool) or not argument_error(tool, call):
        return call
    arguments = coerce_to_schema(call.arguments, tool.parameters)
    repairs += _changes(call.arguments, arguments, call.name)
    return ToolCall.of(call.name, arguments)


def coerce_to_schema(value: Any, schema: Any) -> Any:
    options = _options(schema)
    kinds = [option.get("type") for option in options]
    types = {name for kind in kinds for name in (kind if isinstance(kind, list) else [kind])}
    if isinstance(value, str) and not types & {"string", None}:
        # Only JSON's own spelling counts: "007" and "1,000" may not be the numbers that they look like.
        meant = strict_json.parsed(value.lower() if value.lower() in ("true", "false") else value)
        value = meant if types & _TYPES.get(type(meant), set()) else value
    elif type(value) is int and types - {"null"} == {"string"}:
        value = str(value)

    if isinstance(value, str):
        listed = [member for option in options for member in option.get("enum", ()) if isinstance(member, str)]
        alike = [member for member in listed if member.casefold() == value.casefold()]
        return alike[0] if len(alike) == 1 and all("enum" in o or o.get("type") == "null" for o in options) else value
    if isinstance(value, list) and len(found := [option["items"] for option in options if "items" in option]) == 1:
        return [coerce_to_schema(item, found[0]) for item in value]
    if isinstance(value, dict) and len(found := [o["properties"] for o in options if "properties" in o]) == 1:
        return {key: coerce_to_schema(item, found[0].get(key)) for key, item in value.items()}
    return value


def _options(schema: Any) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):
        return [{}]
    listed = [] if "type" in schema else schema.get("anyOf") or schema.get("oneOf") or []
    return [option for inner in listed for option in _options(inner)] or [schema]


def _changes(before: Any, after: Any, path: str) -> Iterator[str]:
    if isinstance(before, dict | list):
        for key in before if isinstance(before, dict) else range(len(before)):
            yield from _changes(before[key], after[key], f"{path}.{key}")
    elif before != after:
        yield f"{path} was {strict_json.dumps(before)}, and is now {strict_json.dumps(after)}"
