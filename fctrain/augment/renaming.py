"""Other names for the tools of rows that share a tool list: in the list, in the calls, and where the text has them."""

import random
import re
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolSpec

_LOOKS_LIKE_CODE = re.compile(r"[_.]|[a-z][A-Z]")
_BETWEEN_WORDS = re.compile(r"[_.-]|(?<=[a-z])(?=[A-Z])")

Names = dict[str, str]  # old -> new


def masked(rows: list[Conversation], rng: random.Random) -> list[Conversation]:
    """Names become random letters. One without a description stays, since nothing else would say what it means."""

    def mask() -> str:
        return "".join(rng.choices(ascii_lowercase, k=7))

    tools = rows[0].tools
    names = {tool.name: mask() for tool in tools if tool.description}
    return _renamed(rows, names, {tool.name: {key: mask() for key in _maskable(tool.parameters)} for tool in tools})


def restyled(rows: list[Conversation], rng: random.Random) -> list[Conversation]:
    """getCityWeather becomes get_city_weather, get.city_weather or weather.get_city."""

    def restyle(name: str) -> str:
        words = [word.lower() for word in _BETWEEN_WORDS.split(name) if word]
        if len(words) < 2:
            return name
        first, *middle, last = words
        dotted = f"{first}.{'_'.join([*middle, last])}", f"{last}.{'_'.join([first, *middle])}"
        return rng.choice(["_".join(words), rng.choice(dotted)])

    names = {tool.name: restyle(tool.name) for tool in rows[0].tools}
    return _renamed(rows, names, {}) if len(set(names.values())) == len(names) else rows


def _renamed(rows: list[Conversation], names: Names, keys: dict[str, Names]) -> list[Conversation]:
    """`keys` has each tool's parameters."""
    # The result of a call that is wrong on purpose names the tool and its parameters, in words that we cannot mend.
    if any(isinstance(m, Assistant) and m.calls and not m.trained for row in rows for m in row.messages):
        return rows
    in_text = [re.escape(name) for name in sorted(names, key=len, reverse=True) if _LOOKS_LIKE_CODE.search(name)]
    mention = re.compile(rf"(?<!\w)({'|'.join(in_text) or '(?!)'})(?!\w)", re.ASCII)

    def text(content: str) -> str:
        return mention.sub(lambda match: names[match[0]], content)

    def with_new_keys(values: dict[str, Any], tool: str) -> dict[str, Any]:
        return {keys.get(tool, {}).get(key, key): value for key, value in values.items()}

    def renamed_tool(tool: ToolSpec) -> ToolSpec:
        definition = tool.definition
        function = definition["function"]
        function["name"] = names.get(tool.name, tool.name)
        if tool.description:
            function["description"] = text(tool.description)
        if keys.get(tool.name):
            schema = function["parameters"]
            schema["properties"] = with_new_keys(schema["properties"], tool.name)
            if "required" in schema:
                schema["required"] = list(with_new_keys(dict.fromkeys(schema["required"]), tool.name))
        return ToolSpec.of(definition)

    def renamed_message(message: Message) -> Message:
        if isinstance(message, Assistant):
            calls = (ToolCall.of(names.get(c.name, c.name), with_new_keys(c.arguments, c.name)) for c in message.calls)
            return replace(message, content=text(message.content), calls=tuple(calls))
        return type(message)(text(message.content))

    tools = tuple(map(renamed_tool, rows[0].tools))
    return [Conversation(tuple(map(renamed_message, row.messages)), tools) for row in rows]


def _maskable(schema: dict[str, Any]) -> list[str]:
    """Other keywords, such as `dependentRequired`, may hold the parameters' names too."""
    if not schema.keys() <= {"type", "properties", "required", "additionalProperties", "description", "title"}:
        return []
    return [
        key
        for key, inner in schema.get("properties", {}).items()
        if isinstance(inner, dict) and inner.get("description")
    ]
