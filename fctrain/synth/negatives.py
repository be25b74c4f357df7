"""Near misses made by rule from a reference turn: rejected turns for DPO, and mistakes to recover from."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolSpec
from fctrain.tools.schema import find_tool

Spoil = Callable[[ToolCall, tuple[ToolSpec, ...], random.Random], ToolCall | None]

_EXTRA_ARGUMENTS = {"verbose": True, "limit": 10, "format": "json", "priority": "high", "user_id": 1}
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def near_misses(prompt: Conversation, expected: Assistant, rng: random.Random) -> Iterator[tuple[str, Assistant]]:
    """Each rule that applies, in a random order, with the turn that it makes. The caller asks the verdict."""
    calls, tools = expected.calls, prompt.tools
    if not calls:
        yield "needless_call", Assistant("", (_needless_call(prompt),))
        return
    for rule in rng.sample(list(_RULES), len(_RULES)):
        place = rng.randrange(len(calls))
        if spoiled := _RULES[rule](calls[place], tools, rng):
            yield rule, replace(expected, calls=(*calls[:place], spoiled, *calls[place + 1 :]))


def _confusable_tool(call: ToolCall, tools: tuple[ToolSpec, ...], rng: random.Random) -> ToolCall | None:
    own = find_tool(tools, call.name)
    others = [tool for tool in tools if tool is not own]
    if not own or not others:
        return None
    other = _most_like(_summary(own), others)
    return _plausible_call(other, call.arguments, next((v for v in call.arguments.values() if isinstance(v, str)), ""))


def _wrong_type(call: ToolCall, tools: tuple[ToolSpec, ...], rng: random.Random) -> ToolCall | None:
    if not (arguments := call.arguments):
        return None
    key = rng.choice(list(arguments))
    value = arguments[key]
    return ToolCall.of(call.name, arguments | {key: [value] if isinstance(value, str) else strict_json.dumps(value)})


def _missing_argument(call: ToolCall, tools: tuple[ToolSpec, ...], rng: random.Random) -> ToolCall | None:
    if not (arguments := call.arguments):
        return None
    del arguments[rng.choice(list(arguments))]
    return ToolCall.of(call.name, arguments)


def _invented_argument(call: ToolCall, tools: tuple[ToolSpec, ...], rng: random.Random) -> ToolCall:
    key = rng.choice(list(_EXTRA_ARGUMENTS))
    return ToolCall.of(call.name, call.arguments | {key: _EXTRA_ARGUMENTS[key]})


def _invented_tool(call: ToolCall, tools: tuple[ToolSpec, ...], rng: random.Random) -> ToolCall:
    verb = rng.choice(["fetch", "lookup", "query", "run"])
    return replace(call, name=f"{verb}_{call.name.split('_', 1)[-1]}")


_RULES: dict[str, Spoil] = {
    "confusable_tool": _confusable_tool,
    "wrong_type": _wrong_type,
    "missing_argument": _missing_argument,
    "invented_argument": _invented_argument,
    "invented_tool": _invented_tool,
}


def _needless_call(prompt: Conversation) -> ToolCall:
    """The last call made again, or else a call to the tool that sounds most like the request."""
    if earlier := prompt.calls():
        return earlier[-1]
    request = prompt.requests()[-1]
    last_word = (request.split() or [""])[-1].strip(".?!。？！")[:20]
    return _plausible_call(_most_like(request, list(prompt.tools)), {}, last_word)


def _plausible_call(tool: ToolSpec, known: dict[str, Any], text: str) -> ToolCall:
    properties = tool.parameters.get("properties", {})
    arguments = {key: value for key, value in known.items() if key in properties}
    for key in tool.parameters.get("required", []):
        schema = properties.get(key) if isinstance(properties.get(key), dict) else {}
        arguments.setdefault(key, (schema.get("enum") or [_PLACEHOLDERS.get(str(schema.get("type")), text)])[0])
    return ToolCall.of(tool.name, arguments)


def _summary(tool: ToolSpec) -> str:
    return f"{tool.name} {tool.description} {' '.join(tool.parameters.get('properties', {}))}"


def _most_like(text: str, tools: list[ToolSpec]) -> ToolSpec:
    return max(tools, key=lambda tool: SequenceMatcher(None, text.lower(), _summary(tool).lower()).ratio())
