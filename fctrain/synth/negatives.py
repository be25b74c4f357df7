"""Makes hard negatives by corrupting a correct turn, for instance by dropping an argument.

DPO uses them as rejected turns, and recovery conversations use them as the mistake that the assistant then corrects.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from fctrain.chat import strict_json
from fctrain.chat.conversation import Assistant, Conversation, ToolCall, ToolResult, ToolSpec
from fctrain.errors import RowError
from fctrain.tools.schema import find_tool
from fctrain.tools.toolbox import invalid_call_result

# Returns a corrupted copy of a call, or None if the corruption does not apply to that call.
Corruption = Callable[[ToolCall, tuple[ToolSpec, ...], random.Random], ToolCall | None]

_EXTRA_ARGUMENTS = {"verbose": True, "limit": 10, "format": "json", "priority": "high", "user_id": 1}
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def near_misses(prompt: Conversation, expected: Assistant, rng: random.Random) -> Iterator[tuple[str, Assistant]]:
    """Yields wrong versions of the `expected` turn for DPO to reject, each as (name of the corruption, turn).

    For example, `missing_argument` drops an argument, and `needless_call` makes a call where none is expected. The
    order is random. The caller must judge each turn: it may still be right, as when a dropped argument had a default.
    """
    calls, tools = expected.calls, prompt.tools
    if not calls:
        yield "needless_call", Assistant("", (_needless_call(prompt),))
        return
    for name in rng.sample(list(_CORRUPTIONS), len(_CORRUPTIONS)):
        index = rng.randrange(len(calls))
        if corrupted := _CORRUPTIONS[name](calls[index], tools, rng):
            yield name, replace(expected, calls=(*calls[:index], corrupted, *calls[index + 1 :]))


def rejected_call(turn: Assistant, tools: tuple[ToolSpec, ...], rng: random.Random) -> tuple[Assistant, ToolResult]:
    """Corrupts the arguments of a turn's single call, and returns that turn with the error result that it would get.

    The turn is left out of the loss, so the model learns the correction that follows and not the mistake.
    """
    for _, miss in near_misses(Conversation((), tools), turn, rng):
        if miss.calls[0].name == turn.calls[0].name and (error := invalid_call_result(miss.calls[0], tools)):
            return replace(miss, trained=False), ToolResult(error)
    raise RowError("nothing_to_spoil", f"{turn.calls[0].name} takes any arguments")


def _confusable_tool(call: ToolCall, tools: tuple[ToolSpec, ...], rng: random.Random) -> ToolCall | None:
    """Returns a wrong version of the call that goes to the most similar other tool, or None if there is no other."""
    own = find_tool(tools, call.name)
    others = [tool for tool in tools if tool is not own]
    if not own or not others:
        return None
    other = _most_similar(_summary(own), others)
    first_text = next((value for value in call.arguments.values() if isinstance(value, str)), "")
    return _plausible_call(other, call.arguments, first_text)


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


_CORRUPTIONS: dict[str, Corruption] = {
    "confusable_tool": _confusable_tool,
    "wrong_type": _wrong_type,
    "missing_argument": _missing_argument,
    "invented_argument": _invented_argument,
    "invented_tool": _invented_tool,
}


def _needless_call(prompt: Conversation) -> ToolCall:
    """Returns a wrong call for a prompt that needs none: its last call, or one to the tool most like the request."""
    if earlier := prompt.calls():
        return earlier[-1]
    request = prompt.requests()[-1]
    last_word = (request.split() or [""])[-1].strip(".?!。？！")[:20]
    return _plausible_call(_most_similar(request, list(prompt.tools)), {}, last_word)


def _plausible_call(tool: ToolSpec, known: dict[str, Any], text: str) -> ToolCall:
    """Returns a call to `tool` that looks valid, using those of the `known` arguments that the tool takes.

    Any other required argument gets a placeholder of its type, which for a string is `text`.
    """
    properties = tool.parameters.get("properties", {})
    arguments = {key: value for key, value in known.items() if key in properties}
    for key in tool.parameters.get("required", []):
        schema = properties.get(key) if isinstance(properties.get(key), dict) else {}
        placeholder = schema["enum"][0] if schema.get("enum") else _PLACEHOLDERS.get(str(schema.get("type")), text)
        arguments.setdefault(key, placeholder)
    return ToolCall.of(tool.name, arguments)


def _summary(tool: ToolSpec) -> str:
    return f"{tool.name} {tool.description} {' '.join(tool.parameters.get('properties', {}))}"


def _most_similar(text: str, tools: list[ToolSpec]) -> ToolSpec:
    return max(tools, key=lambda tool: SequenceMatcher(None, text.lower(), _summary(tool).lower()).ratio())
