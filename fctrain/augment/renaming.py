"""Renames the tools of rows that share a tool list: in the list, in the calls, and wherever the text mentions them."""

import random
import re
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

from fctrain.chat.conversation import Assistant, Conversation, Message, ToolCall, ToolSpec

_LOOKS_LIKE_CODE = re.compile(r"[_.]|[a-z][A-Z]")
_BETWEEN_WORDS = re.compile(r"[_.-]|(?<=[a-z])(?=[A-Z])")

Names = dict[str, str]  # From the old name to the new one.


def mask_names(rows: list[Conversation], rng: random.Random) -> list[Conversation]:
    """Gives tools and parameters random names, so that the model must read their descriptions.

    A name that has no description stays, because nothing else would say what it means.
    """

    def mask() -> str:
        return "".join(rng.choices(ascii_lowercase, k=7))

    tools = rows[0].tools
    names = {tool.name: mask() for tool in tools if tool.description}
    return _renamed(rows, names, {tool.name: {key: mask() for key in _maskable(tool.parameters)} for tool in tools})


def restyle_names(rows: list[Conversation], rng: random.Random) -> list[Conversation]:
    """Respells the tools' names, so that the model learns to copy a name in any style.

    getCityWeather becomes get_city_weather, get.city_weather or weather.get_city. If two tools would get the same name,
    nothing is renamed.
    """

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
    """Returns rows that share a tool list, with the tools renamed in that list, in the calls and in the messages' text.

    `names` maps old tool names to new ones. `keys` does the same for each tool's parameters, under the tool's old name.
    """
    # An untrained call may be wrong on purpose. Its error result names the parameters in text that we cannot rewrite.
    turns = (message for row in rows for message in row.messages if isinstance(message, Assistant))
    if any(turn.calls and not turn.trained for turn in turns):
        return rows
    # In text, only a name that looks like code is replaced, since `search` may be an ordinary word there.
    in_text = [re.escape(name) for name in sorted(names, key=len, reverse=True) if _LOOKS_LIKE_CODE.search(name)]
    mention = re.compile(rf"(?<!\w)({'|'.join(in_text) or '(?!)'})(?!\w)", re.ASCII)

    def renamed_text(content: str) -> str:
        return mention.sub(lambda match: names[match[0]], content)

    def with_new_keys(values: dict[str, Any], tool: str) -> dict[str, Any]:
        return {keys.get(tool, {}).get(key, key): value for key, value in values.items()}

    def renamed_tool(tool: ToolSpec) -> ToolSpec:
        definition = tool.definition
        function = definition["function"]
        function["name"] = names.get(tool.name, tool.name)
        if tool.description:
            function["description"] = renamed_text(tool.description)
        if keys.get(tool.name):
            schema = function["parameters"]
            schema["properties"] = with_new_keys(schema["properties"], tool.name)
            if "required" in schema:
                schema["required"] = list(with_new_keys(dict.fromkeys(schema["required"]), tool.name))
        return ToolSpec.of(definition)

    def renamed_message(message: Message) -> Message:
        if isinstance(message, Assistant):
            calls = (
                ToolCall.of(names.get(call.name, call.name), with_new_keys(call.arguments, call.name))
                for call in message.calls
            )
            content, reasoning = renamed_text(message.content), renamed_text(message.reasoning)
            return replace(message, content=content, calls=tuple(calls), reasoning=reasoning)
        return type(message)(renamed_text(message.content))

    tools = tuple(map(renamed_tool, rows[0].tools))
    return [Conversation(tuple(map(renamed_message, row.messages)), tools) for row in rows]


def _maskable(schema: dict[str, Any]) -> list[str]:
    """Returns the parameters in a tool's schema that can be given random names, because a description explains them.

    None can if the schema has unusual keywords, because one such as `dependentRequired` may refer to their names.
    """
    if not schema.keys() <= {"type", "properties", "required", "additionalProperties", "description", "title"}:
        return []
    return [
        key
        for key, inner in schema.get("properties", {}).items()
        if isinstance(inner, dict) and inner.get("description")
    ]
