"""Repairs arguments that have the right value in the wrong spelling, such as "2" where the schema wants 2."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, Message, Preference, ToolCall, ToolSpec
from fctrain.tools.schema import argument_error, find_tool, schema_error, schema_of

Item = TypeVar("Item", bound=Conversation | Preference)

_TYPES = {bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}, list: {"array"}, dict: {"object"}}


def repaired(item: Item) -> tuple[Item, list[str]]:
    """Converts the arguments of a row's calls to the types that their schemas want, such as "2" to 2.

    Returns the new row and a description of each change. Rejected turns and turns of weight 0 may be wrong on purpose,
    so they are not changed.
    """
    repairs: list[str] = []

    def repair(message: Message, tools: Sequence[ToolSpec]) -> Message:
        if not isinstance(message, Assistant) or not message.trained:
            return message
        return replace(message, calls=tuple(_repair_call(call, tools, repairs) for call in message.calls))

    result: Any
    if isinstance(item, Preference):
        result = replace(item, chosen=tuple(repair(message, item.prompt.tools) for message in item.chosen))
        if result.chosen == item.rejected:  # the spelling is the very thing that this pair teaches
            return item, []
        return result, repairs
    result = Conversation(tuple(repair(message, item.tools) for message in item.messages), item.tools)
    return result, repairs


def _repair_call(call: ToolCall, tools: Sequence[ToolSpec], repairs: list[str]) -> ToolCall:
    tool = find_tool(tools, call.name)
    if not tool or schema_error(tool) or not argument_error(tool, call):
        return call
    arguments = coerce_to_schema(call.arguments, schema_of(tool))
    repairs += _changes(call.arguments, arguments, call.name)
    return ToolCall.of(call.name, arguments)


def coerce_to_schema(value: Any, schema: Any) -> Any:
    """Converts a value to the type or enum member that its schema wants, where only one conversion is possible."""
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
        is_enum = all("enum" in option or option.get("type") == "null" for option in options)
        return alike[0] if is_enum and len(alike) == 1 else value
    if isinstance(value, list):
        found = [option["items"] for option in options if "items" in option]
        if len(found) == 1:
            return [coerce_to_schema(item, found[0]) for item in value]
    if isinstance(value, dict):
        found = [option["properties"] for option in options if "properties" in option]
        if len(found) == 1:
            return {key: coerce_to_schema(item, found[0].get(key)) for key, item in value.items()}
    return value


def _options(schema: Any) -> list[dict[str, Any]]:
    """The schema itself, or the members of its `anyOf` or `oneOf`."""
    if not isinstance(schema, dict):
        return [{}]
    listed = [] if "type" in schema else schema.get("anyOf") or schema.get("oneOf") or []
    return [option for inner in listed for option in _options(inner)] or [schema]


def _changes(before: Any, after: Any, path: str) -> Iterator[str]:
    """Describes each value that differs between `before` and `after`."""
    if isinstance(before, dict | list):
        for key in before if isinstance(before, dict) else range(len(before)):
            yield from _changes(before[key], after[key], f"{path}.{key}")
    elif before != after:
        yield f"{path} was {strict_json.dumps(before)}, and is now {strict_json.dumps(after)}"
